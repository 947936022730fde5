// A submission slot holds what one call in flight needs: its arena, its fence, and the device's
// copies of tensors that are on the host. It is kept from call to call.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/vulkan/commands.hpp"

namespace andon::runtime::vulkan {

/// Hold the slot's mutex while using it. A call starts with `begin`, uses `arena`, `stage_input`
/// and `stage_output` as needed, and ends with `execute`. The slot's memory only grows, so a
/// repeated call allocates nothing.
class SubmissionSlot {
 public:
  SubmissionSlot(Device& device, std::int64_t max_allocation_bytes);
  std::mutex& mutex() { return mutex_; }

  void begin();
  const Buffer& arena(std::int64_t bytes);
  /// Both give the address of the device's copy of a tensor on the host. `port` counts the inputs,
  /// then the outputs.
  std::uint64_t stage_input(std::size_t port, std::span<const std::byte> bytes);
  std::uint64_t stage_output(std::size_t port, std::span<std::byte> bytes);
  /// Runs the uploads, `kernels` and the downloads, and waits for them.
  void execute(VkCommandBuffer kernels);

 private:
  template <typename Byte>
  struct Transfer {
    std::size_t port = 0;
    std::span<Byte> host;
    /// The offset in `staging_`, or -1 for a tensor so large that the Stager copies it instead.
    std::int64_t staged_at = -1;
  };

  void grow(Buffer& buffer, std::int64_t bytes, Placement placement, std::string_view what);
  const Buffer& port_copy(std::size_t port, std::size_t bytes, std::string_view what);
  std::int64_t reserve_staging(std::size_t bytes);
  /// The commands that copy through `staging_`; null when there is nothing to copy.
  VkCommandBuffer stage_uploads();
  VkCommandBuffer stage_downloads();
  void finish_downloads();

  Device& device_;
  std::int64_t max_allocation_bytes_;
  std::mutex mutex_;
  OwnedFence fence_;
  Buffer arena_;
  std::vector<Buffer> port_copies_;
  Buffer staging_;
  std::int64_t staged_bytes_ = 0;
  std::vector<Transfer<const std::byte>> uploads_;
  std::vector<Transfer<std::byte>> downloads_;
  CommandBuffer upload_commands_;
  CommandBuffer download_commands_;
};

}  // namespace andon::runtime::vulkan
