// A physical device: what it can do, as a Target, and what to ask for when opening it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "andon/target.hpp"
#include "runtime/vulkan/api.hpp"

namespace andon::runtime::vulkan {

/// The feature structures that Andon reads or sets.
struct Features {
  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceMaintenance4Features maintenance4{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures integer_dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR};
};

struct Adapter {
  InstanceApi api;
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  DeviceInfo info;
  /// Changes with the hardware or its driver; a part of cache keys.
  std::string identity;
  /// The extensions and the features to enable when the device is opened.
  std::vector<const char*> extensions;
  Features features;
  std::uint32_t queue_family = 0;
  std::uint32_t timestamp_bits = 0;
  /// The duration of one timestamp tick.
  double timestamp_seconds = 0;
  /// Whether a pipeline must name its subgroup size to be sure of it. If not, there is only one.
  bool names_subgroup_size = false;
  bool reports_spills = false;
  bool adopted = false;  ///< Whether it belongs to an application's instance.

  /// Whether Andon can't run on it without the feature of that name.
  bool needs(std::string_view feature) const;
  std::vector<VkQueueFamilyProperties> queue_families() const;
  bool uses(std::string_view extension) const;
  /// Links, through `pNext`, those structures of `chain` that this device supports, and returns the
  /// head of the list.
  VkPhysicalDeviceFeatures2* link(Features& chain) const;
};

/// If `created_with` is not null, only the extensions and features that it enables count.
Adapter describe(const InstanceApi& api, VkPhysicalDevice handle, int index,
                 const VkDeviceCreateInfo* created_with = nullptr);

}  // namespace andon::runtime::vulkan
