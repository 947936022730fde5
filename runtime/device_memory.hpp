#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "andon/tensor.hpp"

namespace andon::runtime {

/// An allocation on a Vulkan device. Its address is a multiple of 256. Copies are synchronous.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  virtual int device() const = 0;
  virtual std::uint64_t address() const = 0;
  virtual void upload(std::int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void download(std::int64_t offset, std::span<std::byte> bytes) const = 0;
  /// From another allocation on the same device.
  virtual void copy(std::int64_t offset, const DeviceMemory& source, std::int64_t source_offset,
                    std::int64_t bytes) = 0;
};

std::shared_ptr<DeviceMemory> allocate_on_vulkan(int device, std::int64_t bytes);

/// What the runtime may see of a Tensor.
struct TensorAccess {
  /// Null on the host.
  static DeviceMemory* memory(const Tensor& tensor) { return tensor.memory_.get(); }
  /// Of element [0, ..., 0]: its host address, or its offset in bytes into `memory`.
  static std::uintptr_t address(const Tensor& tensor) { return tensor.address_; }
  /// Row-major and uninitialised, on the Vulkan device of that number; on the host for -1.
  static Tensor allocate(DType dtype, Dims shape, int device);
};

}  // namespace andon::runtime
