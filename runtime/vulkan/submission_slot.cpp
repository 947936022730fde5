#include "runtime/vulkan/submission_slot.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "runtime/vulkan/stager.hpp"
#include "support/checked.hpp"

namespace andon::runtime::vulkan {
namespace {

/// Up to this much travels in the kernels' own submit. Beyond it a submit's cost no longer shows,
/// and the Stager overlaps the host's copying with the device's.
constexpr std::int64_t kMostStagedBytes = 4 << 20;
constexpr std::int64_t kStagingAlignment = 256;
/// A copy of up to this much takes hardly longer than an empty one. So a port's buffer of this size
/// is copied whole, and the same commands serve a tensor of any length that fits it.
constexpr std::int64_t kMostBytesCopiedWhole = 16 << 10;
/// The queue runs one call at a time, so two slots keep it busy: one caller stages and submits
/// while the other's kernels run. More would only hold more arenas; further callers wait.
constexpr std::size_t kSlots = 2;
/// An application that doesn't wait may be several frames ahead of its device.
constexpr std::size_t kSlotsWhenAdopted = 8;

}  // namespace

SubmissionSlot::SubmissionSlot(Device& device, std::int64_t max_allocation_bytes)
    : device_(device),
      max_allocation_bytes_(max_allocation_bytes),
      fence_(device.make_fence()),
      uploads_(device),
      downloads_(device) {}

void SubmissionSlot::begin() {
  staged_bytes_ = 0;
  uploads_.tensors.clear();
  uploads_.copies.clear();
  downloads_.tensors.clear();
  downloads_.copies.clear();
}

void SubmissionSlot::grow(Buffer& buffer, std::int64_t bytes, Placement placement,
                          std::string_view what) {
  if (bytes <= buffer.bytes()) return;
  check_allocation(bytes, max_allocation_bytes_, what);
  // A margin, so that a size that creeps up doesn't allocate on every call.
  const std::int64_t roomy = std::min(buffer.bytes() + buffer.bytes() / 4, max_allocation_bytes_);
  if (&buffer != &arena_) {  // The recorded copies may name it.
    uploads_.recorded.clear();
    downloads_.recorded.clear();
  }
  buffer = {};  // Free the old buffer first, since there may not be room for both.
  buffer = Buffer(device_, std::max(bytes, roomy), placement, what);
}

const Buffer& SubmissionSlot::arena(std::int64_t bytes) {
  grow(arena_, bytes, Placement::scratch, "the plan's scratch memory");
  return arena_;
}

template <typename Byte>
std::uint64_t SubmissionSlot::stage(Transfers<Byte>& transfers, std::size_t port,
                                    std::span<Byte> host, std::string_view what) {
  if (port >= port_copies_.size()) port_copies_.resize(port + 1);
  Buffer& copy = port_copies_[port];
  if (host.empty()) return copy.address();
  const std::int64_t small = std::min(kMostBytesCopiedWhole, max_allocation_bytes_);
  std::int64_t bytes = std::ssize(host);
  if (bytes <= small) {
    const auto rounded = static_cast<std::int64_t>(std::bit_ceil(host.size()));
    bytes = std::min(small, std::max({rounded, kStagingAlignment, copy.bytes()}));
  }
  grow(copy, bytes, Placement::device, what);
  if (copy.bytes() <= small) bytes = copy.bytes();

  const std::int64_t end = staged_bytes_ + round_up(bytes, kStagingAlignment);
  const bool in_place = std::is_const_v<Byte> ? copy.mapped() != nullptr : copy.is_quick_to_read();
  if (in_place || end > std::min(kMostStagedBytes, max_allocation_bytes_)) {
    transfers.tensors.push_back({port, host, -1});
  } else {
    transfers.tensors.push_back({port, host, staged_bytes_});
    transfers.copies.push_back({port, std::exchange(staged_bytes_, end), bytes});
  }
  return copy.address();
}

std::uint64_t SubmissionSlot::stage_input(std::size_t port, std::span<const std::byte> bytes) {
  return stage(uploads_, port, bytes, "an input");
}

std::uint64_t SubmissionSlot::stage_output(std::size_t port, std::span<std::byte> bytes) {
  return stage(downloads_, port, bytes, "an output");
}

template <typename Byte, typename Write>
void SubmissionSlot::record_if_new(Transfers<Byte>& transfers, const Write& write) {
  if (transfers.copies.empty() || transfers.copies == transfers.recorded) return;
  transfers.recorded.clear();
  transfers.commands.record(write);
  transfers.recorded = transfers.copies;
}

void SubmissionSlot::record_transfers() {
  grow(staging_, staged_bytes_, Placement::host, "staging");
  record_if_new(uploads_, [&](const Recorder& recorder) {
    for (const auto& [port, staged_at, bytes] : uploads_.copies) {
      recorder.copy({staging_.handle(), staged_at, port_copies_[port].handle(), 0, bytes});
    }
    recorder.barrier(Hazard::copy_to_kernel);
  });
  record_if_new(downloads_, [&](const Recorder& recorder) {
    recorder.barrier(Hazard::kernel_to_copy);
    for (const auto& [port, staged_at, bytes] : downloads_.copies) {
      recorder.copy({port_copies_[port].handle(), 0, staging_.handle(), staged_at, bytes});
    }
    recorder.barrier(Hazard::copy_to_host);
  });
}

void SubmissionSlot::submit(std::span<const VkCommandBuffer> kernels,
                            const SubmitOptions* options) {
  for (const auto& [port, host, staged_at] : uploads_.tensors) {
    if (staged_at < 0) {
      device_.stager().upload(port_copies_[port], 0, host);
    } else {
      std::memcpy(staging_.mapped() + staged_at, host.data(), host.size());
      device_.counts().uploaded_bytes += std::ssize(host);
    }
  }
  // A queue's waits hold up all that follows, and its signals follow all that came before. So the
  // first submission waits for the whole call, and the last signals for it.
  try {
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const bool first = i == 0;
      const bool last = i + 1 == kernels.size();
      std::array<VkCommandBuffer, 3> batch{};
      std::size_t count = 0;
      if (first && !uploads_.copies.empty()) batch[count++] = uploads_.commands.handle();
      batch[count++] = kernels[i];
      if (last && !downloads_.copies.empty()) batch[count++] = downloads_.commands.handle();
      Device::Semaphores semaphores;
      if (options != nullptr && first) semaphores.wait = options->wait;
      if (options != nullptr && last) semaphores.signal = options->signal;
      device_.submit({batch.data(), count}, last ? fence_.get() : VK_NULL_HANDLE, semaphores);
    }
  } catch (const Error&) {
    // The earlier submissions may still be running, and no fence would say when they end.
    if (kernels.size() > 1) device_.give_up();
    throw;
  }
}

