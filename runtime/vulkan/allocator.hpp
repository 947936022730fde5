// Vulkan Memory Allocator, set up to take its entry points from us.
#pragma once

#include "runtime/vulkan/api.hpp"

#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 1
#define VMA_VULKAN_VERSION 1002000
#define VMA_STATS_STRING_ENABLED 0
// The library never aborts its host.
#define VMA_ASSERT(condition) static_cast<void>(0)

#include <vk_mem_alloc.h>
