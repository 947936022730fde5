// Copies to, from and between strided tensors on a device.
#pragma once

#include "andon/tensor.hpp"

namespace andon::runtime {

/// Copies between tensors of one type and shape, of which at least one is on a device. They must
/// have elements, and must not overlap. It writes no byte but those of the elements of `to`, so
/// other threads may use what lies between them.
void copy_with_device(const Tensor& to, const Tensor& from);

}  // namespace andon::runtime
