#define VMA_IMPLEMENTATION
#include "runtime/vulkan/allocator.hpp"
