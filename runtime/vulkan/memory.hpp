// The memory behind tensors that live on a device.
#pragma once

#include <memory>

#include "runtime/device_memory.hpp"
#include "runtime/vulkan/device.hpp"

namespace andon::runtime::vulkan {

/// The device address of a tensor's element [0, ..., 0]. An error unless it is on `device`.
std::uint64_t address_on(const Device& device, const Tensor& tensor);

}  // namespace andon::runtime::vulkan
