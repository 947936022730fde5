// The Vulkan loader and the devices that it lists.
#pragma once

#include <string>
#include <vector>

#include "runtime/vulkan/adapter.hpp"

namespace andon::runtime::vulkan {

struct Instance {
  VkInstance handle = VK_NULL_HANDLE;
  std::vector<Adapter> adapters;
  std::string why_none;  ///< Set when there are no adapters.
  bool validating = false;
};

/// Loads Vulkan on first use; a missing loader or driver is no error. It is never unloaded, since
/// drivers don't survive that. After a fork it is a device error.
const Instance& instance();

}  // namespace andon::runtime::vulkan
