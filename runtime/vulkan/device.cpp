#include "runtime/vulkan/device.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <map>

#include "runtime/vulkan/adoption/adopt.hpp"
#include "runtime/vulkan/allocator.hpp"
#include "runtime/vulkan/instance.hpp"
#include "runtime/vulkan/pipelines.hpp"
#include "runtime/vulkan/stager.hpp"
#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

/// Sleeping on a fence adds about 40 us, which matters only to work shorter than this.
constexpr std::chrono::milliseconds kPollingTime{3};

const Adapter& usable_adapter(int index) {
  const Instance& loaded = instance();
  if (loaded.adapters.empty()) fail(ErrorKind::device, "vulkan: ", loaded.why_none);
  if (index < 0 || std::cmp_greater_equal(index, loaded.adapters.size())) {
    fail(ErrorKind::device, "there is no device vulkan:", index, "; the last is ",
         loaded.adapters.back().info.id);
  }
  const Adapter& adapter = loaded.adapters[static_cast<std::size_t>(index)];
  if (!adapter.info.unusable.empty()) {
    fail(ErrorKind::device, adapter.info.id, " (", adapter.info.name,
         ") can't be used: ", adapter.info.unusable);
  }
  return adapter;
}

/// The allocator keeps one empty block, and gives anything over half a block to the driver, which
/// is slow. Large blocks therefore let a call's outputs reuse the memory of the last call's.
VkDeviceSize block_bytes(const Adapter& adapter) {
  VkPhysicalDeviceMemoryProperties memory{};
  adapter.api.vkGetPhysicalDeviceMemoryProperties(adapter.handle, &memory);
  VkDeviceSize largest = 0;
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) largest = std::max(largest, heap.size);
  }
  // An application's device has other uses for its memory.
  return std::clamp<VkDeviceSize>(largest / 32, 64 << 20, adapter.adopted ? 256 << 20 : 1 << 30);
}

}  // namespace

Device::Connection::~Connection() {
  if (!driver_callable()) return;
  if (allocator != nullptr) vmaDestroyAllocator(allocator);
  if (owned) driver.vkDestroyDevice(driver.device, nullptr);
}

Device::Device(int index) : index_(index), adapter_(usable_adapter(index)) {
  // An application's queue may still hold work on a buffer, which only a copy on that queue waits
  // for, so only Andon's own devices do this. A software device stands in for a discrete GPU in
  // tests, and stages as one does.
  const GpuTarget& gpu = adapter_.info.target.gpu;
  maps_memory_ = gpu.shares_host_memory && !gpu.software;
  connect();
  driver().vkGetDeviceQueue(handle(), adapter_.queue_family, 0, &queue_);
  create_shared_objects();
}

Device::Device(int index, Adapter adapter, VkDevice device, const VulkanQueue& queue)
    : index_(index), adapter_(std::move(adapter)), queue_(queue.handle) {
  connection_.driver = Driver(adapter_.api.vkGetDeviceProcAddr, device);
  if (queue.mutex != nullptr) queue_mutex_ = queue.mutex;
  create_shared_objects();
}

void Device::create_shared_objects() {
  create_allocator();
  const VkCommandPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                     .queueFamilyIndex = adapter_.queue_family};
  VkCommandPool pool = VK_NULL_HANDLE;
  check(driver().vkCreateCommandPool(handle(), &info, nullptr, &pool), "vkCreateCommandPool");
  command_pool_ = {driver(), pool};
  pipelines_ = std::make_unique<PipelineLibrary>(*this);
  stager_ = std::make_unique<Stager>(*this);
}

Device::~Device() = default;

void Device::connect() {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter_.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  Features features = adapter_.features;
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = adapter_.link(features),
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<std::uint32_t>(adapter_.extensions.size()),
      .ppEnabledExtensionNames = adapter_.extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(adapter_.api.vkCreateDevice(adapter_.handle, &info, nullptr, &device), "vkCreateDevice");
  connection_.driver = Driver(adapter_.api.vkGetDeviceProcAddr, device);
  connection_.owned = true;
}

void Device::create_allocator() {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = adapter_.api.vkGetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = adapter_.api.vkGetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                                    .physicalDevice = adapter_.handle,
                                    .device = handle(),
                                    .preferredLargeHeapBlockSize = block_bytes(adapter_),
                                    .pVulkanFunctions = &functions,
                                    .instance = adapter_.api.instance,
                                    .vulkanApiVersion = VK_API_VERSION_1_2};
  check(vmaCreateAllocator(&info, &connection_.allocator), "vmaCreateAllocator");
}

void Device::require_usable() const {
  require_driver();
  if (lost_) {
    fail(ErrorKind::device, adapter_.info.id,
         " was lost, and with it the tensors and executables that were on it");
  }
}

void Device::note(VkResult result, std::string_view call) {
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  check(result, call);
}