void SubmissionSlot::execute(std::span<const VkCommandBuffer> kernels) {
  submit(kernels, nullptr);
  device_.wait(fence_.get());
}

void SubmissionSlot::start(std::span<const VkCommandBuffer> kernels, const SubmitOptions& options,
                           PendingStatus& status) {
  submit(kernels, &options);
  pending_ = &status;
}

void SubmissionSlot::collect() {
  PendingStatus* const status = std::exchange(pending_, nullptr);
  if (status == nullptr) return;
  device_.wait(fence_.get());
  std::copy_n(status->on_device, status->on_host.size(), status->on_host.begin());
  status->collected = true;
}

void SubmissionSlot::finish_downloads() {
  for (const auto& [port, host, staged_at] : downloads_.tensors) {
    if (staged_at < 0) {
      device_.stager().download(port_copies_[port], 0, host);
    } else {
      std::memcpy(host.data(), staging_.mapped() + staged_at, host.size());
      device_.counts().downloaded_bytes += std::ssize(host);
    }
  }
}

SubmissionSlots::SubmissionSlots(Device& device, std::int64_t max_allocation_bytes)
    : taken_at_(device.adapter().adopted ? kSlotsWhenAdopted : kSlots) {
  while (slots_.size() < taken_at_.size()) slots_.emplace_back(device, max_allocation_bytes);
}

std::pair<std::size_t, std::unique_lock<std::mutex>> SubmissionSlots::take() {
  std::unique_lock<std::mutex> lock;
  std::size_t index = 0;
  for (; index < slots_.size(); ++index) {
    std::unique_lock attempt(slots_[index].mutex(), std::try_to_lock);
    if (!attempt.owns_lock() || slots_[index].is_running()) continue;
    lock = std::move(attempt);
    break;
  }
  if (!lock.owns_lock()) {
    const auto oldest = std::ranges::min_element(taken_at_, {}, [](auto& at) { return at.load(); });
    index = static_cast<std::size_t>(oldest - taken_at_.begin());
  }
  taken_at_[index] = ++takings_;
  if (!lock.owns_lock()) lock = std::unique_lock(slots_[index].mutex());
  slots_[index].collect();
  return {index, std::move(lock)};
}

}  // namespace andon::runtime::vulkan
