// Tensors as DLPack. Include <dlpack/dlpack.h>, version 1.0 or later, to look inside them.
#pragma once

#include <memory>

#include "andon/tensor.hpp"

struct DLManagedTensorVersioned;

namespace andon {

/// Views a tensor in host memory, or a device tensor that `to_dlpack` returned. Andon never calls
/// the deleter. To free the tensor with its last view, pass an `owner` whose destructor does.
Tensor from_dlpack(const DLManagedTensorVersioned& tensor, std::shared_ptr<const void> owner = {});

/// Shares the tensor's memory until the caller runs the result's deleter. A device tensor is
/// opaque: its `data` is null, and only Andon can read it.
DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

}  // namespace andon
