// Vulkan's entry points, its result codes as errors, and ownership of its handles.
#pragma once

#include <volk.h>

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace andon::runtime::vulkan {

/// Throws the error that a failed `result` of `call` stands for.
void check(VkResult result, std::string_view call);

/// Records this process as the one that loads the driver, so that a forked child can tell that it
/// is not.
void claim_driver();
/// Whether this process is a fork of the one that loaded the driver. The driver is then unusable:
/// its threads are gone, and its locks may be held forever.
bool inherited_over_fork();
/// Registers an exit handler that stops all use of the driver. It runs before any exit handlers
/// that the driver has registered so far.
void stop_at_exit();
/// False after a fork and during exit, when handles are left for the system to reclaim.
bool driver_callable();
/// Throws a device error that says why, unless the driver is callable. It takes no lock.
void require_driver();

/// Runs a Vulkan query that is called twice, first for the count and then for the items. Each item
/// starts as a copy of `blank`, which should have its `sType` set if it has one.
template <typename Item, typename Query>
std::vector<Item> enumerate(const Query& query, const Item& blank = {}) {
  std::uint32_t count = 0;
  query(&count, nullptr);
  std::vector<Item> items(count, blank);
  if (count > 0) query(&count, items.data());
  items.resize(count);
  return items;
}

// Entry points are kept with their instance or device, and not in volk's globals, so that several
// drivers, and an application's instance beside Andon's own, can be in use at once.
#define ANDON_ENTRY(name) PFN_##name name = reinterpret_cast<PFN_##name>(find(#name))

struct InstanceApi {
  InstanceApi() = default;
  InstanceApi(PFN_vkGetInstanceProcAddr loader, VkInstance handle, std::uint32_t api_version)
      : vkGetInstanceProcAddr(loader), instance(handle), version(api_version) {}
  PFN_vkVoidFunction find(const char* name) const {
    return instance != VK_NULL_HANDLE ? vkGetInstanceProcAddr(instance, name) : nullptr;
  }

  PFN_vkGetInstanceProcAddr vkGetInstanceProcAddr = nullptr;
  VkInstance instance = VK_NULL_HANDLE;
  std::uint32_t version = 0;  ///< The one that the instance asked for.
  ANDON_ENTRY(vkCreateDevice);
  ANDON_ENTRY(vkEnumerateDeviceExtensionProperties);
  ANDON_ENTRY(vkGetDeviceProcAddr);
  ANDON_ENTRY(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  ANDON_ENTRY(vkGetPhysicalDeviceFeatures2);
  ANDON_ENTRY(vkGetPhysicalDeviceMemoryProperties);
  ANDON_ENTRY(vkGetPhysicalDeviceProperties);
  ANDON_ENTRY(vkGetPhysicalDeviceProperties2);
  ANDON_ENTRY(vkGetPhysicalDeviceQueueFamilyProperties);
};

/// A logical device with its entry points.
struct Driver {
  Driver() = default;
  Driver(PFN_vkGetDeviceProcAddr loader, VkDevice handle)
      : vkGetDeviceProcAddr(loader), device(handle) {}
  PFN_vkVoidFunction find(const char* name) const {
    return device != VK_NULL_HANDLE ? vkGetDeviceProcAddr(device, name) : nullptr;
  }

  PFN_vkGetDeviceProcAddr vkGetDeviceProcAddr = nullptr;
  VkDevice device = VK_NULL_HANDLE;
  ANDON_ENTRY(vkAllocateCommandBuffers);
  ANDON_ENTRY(vkBeginCommandBuffer);
  ANDON_ENTRY(vkCmdBindPipeline);
  ANDON_ENTRY(vkCmdCopyBuffer);
  ANDON_ENTRY(vkCmdDispatch);
  ANDON_ENTRY(vkCmdDispatchIndirect);
  ANDON_ENTRY(vkCmdPipelineBarrier);
  ANDON_ENTRY(vkCmdPushConstants);
  ANDON_ENTRY(vkCmdResetQueryPool);
  ANDON_ENTRY(vkCmdWriteTimestamp);
  ANDON_ENTRY(vkCreateCommandPool);
  ANDON_ENTRY(vkCreateComputePipelines);
  ANDON_ENTRY(vkCreateFence);
  ANDON_ENTRY(vkCreatePipelineCache);
  ANDON_ENTRY(vkCreatePipelineLayout);
  ANDON_ENTRY(vkCreateQueryPool);
  ANDON_ENTRY(vkCreateShaderModule);
  ANDON_ENTRY(vkDestroyCommandPool);
  ANDON_ENTRY(vkDestroyDevice);
  ANDON_ENTRY(vkDestroyFence);
  ANDON_ENTRY(vkDestroyPipeline);
  ANDON_ENTRY(vkDestroyPipelineCache);
  ANDON_ENTRY(vkDestroyPipelineLayout);
  ANDON_ENTRY(vkDestroyQueryPool);
  ANDON_ENTRY(vkDestroyShaderModule);
  ANDON_ENTRY(vkEndCommandBuffer);
  ANDON_ENTRY(vkFreeCommandBuffers);
  ANDON_ENTRY(vkGetBufferDeviceAddress);
  ANDON_ENTRY(vkGetBufferMemoryRequirements);
  ANDON_ENTRY(vkGetDeviceQueue);
  ANDON_ENTRY(vkGetFenceStatus);
  ANDON_ENTRY(vkGetPipelineCacheData);
  ANDON_ENTRY(vkGetPipelineExecutableStatisticsKHR);
  ANDON_ENTRY(vkGetQueryPoolResults);
  ANDON_ENTRY(vkQueueSubmit);
  ANDON_ENTRY(vkResetCommandBuffer);
  ANDON_ENTRY(vkResetFences);
  ANDON_ENTRY(vkWaitForFences);
};

#undef ANDON_ENTRY

/// Owns one Vulkan object, and destroys it with `kDestroy`. The device must outlive it.
template <typename Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  Owned(const Driver& driver, Handle handle) : driver_(&driver), handle_(handle) {}
  Owned(Owned&& other) noexcept
      : driver_(other.driver_), handle_(std::exchange(other.handle_, VK_NULL_HANDLE)) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(driver_, other.driver_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE && driver_callable()) {
      (driver_->*kDestroy)(driver_->device, handle_, nullptr);
    }
  }
  Handle get() const { return handle_; }

 private:
  const Driver* driver_ = nullptr;
  Handle handle_ = VK_NULL_HANDLE;
};

using OwnedCommandPool = Owned<VkCommandPool, &Driver::vkDestroyCommandPool>;
using OwnedFence = Owned<VkFence, &Driver::vkDestroyFence>;
using OwnedPipeline = Owned<VkPipeline, &Driver::vkDestroyPipeline>;
using OwnedPipelineCache = Owned<VkPipelineCache, &Driver::vkDestroyPipelineCache>;
using OwnedPipelineLayout = Owned<VkPipelineLayout, &Driver::vkDestroyPipelineLayout>;
using OwnedQueryPool = Owned<VkQueryPool, &Driver::vkDestroyQueryPool>;
using OwnedShaderModule = Owned<VkShaderModule, &Driver::vkDestroyShaderModule>;

}  // namespace andon::runtime::vulkan
