#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "andon/tensor.hpp"

namespace andon::runtime {

/// Consecutive bytes to copy, with their offsets in two allocations.
struct CopyRegion {
  std::int64_t from = 0;
  std::int64_t to = 0;
  std::int64_t bytes = 0;
};

/// An allocation on a Vulkan device. Its address is a multiple of 256. Copies are synchronous.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  virtual int device() const = 0;
  virtual std::uint64_t address() const = 0;
  virtual void upload(std::int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void download(std::int64_t offset, std::span<std::byte> bytes) const = 0;
  /// Copies from `source`, which is on the same device, and may be this allocation. No region may
  /// be empty, or write bytes that any other reads or writes.
  virtual void copy(const DeviceMemory& source, std::span<const CopyRegion> regions) = 0;
  /// Throws an input error if `upload` and `copy` may not write it, as an application's buffer can
  /// forbid.
  virtual void check_takes_copies() const = 0;
};

std::shared_ptr<DeviceMemory> allocate_on_vulkan(int device, std::int64_t bytes);

/// Gives the runtime and the engine access to a Tensor's private members.
struct TensorAccess {
  /// The device allocation that holds the tensor, or null for a tensor on the host.
  static DeviceMemory* memory(const Tensor& tensor) { return tensor.memory_.get(); }
  /// Where element [0, ..., 0] is: its address on the host, or its offset in bytes into `memory` on
  /// a device.
  static std::uintptr_t address(const Tensor& tensor) { return tensor.address_; }
  /// Null for a tensor that is not quantised.
  static const Quantization* quantization(const Tensor& tensor) {
    return tensor.quantization_.get();
  }
  static void set_quantization(Tensor& tensor, std::shared_ptr<const Quantization> quantization) {
    tensor.quantization_ = std::move(quantization);
  }
  /// Makes `tensor`, which owns no memory, a view of `memory` from `offset` bytes on.
  static void place(Tensor& tensor, std::shared_ptr<DeviceMemory> memory, std::uintptr_t offset) {
    tensor.memory_ = std::move(memory);
    tensor.address_ = offset;
  }
  /// A new row-major tensor, uninitialised, on the Vulkan device of that number, or on the host if
  /// `device` is -1.
  static Tensor allocate(DType dtype, Dims shape, int device);
  /// Makes a row-major tensor one of another shape of the same rank, without allocating. Its memory
  /// must be large enough.
  static void resize(Tensor& tensor, const Dims& shape);
  /// See `andon::reinterpret`, which checks the arguments.
  static Tensor reinterpret(Tensor bytes, DType dtype, std::shared_ptr<const void> owner);
};

}  // namespace andon::runtime
