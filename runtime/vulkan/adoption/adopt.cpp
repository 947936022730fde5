#include "runtime/vulkan/adoption/adopt.hpp"

#include <algorithm>
#include <map>

#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

struct AdoptedDevices {
  std::mutex mutex;
  std::map<int, std::weak_ptr<Device>> by_index;
  /// Numbers are never reused, so a stale name can't reach another device.
  int next_index = kFirstAdoptedDevice;
};

AdoptedDevices& adopted_devices() {
  require_driver();  // A forked child may have inherited the lock while it was held.
  static auto* const all = new AdoptedDevices;  // Never destroyed, since statics may hold tensors.
  return *all;
}

void require_handle(bool given, std::string_view what) {
  if (!given) fail(ErrorKind::input, "vulkan: ", what, " is null");
}

void use_queue_family(Adapter& adapter, const VkDeviceCreateInfo& created_with,
                      std::uint32_t family) {
  const std::vector<VkQueueFamilyProperties> families = adapter.queue_families();
  const std::span queues(created_with.pQueueCreateInfos, created_with.queueCreateInfoCount);
  if (family >= families.size() ||
      std::ranges::count(queues, family, &VkDeviceQueueCreateInfo::queueFamilyIndex) == 0) {
    fail(ErrorKind::input, "vulkan: the device was created with no queue of family ", family);
  }
  if ((families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) {
    fail(ErrorKind::device, "vulkan: queue family ", family, " of ", adapter.info.name,
         " lacks VK_QUEUE_COMPUTE_BIT");
  }
  adapter.queue_family = family;
  adapter.timestamp_bits = families[family].timestampValidBits;
}

}  // namespace

Adapter describe_for_adoption(const VulkanGpu& gpu, const VkDeviceCreateInfo* created_with) {
  require_handle(gpu.get_instance_proc_addr != nullptr, "get_instance_proc_addr");
  require_handle(gpu.instance != VK_NULL_HANDLE, "the instance");
  require_handle(gpu.physical_device != VK_NULL_HANDLE, "the physical device");
  if (gpu.api_version < VK_API_VERSION_1_2) {
    fail(ErrorKind::device, "vulkan: the instance's api_version is ",
         VK_API_VERSION_MAJOR(gpu.api_version), '.', VK_API_VERSION_MINOR(gpu.api_version),
         ", and 1.2 is needed");
  }
  claim_driver();
  require_driver();
  Adapter adapter = describe(InstanceApi(gpu.get_instance_proc_addr, gpu.instance, gpu.api_version),
                             gpu.physical_device, kFirstAdoptedDevice, created_with);
  if (!adapter.info.unusable.empty()) {
    fail(ErrorKind::device, "vulkan: ", adapter.info.name,
         created_with != nullptr ? ", as the application created it," : "",
         " can't be used: ", adapter.info.unusable,
         created_with != nullptr ? "; VulkanRequirements enables what is needed" : "");
  }
  return adapter;
}

std::shared_ptr<Device> adopt_device(const VulkanGpu& gpu, VkDevice device,
                                     const VkDeviceCreateInfo& created_with,
                                     const VulkanQueue& queue) {
  require_handle(device != VK_NULL_HANDLE, "the device");
  require_handle(queue.handle != VK_NULL_HANDLE, "the queue");
  Adapter adapter = describe_for_adoption(gpu, &created_with);
  use_queue_family(adapter, created_with, queue.family);

  AdoptedDevices& all = adopted_devices();
  const std::scoped_lock lock(all.mutex);
  std::erase_if(all.by_index, [](const auto& entry) { return entry.second.expired(); });
  const int index = all.next_index++;
  adapter.info.id = cat("vulkan:", index);
  auto adopted = std::make_shared<Device>(index, std::move(adapter), device, queue);
  all.by_index.emplace(index, adopted);
  stop_at_exit();
  return adopted;
}

std::shared_ptr<Device> adopted_device(int index) {
  AdoptedDevices& all = adopted_devices();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.by_index.find(index);
  std::shared_ptr<Device> device = found != all.by_index.end() ? found->second.lock() : nullptr;
  if (device == nullptr) {
    fail(ErrorKind::device, "device 'vulkan:", index, "' is not there: ",
         index < all.next_index ? "its VulkanDevice was closed" : "no VulkanDevice has that name");
  }
  return device;
}

}  // namespace andon::runtime::vulkan
