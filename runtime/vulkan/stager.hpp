// Copies of any size between the host and a device, through staging memory that is reused.
#pragma once

#include <array>
#include <mutex>
#include <span>

#include "runtime/vulkan/commands.hpp"

namespace andon::runtime::vulkan {

/// Thread-safe. Each call returns when its copy is complete.
class Stager {
 public:
  explicit Stager(Device& device);
  void upload(const Buffer& to, std::int64_t offset, std::span<const std::byte> bytes);
  void download(const Buffer& from, std::int64_t offset, std::span<std::byte> bytes);
  /// Copies between two buffers on the device, with no staging.
  void copy(const Buffer& from, const Buffer& to, std::span<const VkBufferCopy> regions);

 private:
  /// The host fills or empties one slot while the device works on the other.
  struct Slot {
    explicit Slot(Device& device) : commands(device), fence(device.make_fence()) {}
    Buffer memory;
    CommandBuffer commands;
    OwnedFence fence;
    bool pending = false;
    std::span<std::byte> destination;  ///< Of a pending download.
  };

  template <typename Start>
  void in_chunks(std::int64_t bytes, const Start& start_chunk);
  /// `what` is the arguments of Recorder::copy.
  template <typename... What>
  void start(Slot& slot, const What&... what);
  void finish(Slot& slot);
  void abandon() noexcept;

  Device& device_;
  std::mutex mutex_;
  std::array<Slot, 2> slots_;
};

}  // namespace andon::runtime::vulkan
