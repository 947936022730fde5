// The device memory that one call needs while it runs, kept from call to call.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/vulkan/commands.hpp"

namespace andon::runtime::vulkan {

/// Whoever uses one holds its mutex. A call is `begin`, then any of `arena`, `bring_in` and
/// `take_out`, then `execute`. Its memory only grows, so a repeated call allocates nothing.
class Lane {
 public:
  Lane(Device& device, std::int64_t max_allocation_bytes);
  std::mutex& mutex() { return mutex_; }

  void begin();
  const Buffer& arena(std::int64_t bytes);
  /// Both give the address of the device's copy of a tensor on the host. `port` counts the inputs,
  /// then the outputs.
  std::uint64_t bring_in(std::size_t port, std::span<const std::byte> bytes);
  std::uint64_t take_out(std::size_t port, std::span<std::byte> bytes);
  /// Runs the uploads, `kernels` and the downloads, and waits for them.
  void execute(VkCommandBuffer kernels);

 private:
  template <typename Byte>
  struct Transfer {
    std::size_t port = 0;
    std::span<Byte> host;
    std::int64_t staged_at = -1;  ///< In `staging_`; -1 for one that is too large to ride along.
  };

  void grow(Buffer& buffer, std::int64_t bytes, Placement placement, std::string_view what);
  const Buffer& port_copy(std::size_t port, std::size_t bytes, std::string_view what);
  std::int64_t reserve_staging(std::size_t bytes);
  /// Each is null when nothing rides along.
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
