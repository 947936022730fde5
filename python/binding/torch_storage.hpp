// PyTorch's tensors on the device that `andon.torch.device` registers.
#pragma once

#include <dlpack/dlpack.h>

#include "binding.hpp"

namespace andon::python {

void bind_torch_storage(nb::module_& module);

/// The device's memory behind a tensor whose DLPack device type is kDLExtDev.
Tensor from_torch_storage(const DLTensor& view);

/// PyTorch's C functions that turn its tensors to and from DLPack. dlpack.cpp finds them.
const DLPackExchangeAPI& torch_exchange_api();

}  // namespace andon::python
