#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/vulkan/api.hpp"

struct VmaAllocation_T;

namespace andon::runtime::vulkan {

class Device;

enum class Placement : std::uint8_t {
  device,
  /// The same, but never mapped: a GPU may be slower on memory that is coherent with the host.
  scratch,
  /// Written by the host and read by every workgroup: on the device, if the host can map that.
  arguments,
  host,  ///< Mapped, coherent, and quick for the host to read.
};

inline constexpr VkDeviceSize kBufferAlignment = 256;

/// A Vulkan buffer and its memory.
class Buffer {
 public:
  Buffer() = default;
  /// Allocates one, at a multiple of `kBufferAlignment`. `what` names it in errors.
  Buffer(Device& device, std::int64_t bytes, Placement placement, std::string_view what);
  /// Borrows an application's, and never destroys it.
  Buffer(VkBuffer handle, std::uint64_t address, std::int64_t bytes)
      : state_{.handle = handle, .bytes = bytes, .address = address} {}
  Buffer(Buffer&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Buffer();

  VkBuffer handle() const { return state_.handle; }
  std::int64_t bytes() const { return state_.bytes; }
  std::uint64_t address() const { return state_.address; }
  /// For Placement::device it is null, unless the device shares the host's memory.
  std::byte* mapped() const { return state_.mapped; }
  /// Whether it is mapped and cached. The host reads other memory far slower than a GPU copies it.
  bool is_quick_to_read() const { return state_.mapped != nullptr && state_.cached; }

 private:
  struct State {
    Device* device = nullptr;  ///< Null unless the buffer is owned.
    VkBuffer handle = VK_NULL_HANDLE;
    VmaAllocation_T* allocation = nullptr;
    std::int64_t bytes = 0;
    std::uint64_t address = 0;
    std::byte* mapped = nullptr;
    bool cached = false;
  };
  State state_;
};

/// Throws a limit error that names `what` if `bytes` is over `limit`, the size of the largest
/// allocation.
void check_allocation(std::int64_t bytes, std::int64_t limit, std::string_view what);

}  // namespace andon::runtime::vulkan
