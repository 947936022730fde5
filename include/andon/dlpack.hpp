// Tensors as DLPack. Include <dlpack/dlpack.h>, version 1.0 or later, to look inside them.
#pragma once

#include <memory>

#include "andon/tensor.hpp"

struct DLManagedTensorVersioned;

namespace andon {

/// Views host memory, or a tensor on a device that `to_dlpack` gave. It never calls the deleter:
/// `owner`, which is held as long as the view lives, may.
Tensor from_dlpack(const DLManagedTensorVersioned& tensor, std::shared_ptr<const void> owner = {});

/// Shares the tensor's memory until the caller runs the result's deleter. One on a device is
/// opaque: its `data` is null, and only Andon can read it.
DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

}  // namespace andon
