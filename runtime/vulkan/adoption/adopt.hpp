// An adopted device is one that an application has created, and lets Andon use.
#pragma once

#include <memory>

#include "andon/vulkan.hpp"
#include "runtime/vulkan/device.hpp"

namespace andon::runtime::vulkan {

/// What Andon can use of `gpu`: all that it offers, or what `created_with` enables if that is not
/// null. It is a device error if that is not enough.
Adapter describe_for_adoption(const VulkanGpu& gpu, const VkDeviceCreateInfo* created_with);

/// Gives the device a new number, which is good for as long as the result or a copy of it lives.
std::shared_ptr<Device> adopt_device(const VulkanGpu& gpu, VkDevice device,
                                     const VkDeviceCreateInfo& created_with,
                                     const VulkanQueue& queue);

/// The adopted device of that number. It is a device error if there is none.
std::shared_ptr<Device> adopted_device(int index);

}  // namespace andon::runtime::vulkan
