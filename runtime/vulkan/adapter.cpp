#include "runtime/vulkan/adapter.hpp"

#include <algorithm>
#include <limits>
#include <optional>
#include <thread>
#include <tuple>

#include "runtime/devices.hpp"
#include "runtime/vulkan/adoption/features.hpp"
#include "runtime/vulkan/hardware/architectures.hpp"
#include "runtime/vulkan/hardware/statistics.hpp"
#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

/// Mesa's software driver ends an invocation's loops here, and no property says so.
constexpr std::int64_t kSoftwareLoopLimit = 65535;

struct Properties {
  VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties maintenance4{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties size_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_cores{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd_cores{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm_cores{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_BUILTINS_PROPERTIES_ARM};
  VkPhysicalDeviceShaderIntegerDotProductProperties integer_dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
};

template <typename Head, typename Link>
void link_if(bool known, Head& head, Link& link) {
  if (known) link.pNext = std::exchange(head.pNext, &link);
}

std::int64_t clamped(VkDeviceSize size) {
  return static_cast<std::int64_t>(
      std::min<VkDeviceSize>(size, std::numeric_limits<std::int64_t>::max()));
}

/// Reads one device, step by step, into an Adapter.
class AdapterQuery {
 public:
  AdapterQuery(Adapter& adapter, const VkDeviceCreateInfo* created_with)
      : api_(adapter.api),
        adapter_(adapter),
        created_with_(created_with),
        gpu_(adapter.info.target.gpu) {}

  void run() {
    choose_extensions();
    read_properties();
    choose_features();
    describe_limits();
    describe_subgroups();
    describe_matrices();
    describe_hardware();
    adapter_.info.unusable = choose_queue() ? missing_feature() : "it has no compute queue";
  }

 private:
  bool offers(std::string_view name) const {
    return std::ranges::any_of(extensions_, [&](const VkExtensionProperties& extension) {
      return name == extension.extensionName;
    });
  }

  bool has_size_control() const {
    return gpu_.vulkan_minor >= 3 || offers(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  }

  void choose_extensions() {
    extensions_ = enumerate<VkExtensionProperties>([&](std::uint32_t* count, auto items) {
      api_.vkEnumerateDeviceExtensionProperties(adapter_.handle, nullptr, count, items);
    });
    const auto use = [&](const char* name) {
      if (created_with_ != nullptr ? is_enabled(*created_with_, name) : offers(name)) {
        adapter_.extensions.push_back(name);
      }
    };
    if (gpu_.vulkan_minor < 3) use(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    use(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    use(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME);
    use(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
    use(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  }

  void read_properties() {
    auto& [core, v11, v12, maintenance4, size_control, nvidia, amd, arm, dot] = properties_;
    link_if(true, core, v11);
    link_if(true, core, v12);
    link_if(gpu_.vulkan_minor >= 3, core, maintenance4);
    link_if(gpu_.vulkan_minor >= 3, core, dot);
    link_if(has_size_control(), core, size_control);
    link_if(offers(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME), core, nvidia);
    link_if(offers(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME), core, amd);
    link_if(offers(VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME), core, arm);
    api_.vkGetPhysicalDeviceProperties2(adapter_.handle, &core);

    adapter_.info.driver = cat(std::string_view(v12.driverName), ' ', v12.driverInfo);
    adapter_.identity =
        cat(adapter_.info.name, '\n', adapter_.info.driver, '\n', core.properties.vendorID, ' ',
            core.properties.deviceID, ' ', core.properties.driverVersion);
    for (const std::uint8_t byte : core.properties.pipelineCacheUUID) {
      adapter_.identity += cat(' ', static_cast<int>(byte));
    }
  }

  int compute_units() const {
    const std::uint32_t stated = std::max({properties_.nvidia_cores.shaderSMCount,
                                           properties_.amd_cores.activeComputeUnitCount,
                                           properties_.arm_cores.shaderCoreCount});
    if (stated > 0) return static_cast<int>(stated);
    switch (properties_.core.properties.deviceType) {
      case VK_PHYSICAL_DEVICE_TYPE_CPU:
        return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
      case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 8;
      default: return GpuTarget{}.compute_units;
    }
  }

  void describe_limits() {
    const VkPhysicalDeviceLimits& limits = properties_.core.properties.limits;
    gpu_.compute_units = compute_units();
    gpu_.max_workgroup_threads = static_cast<int>(
        std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]));
    gpu_.shared_bytes = limits.maxComputeSharedMemorySize;
    std::ranges::copy(limits.maxComputeWorkGroupCount, gpu_.max_workgroups.begin());
    gpu_.max_binding_bytes = limits.maxStorageBufferRange;
    gpu_.max_allocation_bytes = clamped(properties_.v11.maxMemoryAllocationSize);
    if (const VkDeviceSize buffer = properties_.maintenance4.maxBufferSize; buffer > 0) {
      gpu_.max_allocation_bytes = std::min(gpu_.max_allocation_bytes, clamped(buffer));
    }
    if (properties_.v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) {
      gpu_.max_loop_iterations = kSoftwareLoopLimit;
    }
    gpu_.preserves_inf_nan = properties_.v12.shaderSignedZeroInfNanPreserveFloat32 != 0;
    gpu_.rounds_f16_to_even =
        features_.v12.shaderFloat16 != 0 && properties_.v12.shaderRoundingModeRTEFloat16 != 0;
    gpu_.integer_dot = features_.integer_dot.shaderIntegerDotProduct != 0;
    gpu_.storage_8bit = features_.v12.storageBuffer8BitAccess != 0;
    gpu_.storage_16bit = features_.v11.storageBuffer16BitAccess != 0;
    adapter_.timestamp_seconds = limits.timestampPeriod * 1e-9;
  }

  bool has_subgroup_operations(VkSubgroupFeatureFlags wanted) const {
    return (properties_.v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
           (properties_.v11.subgroupSupportedOperations & wanted) == wanted;
  }

  Architecture architecture() const {
    const VkPhysicalDeviceProperties& core = properties_.core.properties;
    const std::uint32_t narrowest = properties_.size_control.minSubgroupSize;
    return architecture_of(
        {core.vendorID, core.deviceID,
         static_cast<int>(narrowest > 0 ? narrowest : properties_.v11.subgroupSize),
         properties_.integer_dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated != 0});
  }

  void describe_subgroups() {
    const auto& control = properties_.size_control;
    gpu_.subgroup_size = static_cast<int>(properties_.v11.subgroupSize);
    adapter_.names_subgroup_size =
        features_.size_control.subgroupSizeControl != 0 &&
        (control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
    gpu_.pins_subgroup_size =
        features_.size_control.computeFullSubgroups != 0 &&
        (adapter_.names_subgroup_size || control.minSubgroupSize == control.maxSubgroupSize) &&
        has_subgroup_operations(VK_SUBGROUP_FEATURE_SHUFFLE_BIT);

    const bool named = gpu_.pins_subgroup_size && adapter_.names_subgroup_size;
    const int widest = named ? static_cast<int>(control.maxSubgroupSize) : gpu_.subgroup_size;
    const int most_threads = gpu_.max_workgroup_threads;
    int size = named ? static_cast<int>(control.minSubgroupSize) : gpu_.subgroup_size;
    for (; size > 0 && size <= widest; size *= 2) {
      const std::int64_t most =
          named ? std::int64_t{control.maxComputeWorkgroupSubgroups} * size : most_threads;
      const auto threads = static_cast<int>(std::min<std::int64_t>(most_threads, most));
      gpu_.subgroup_sizes.push_back({size, architecture().thread_registers(size), threads});
      if (size == gpu_.subgroup_size) gpu_.max_workgroup_threads = threads;
    }
  }

  bool has_mappable_device_memory() const {
    constexpr VkMemoryPropertyFlags kWanted = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
                                              VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                              VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkPhysicalDeviceMemoryProperties memory{};
    api_.vkGetPhysicalDeviceMemoryProperties(adapter_.handle, &memory);
    return std::ranges::any_of(
        std::span(memory.memoryTypes, memory.memoryTypeCount),
        [](const VkMemoryType& type) { return (type.propertyFlags & kWanted) == kWanted; });
  }

  void describe_hardware() {
    const VkPhysicalDeviceType type = properties_.core.properties.deviceType;
    gpu_.software = type == VK_PHYSICAL_DEVICE_TYPE_CPU;
    gpu_.shares_host_memory = (gpu_.software || type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) &&
                              has_mappable_device_memory();
    if (gpu_.software) gpu_.max_submission_clocks = 0;  // Nothing resets it.
    gpu_.unit = architecture().unit;
    gpu_.emulates_matrices = !gpu_.matrix_shapes.empty() && architecture().emulates_matrices;
    adapter_.reports_spills = features_.statistics.pipelineExecutableInfo != 0 &&
                              driver_reports_spills(properties_.v12.driverID);
  }

  /// Those of the kernels' features that the device offers, or that an application has enabled.
  void choose_features() {
    Features all;
    api_.vkGetPhysicalDeviceFeatures2(adapter_.handle, adapter_.link(all));
    const void* const chosen = adapter_.link(adapter_.features);
    for (const Feature& feature : kernel_features()) {
      if (is_set(&all.core, feature) &&
          (created_with_ == nullptr || is_enabled(*created_with_, feature))) {
        *find_field(chosen, feature) = VK_TRUE;
      }
    }
  }

  /// The operand type of a listed product, if it is one that kernels use.
  std::optional<DType> operand_of(const VkCooperativeMatrixPropertiesKHR& product) const {
    if (product.scope != VK_SCOPE_SUBGROUP_KHR || product.AType != product.BType ||
        product.CType != VK_COMPONENT_TYPE_FLOAT32_KHR ||
        product.ResultType != VK_COMPONENT_TYPE_FLOAT32_KHR) {
      return {};
    }
    if (product.AType == VK_COMPONENT_TYPE_FLOAT16_KHR) return f16;
    if (product.AType == VK_COMPONENT_TYPE_BFLOAT16_KHR &&
        features_.bfloat16.shaderBFloat16Type != 0 &&
        features_.bfloat16.shaderBFloat16CooperativeMatrix != 0) {
      return bf16;
    }
    return {};
  }

  std::vector<VkCooperativeMatrixPropertiesKHR> products() const {
    const auto entry = api_.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR;
    if (entry == nullptr) return {};
    return enumerate<VkCooperativeMatrixPropertiesKHR>(
        [&](std::uint32_t* count, auto items) { entry(adapter_.handle, count, items); },
        {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  }

  void describe_matrices() {
    if (features_.matrix.cooperativeMatrix == 0 || features_.v12.shaderFloat16 == 0 ||
        features_.v12.vulkanMemoryModel == 0 || !gpu_.pins_subgroup_size ||
        !has_subgroup_operations(VK_SUBGROUP_FEATURE_VOTE_BIT)) {
      return;
    }
    for (const auto& product : products()) {
      if (const auto operand = operand_of(product)) {
        gpu_.matrix_shapes.push_back({static_cast<int>(product.MSize),
                                      static_cast<int>(product.NSize),
                                      static_cast<int>(product.KSize), *operand});
      }
    }
    gpu_.matrix2 = !gpu_.matrix_shapes.empty() &&
                   features_.matrix2.cooperativeMatrixReductions != 0 &&
                   features_.matrix2.cooperativeMatrixConversions != 0;
  }

  bool choose_queue() {
    const std::vector<VkQueueFamilyProperties> families = adapter_.queue_families();
    // A queue without graphics answers a little sooner, and doesn't hold up a desktop's drawing.
    const auto merit = [](const VkQueueFamilyProperties& each) {
      return std::tuple((each.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0, each.timestampValidBits > 0,
                        (each.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0);
    };
    const auto family = std::ranges::max_element(families, {}, merit);
    if (family == families.end() || (family->queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return false;
    adapter_.queue_family = static_cast<std::uint32_t>(family - families.begin());
    adapter_.timestamp_bits = family->timestampValidBits;
    return true;
  }

  std::string missing_feature() const {
    std::string missing;
    const auto lacks = [&](std::string_view name) {
      missing += cat(missing.empty() ? "it lacks " : ", ", name);
    };
    for (const Feature& feature : kernel_features()) {
      if (adapter_.needs(feature.name) && !is_set(&features_.core, feature)) lacks(feature.name);
    }
    return missing;
  }

  const InstanceApi& api_;
  Adapter& adapter_;
  const VkDeviceCreateInfo* created_with_;
  GpuTarget& gpu_;
  std::vector<VkExtensionProperties> extensions_;
  Properties properties_;
  const Features& features_ = adapter_.features;
};

}  // namespace

bool Adapter::needs(std::string_view feature) const {
  // Every device of its version has these two, but an application must also enable them.
  if (feature == "timelineSemaphore") return adopted;
  if (feature == "maintenance4") return adopted && info.target.gpu.vulkan_minor >= 3;
  return feature == "bufferDeviceAddress" || feature == "shaderInt64";
}

std::vector<VkQueueFamilyProperties> Adapter::queue_families() const {
  return enumerate<VkQueueFamilyProperties>([&](std::uint32_t* count, auto items) {
    api.vkGetPhysicalDeviceQueueFamilyProperties(handle, count, items);
  });
}

bool Adapter::uses(std::string_view extension) const {
  return std::ranges::any_of(extensions, [&](const char* name) { return extension == name; });
}

VkPhysicalDeviceFeatures2* Adapter::link(Features& chain) const {
  const bool has_1_3 = info.target.gpu.vulkan_minor >= 3;
  chain.core.pNext = nullptr;
  link_if(true, chain.core, chain.v11);
  link_if(true, chain.core, chain.v12);
  link_if(has_1_3, chain.core, chain.maintenance4);
  link_if(has_1_3, chain.core, chain.integer_dot);
  link_if(has_1_3 || uses(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME), chain.core,
          chain.size_control);
  link_if(uses(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME), chain.core, chain.matrix);
  link_if(uses(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME), chain.core, chain.matrix2);
  link_if(uses(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME), chain.core, chain.bfloat16);
  link_if(uses(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME), chain.core, chain.statistics);
  return &chain.core;
}

Adapter describe(const InstanceApi& api, VkPhysicalDevice handle, int index,
                 const VkDeviceCreateInfo* created_with) {
  VkPhysicalDeviceProperties properties{};
  api.vkGetPhysicalDeviceProperties(handle, &properties);
  Adapter adapter;
  adapter.api = api;
  adapter.handle = handle;
  adapter.adopted = index >= kFirstAdoptedDevice;
  DeviceInfo& info = adapter.info;
  info.id = cat("vulkan:", index);
  info.name = properties.deviceName;
  info.hardware_gpu = properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU &&
                      properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_OTHER;
  info.target.name = info.name;
  info.target.backend = Backend::vulkan;
  const int minor = static_cast<int>(VK_API_VERSION_MINOR(properties.apiVersion));
  info.target.gpu.vulkan_minor =
      std::min({minor, static_cast<int>(VK_API_VERSION_MINOR(api.version)), 3});
  if (properties.apiVersion < VK_API_VERSION_1_2) {
    info.unusable = cat("it has Vulkan 1.", minor, ", and 1.2 is needed");
  } else {
    AdapterQuery(adapter, created_with).run();
  }
  return adapter;
}

}  // namespace andon::runtime::vulkan
