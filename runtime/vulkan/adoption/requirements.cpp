// Tells an application what to enable on its device, and enables it in a VkDeviceCreateInfo.
#include <algorithm>
#include <deque>

#include "andon/vulkan.hpp"
#include "runtime/vulkan/adoption/adopt.hpp"
#include "runtime/vulkan/adoption/features.hpp"

namespace andon::runtime::vulkan {

class FeatureRequest {
 public:
  explicit FeatureRequest(Adapter adapter) : adapter_(std::move(adapter)) {
    const void* const chain = adapter_.link(adapter_.features);
    for (const Feature& feature : kernel_features()) {
      if (is_set(chain, feature)) features_.push_back(&feature);
    }
  }

  const Adapter& adapter() const { return adapter_; }

  std::vector<std::string> names(bool needed) const {
    std::vector<std::string> found;
    for (const Feature* feature : features_) {
      if (adapter_.needs(feature->name) == needed) found.emplace_back(feature->name);
    }
    return found;
  }

  void add_to(VkDeviceCreateInfo& info) {
    std::vector<const char*>& extensions = extension_lists_.emplace_back(
        info.ppEnabledExtensionNames, info.ppEnabledExtensionNames + info.enabledExtensionCount);
    for (const char* name : adapter_.extensions) {
      if (!is_enabled(info, name)) extensions.push_back(name);
    }
    info.ppEnabledExtensionNames = extensions.data();
    info.enabledExtensionCount = static_cast<std::uint32_t>(extensions.size());

    // The application's own copy may be constant, and Vulkan takes the core features only once.
    if (const VkPhysicalDeviceFeatures* core = std::exchange(info.pEnabledFeatures, nullptr)) {
      void* head = prepend(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                           sizeof(VkPhysicalDeviceFeatures2));
      static_cast<VkPhysicalDeviceFeatures2*>(head)->features = *core;
    }
    for (const Feature* feature : features_) {
      if (find_field(info.pNext, *feature) == nullptr) {
        prepend(info, feature->own.type, feature->own.structure_bytes);
      }
      *find_field(info.pNext, *feature) = VK_TRUE;
    }
  }

 private:
  /// Starts the chain with a new structure, whose features are all off.
  void* prepend(VkDeviceCreateInfo& info, VkStructureType type, std::size_t bytes) {
    void* memory = structures_.emplace_back(bytes).data();
    const void* const next = std::exchange(info.pNext, memory);
    return new (memory) VkBaseInStructure{type, static_cast<const VkBaseInStructure*>(next)};
  }

  Adapter adapter_;
  std::vector<const Feature*> features_;
  std::deque<std::vector<const char*>> extension_lists_;
  std::deque<std::vector<std::byte>> structures_;
};

}  // namespace andon::runtime::vulkan

namespace andon {

VulkanRequirements::VulkanRequirements(const VulkanGpu& gpu)
    : request_(std::make_shared<runtime::vulkan::FeatureRequest>(
          runtime::vulkan::describe_for_adoption(gpu, nullptr))) {}

std::vector<std::string> VulkanRequirements::needed_features() const {
  return request_->names(true);
}

std::vector<std::string> VulkanRequirements::optional_features() const {
  return request_->names(false);
}

std::vector<std::string> VulkanRequirements::optional_extensions() const {
  const std::vector<const char*>& extensions = request_->adapter().extensions;
  return {extensions.begin(), extensions.end()};
}

void VulkanRequirements::add_to(VkDeviceCreateInfo& info) { request_->add_to(info); }

}  // namespace andon
