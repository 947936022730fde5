// An application's buffers as tensors.
#pragma once

#include "andon/vulkan.hpp"
#include "runtime/vulkan/device.hpp"

namespace andon::runtime::vulkan {

/// Does the work of VulkanDevice::wrap.
Tensor wrap_buffer(const std::shared_ptr<Device>& device, const VulkanBuffer& buffer, DType dtype,
                   Dims shape, Dims strides, VkDeviceSize byte_offset);

}  // namespace andon::runtime::vulkan
