#include "runtime/vulkan/timer.hpp"

namespace andon::runtime::vulkan {

Timer::Timer(Device& device, std::size_t marks) : device_(device), ticks_(marks) {
  if (device.adapter().timestamp_bits == 0) return;
  const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = static_cast<std::uint32_t>(marks)};
  VkQueryPool pool = VK_NULL_HANDLE;
  check(device.driver().vkCreateQueryPool(device.handle(), &info, nullptr, &pool),
        "vkCreateQueryPool");
  pool_ = {device.driver(), pool};
}

void Timer::reset(const Recorder& recorder) const {
  if (pool_.get() == VK_NULL_HANDLE) return;
  recorder.reset_timestamps(pool_.get(), static_cast<std::uint32_t>(ticks_.size()));
}

void Timer::mark(const Recorder& recorder, std::size_t index) const {
  if (pool_.get() == VK_NULL_HANDLE) return;
  recorder.timestamp(pool_.get(), static_cast<std::uint32_t>(index));
}

void Timer::read() {
  if (pool_.get() == VK_NULL_HANDLE) return;
  check(device_.driver().vkGetQueryPoolResults(
            device_.handle(), pool_.get(), 0, static_cast<std::uint32_t>(ticks_.size()),
            ticks_.size() * sizeof ticks_[0], ticks_.data(), sizeof ticks_[0],
            VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "vkGetQueryPoolResults");
}

double Timer::seconds(std::size_t from, std::size_t to) const {
  const Adapter& adapter = device_.adapter();
  std::uint64_t elapsed = ticks_[to] - ticks_[from];
  // A short counter may have wrapped.
  if (adapter.timestamp_bits < 64) elapsed &= (std::uint64_t{1} << adapter.timestamp_bits) - 1;
  return static_cast<double>(elapsed) * adapter.timestamp_seconds;
}

}  // namespace andon::runtime::vulkan
