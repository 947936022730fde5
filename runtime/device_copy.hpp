// Copies to, from and between strided tensors on a device.
#pragma once

#include <span>

#include "andon/tensor.hpp"
#include "runtime/device_memory.hpp"

namespace andon::runtime {

/// Copies between tensors of one type and shape, of which at least one is on a device. They must
/// have elements, and must not overlap. It writes no byte but those of the elements of `to`, so
/// other threads may use what lies between them.
void copy_with_device(const Tensor& to, const Tensor& from);

/// Copies regions between the memory of two tensors that are both on the host or both on one
/// device. The regions count bytes as TensorAccess::address does, and must be as DeviceMemory::copy
/// asks.
void copy_regions(const Tensor& to, const Tensor& from, std::span<const CopyRegion> regions);

}  // namespace andon::runtime
