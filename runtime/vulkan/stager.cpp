#include "runtime/vulkan/stager.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

namespace andon::runtime::vulkan {
namespace {

/// Long enough to hide a submit, and short enough that little of a copy goes without overlap.
constexpr std::int64_t kChunkBytes = 4 << 20;

}  // namespace

Stager::Stager(Device& device) : device_(device), slots_{Slot(device), Slot(device)} {}

template <typename Start>
void Stager::in_chunks(std::int64_t bytes, const Start& start_chunk) {
  device_.require_usable();
  const std::scoped_lock lock(mutex_);
  try {
    for (std::int64_t done = 0; done < bytes; done += kChunkBytes) {
      Slot& slot = slots_[static_cast<std::size_t>(done / kChunkBytes) % slots_.size()];
      finish(slot);
      const auto size = static_cast<std::size_t>(std::min(kChunkBytes, bytes - done));
      if (std::cmp_less(slot.memory.bytes(), size)) {
        slot.memory = Buffer(device_, static_cast<std::int64_t>(std::bit_ceil(size)),
                             Placement::host, "staging");
      }
      start_chunk(slot, done, static_cast<std::int64_t>(size));
    }
    for (Slot& slot : slots_) finish(slot);
  } catch (...) {
    abandon();
    throw;
  }
}

void Stager::upload(const Buffer& to, std::int64_t offset, std::span<const std::byte> bytes) {
  if (to.mapped() != nullptr && !bytes.empty()) {
    device_.require_usable();
    std::memcpy(to.mapped() + offset, bytes.data(), bytes.size());
  } else {
    in_chunks(std::ssize(bytes), [&](Slot& slot, std::int64_t done, std::int64_t size) {
      std::memcpy(slot.memory.mapped(), bytes.data() + done, static_cast<std::size_t>(size));
      start(slot, Copy{slot.memory.handle(), 0, to.handle(), offset + done, size});
    });
  }
  device_.counts().uploaded_bytes += std::ssize(bytes);
}

void Stager::download(const Buffer& from, std::int64_t offset, std::span<std::byte> bytes) {
  if (from.is_quick_to_read() && !bytes.empty()) {
    device_.require_usable();
    std::memcpy(bytes.data(), from.mapped() + offset, bytes.size());
  } else {
    in_chunks(std::ssize(bytes), [&](Slot& slot, std::int64_t done, std::int64_t size) {
      start(slot, Copy{from.handle(), offset + done, slot.memory.handle(), 0, size});
      slot.destination = {bytes.data() + done, static_cast<std::size_t>(size)};
    });
  }
  device_.counts().downloaded_bytes += std::ssize(bytes);
}

void Stager::copy(const Buffer& from, const Buffer& to, std::span<const VkBufferCopy> regions) {
  device_.require_usable();
  const std::scoped_lock lock(mutex_);
  start(slots_[0], from.handle(), to.handle(), regions);
  finish(slots_[0]);
}

template <typename... What>
void Stager::start(Slot& slot, const What&... what) {
  slot.commands.record([&](const Recorder& recorder) {
    recorder.copy(what...);
    recorder.barrier(Hazard::copy_to_host);
  });
  device_.submit(std::array{slot.commands.handle()}, slot.fence.get());
  slot.pending = true;
}

void Stager::finish(Slot& slot) {
  const std::span<std::byte> destination = std::exchange(slot.destination, {});
  if (!std::exchange(slot.pending, false)) return;
  device_.wait(slot.fence.get());
  if (!destination.empty()) {
    std::memcpy(destination.data(), slot.memory.mapped(), destination.size());
  }
}

/// After an error the caller may free its buffers, so no copy may still be running.
void Stager::abandon() noexcept {
  for (Slot& slot : slots_) {
    slot.destination = {};
    if (!std::exchange(slot.pending, false)) continue;
    VkFence fence = slot.fence.get();
    device_.driver().vkWaitForFences(device_.handle(), 1, &fence, VK_TRUE,
                                     std::numeric_limits<std::uint64_t>::max());
  }
}

}  // namespace andon::runtime::vulkan