Target Device::target(Target (*decide)(Device&)) {
  const std::scoped_lock lock(target_mutex_);
  if (!target_) target_ = decide(*this);
  return *target_;
}

OwnedFence Device::make_fence() const {
  const VkFenceCreateInfo info{.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  VkFence fence = VK_NULL_HANDLE;
  check(driver().vkCreateFence(handle(), &info, nullptr, &fence), "vkCreateFence");
  return {driver(), fence};
}

void Device::Timelines::assign(std::span<const TimelineValue> given) {
  semaphores.resize(given.size());
  values.resize(given.size());
  std::ranges::transform(given, semaphores.begin(), &TimelineValue::semaphore);
  std::ranges::transform(given, values.begin(), &TimelineValue::value);
}

void Device::submit(std::span<const VkCommandBuffer> commands, VkFence fence,
                    const Semaphores& semaphores) {
  VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                    .commandBufferCount = static_cast<std::uint32_t>(commands.size()),
                    .pCommandBuffers = commands.data()};
  VkTimelineSemaphoreSubmitInfo timelines{VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO};
  if (fence != VK_NULL_HANDLE) note(driver().vkResetFences(handle(), 1, &fence), "vkResetFences");
  const std::scoped_lock lock(*queue_mutex_);
  if (!semaphores.wait.empty() || !semaphores.signal.empty()) {
    waits_.assign(semaphores.wait);
    signals_.assign(semaphores.signal);
    wait_stages_.resize(semaphores.wait.size(), VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
    info.pNext = &timelines;
    info.waitSemaphoreCount = static_cast<std::uint32_t>(semaphores.wait.size());
    info.pWaitSemaphores = waits_.semaphores.data();
    info.pWaitDstStageMask = wait_stages_.data();
    info.signalSemaphoreCount = static_cast<std::uint32_t>(semaphores.signal.size());
    info.pSignalSemaphores = signals_.semaphores.data();
    timelines.waitSemaphoreValueCount = info.waitSemaphoreCount;
    timelines.pWaitSemaphoreValues = waits_.values.data();
    timelines.signalSemaphoreValueCount = info.signalSemaphoreCount;
    timelines.pSignalSemaphoreValues = signals_.values.data();
  }
  note(should_fail(Fault::lost_at_submit) ? VK_ERROR_DEVICE_LOST
                                          : driver().vkQueueSubmit(queue_, 1, &info, fence),
       "vkQueueSubmit");
  ++counts_.submits;
}

bool Device::is_over(VkFence fence) const {
  return driver().vkGetFenceStatus(handle(), fence) != VK_NOT_READY;
}

void Device::wait(VkFence fence) {
  VkResult result = VK_NOT_READY;
  // Poll only on real hardware: a software device needs the CPU core that polling would occupy.
  if (adapter_.info.hardware_gpu) {
    const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
    do {
      result = driver().vkGetFenceStatus(handle(), fence);
    } while (result == VK_NOT_READY && std::chrono::steady_clock::now() < deadline);
  }
  while (result == VK_NOT_READY || result == VK_TIMEOUT) {
    result = driver().vkWaitForFences(handle(), 1, &fence, VK_TRUE,
                                      std::numeric_limits<std::uint64_t>::max());
  }
  if (should_fail(Fault::lost_at_wait)) result = VK_ERROR_DEVICE_LOST;
  // After any failure the work may still be running, so nothing that it touches can be used again.
  if (result != VK_SUCCESS) lost_ = true;
  check(result, "vkWaitForFences");
}

void Device::inject(Fault fault, int skip) {
  chances_to_skip_ = skip;
  fault_ = fault;
}

bool Device::should_fail(Fault fault) {
  if (fault_ != fault || chances_to_skip_-- > 0) return false;
  return fault_.compare_exchange_strong(fault, Fault::none);
}

std::shared_ptr<Device> open_device(int index) {
  if (index >= kFirstAdoptedDevice) return adopted_device(index);
  claim_driver();
  require_driver();
  struct Registry {
    std::mutex mutex;
    std::map<int, std::shared_ptr<Device>> devices;
  };
  // Never destroyed: at exit the driver may be gone first.
  static auto* const registry = new Registry;
  const std::scoped_lock lock(registry->mutex);
  std::shared_ptr<Device>& device = registry->devices[index];
  if (device == nullptr || device->lost()) {
    device = std::make_shared<Device>(index);
    stop_at_exit();
  }
  return device;
}

void inject_fault(int device, Fault fault, int skip) { open_device(device)->inject(fault, skip); }

void set_maps_memory(int device, bool maps) { open_device(device)->set_maps_memory(maps); }

Activity activity(int device) {
  const Device::Counts& counts = open_device(device)->counts();
  return {counts.allocations, counts.live_bytes, counts.uploaded_bytes,
          counts.recordings,  counts.submits,    counts.pipelines};
}

}  // namespace andon::runtime::vulkan
