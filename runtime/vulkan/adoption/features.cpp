#include "runtime/vulkan/adoption/features.hpp"

#include <algorithm>

namespace andon::runtime::vulkan {
namespace {

// clang-format off
#define FIELD(Structure, TYPE, member)                                           \
  {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE, sizeof(VkPhysicalDevice##Structure), \
   offsetof(VkPhysicalDevice##Structure, member)}
#define EXTENSION(member, Structure, TYPE) {#member, FIELD(Structure, TYPE, member)}
/// For a feature that has been part of Vulkan since version 1.`minor`.
#define PROMOTED(member, Structure, TYPE, minor) \
  {#member, FIELD(Structure, TYPE, member),      \
   FIELD(Vulkan1##minor##Features, VULKAN_1_##minor##_FEATURES, member)}
// clang-format on

/// Only what kernels and submissions use: robust buffer access, for one, would slow them.
constexpr Feature kKernelFeatures[] = {
    {"shaderInt64", FIELD(Features2, FEATURES_2, features.shaderInt64)},
    {"shaderInt16", FIELD(Features2, FEATURES_2, features.shaderInt16)},
    PROMOTED(storageBuffer16BitAccess, 16BitStorageFeatures, 16BIT_STORAGE_FEATURES, 1),
    PROMOTED(bufferDeviceAddress, BufferDeviceAddressFeatures, BUFFER_DEVICE_ADDRESS_FEATURES, 2),
    PROMOTED(storageBuffer8BitAccess, 8BitStorageFeatures, 8BIT_STORAGE_FEATURES, 2),
    PROMOTED(shaderFloat16, ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES, 2),
    PROMOTED(shaderInt8, ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES, 2),
    PROMOTED(scalarBlockLayout, ScalarBlockLayoutFeatures, SCALAR_BLOCK_LAYOUT_FEATURES, 2),
    PROMOTED(shaderSubgroupExtendedTypes, ShaderSubgroupExtendedTypesFeatures,
             SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES, 2),
    PROMOTED(vulkanMemoryModel, VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES, 2),
    PROMOTED(vulkanMemoryModelDeviceScope, VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES,
             2),
    PROMOTED(timelineSemaphore, TimelineSemaphoreFeatures, TIMELINE_SEMAPHORE_FEATURES, 2),
    PROMOTED(maintenance4, Maintenance4Features, MAINTENANCE_4_FEATURES, 3),
    PROMOTED(shaderIntegerDotProduct, ShaderIntegerDotProductFeatures,
             SHADER_INTEGER_DOT_PRODUCT_FEATURES, 3),
    PROMOTED(subgroupSizeControl, SubgroupSizeControlFeatures, SUBGROUP_SIZE_CONTROL_FEATURES, 3),
    PROMOTED(computeFullSubgroups, SubgroupSizeControlFeatures, SUBGROUP_SIZE_CONTROL_FEATURES, 3),
    EXTENSION(cooperativeMatrix, CooperativeMatrixFeaturesKHR, COOPERATIVE_MATRIX_FEATURES_KHR),
    EXTENSION(cooperativeMatrixReductions, CooperativeMatrix2FeaturesNV,
              COOPERATIVE_MATRIX_2_FEATURES_NV),
    EXTENSION(cooperativeMatrixConversions, CooperativeMatrix2FeaturesNV,
              COOPERATIVE_MATRIX_2_FEATURES_NV),
    EXTENSION(shaderBFloat16Type, ShaderBfloat16FeaturesKHR, SHADER_BFLOAT16_FEATURES_KHR),
    EXTENSION(shaderBFloat16DotProduct, ShaderBfloat16FeaturesKHR, SHADER_BFLOAT16_FEATURES_KHR),
    EXTENSION(shaderBFloat16CooperativeMatrix, ShaderBfloat16FeaturesKHR,
              SHADER_BFLOAT16_FEATURES_KHR),
    EXTENSION(pipelineExecutableInfo, PipelineExecutablePropertiesFeaturesKHR,
              PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR),
};

#undef PROMOTED
#undef EXTENSION
#undef FIELD

}  // namespace

std::span<const Feature> kernel_features() { return kKernelFeatures; }

VkBool32* find_field(const void* chain, const Feature& feature) {
  auto* link = static_cast<VkBaseOutStructure*>(const_cast<void*>(chain));
  for (; link != nullptr; link = link->pNext) {
    for (const FeatureField& field : {feature.own, feature.by_version}) {
      if (link->sType != field.type) continue;
      return reinterpret_cast<VkBool32*>(reinterpret_cast<std::byte*>(link) + field.offset);
    }
  }
  return nullptr;
}

bool is_set(const void* chain, const Feature& feature) {
  const VkBool32* field = find_field(chain, feature);
  return field != nullptr && *field != VK_FALSE;
}

bool is_enabled(const VkDeviceCreateInfo& info, const Feature& feature) {
  if (info.pEnabledFeatures == nullptr) return is_set(info.pNext, feature);
  const VkPhysicalDeviceFeatures2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                       const_cast<void*>(info.pNext), *info.pEnabledFeatures};
  return is_set(&head, feature);
}

bool is_enabled(const VkDeviceCreateInfo& info, std::string_view extension) {
  return std::ranges::count(std::span(info.ppEnabledExtensionNames, info.enabledExtensionCount),
                            extension) > 0;
}

}  // namespace andon::runtime::vulkan
