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

/// Loads Vulkan on first use. A missing loader or driver is not an error, and just gives no
/// adapters. Vulkan is never unloaded, since drivers don't survive that. Calling this in a fork of
/// the process that loaded it is a device error.
const Instance& instance();

}  // namespace andon::runtime::vulkan
