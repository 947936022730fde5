// The device features that kernels use, and how to find each in a chain of Vulkan's structures.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "runtime/vulkan/api.hpp"

namespace andon::runtime::vulkan {

/// A VkBool32 in one of Vulkan's feature structures.
struct FeatureField {
  VkStructureType type = VK_STRUCTURE_TYPE_MAX_ENUM;
  std::size_t structure_bytes = 0;
  std::size_t offset = 0;
};

/// A feature that became part of Vulkan has two fields, and a chain may hold only one of them.
struct Feature {
  std::string_view name;
  FeatureField own;           ///< In the structure that introduced it.
  FeatureField by_version{};  ///< In VkPhysicalDeviceVulkan12Features or its like.
};

std::span<const Feature> kernel_features();

/// The feature's field in the structures that start at `chain`; null if none of them has it.
VkBool32* find_field(const void* chain, const Feature& feature);
bool is_set(const void* chain, const Feature& feature);
/// The same for all of `info`, which may have its core features outside the chain.
bool is_enabled(const VkDeviceCreateInfo& info, const Feature& feature);
bool is_enabled(const VkDeviceCreateInfo& info, std::string_view extension);

}  // namespace andon::runtime::vulkan
