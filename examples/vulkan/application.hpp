// The Vulkan that any headless application has: an instance, a device with one queue, buffers,
// timeline semaphores and compute shaders. Andon shows only in `create_device`.
#pragma once

#include <vulkan/vulkan.h>

#include <andon/vulkan.hpp>
#include <atomic>
#include <cstdio>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

inline void check(VkResult result) {
  if (result < 0) throw std::runtime_error("a Vulkan call gave " + std::to_string(result));
}

struct Buffer {
  andon::VulkanBuffer description;
  VkDeviceAddress address = 0;
  void* mapped = nullptr;
};

struct Settings {
  /// Loads Khronos's validation layer, with its checks of synchronisation.
  bool validate = false;
  std::uint32_t api_version = VK_API_VERSION_1_3;
  /// Enables features in place of VulkanRequirements::add_to.
  std::function<void(VkDeviceCreateInfo&, andon::VulkanRequirements&)> enable{};
};

/// Destroys all that it has made when it goes.
class Application {
 public:
  explicit Application(const Settings& settings = {}) {
    create_instance(settings);
    choose_gpu();
    create_device(settings);
  }
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;

  ~Application() {
    vkDeviceWaitIdle(device);
    for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
  }

  static constexpr VkBufferUsageFlags kUsage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                               VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                               VK_BUFFER_USAGE_TRANSFER_SRC_BIT;

  Buffer make_buffer(VkDeviceSize size, bool on_host = false, VkBufferUsageFlags usage = kUsage) {
    Buffer made{{VK_NULL_HANDLE, size, usage}};
    VkBuffer& buffer = made.description.handle;
    const VkBufferCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size, .usage = usage};
    check(vkCreateBuffer(device, &info, nullptr, &buffer));
    VkMemoryRequirements needs{};
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                          .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                       memory_type(needs.memoryTypeBits, on_host)};
    VkDeviceMemory memory = create(vkAllocateMemory, request, vkFreeMemory);
    undo_.emplace_back([this, buffer] { vkDestroyBuffer(device, buffer, nullptr); });
    check(vkBindBufferMemory(device, buffer, memory, 0));
    if (on_host) check(vkMapMemory(device, memory, 0, size, 0, &made.mapped));
    if ((usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) != 0) {
      const VkBufferDeviceAddressInfo query{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                            .buffer = buffer};
      made.address = vkGetBufferDeviceAddress(device, &query);
    }
    return made;
  }

  VkSemaphore make_timeline() {
    const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                         .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
    return create(vkCreateSemaphore, info, vkDestroySemaphore);
  }

  VkPipeline make_shader(std::span<const std::uint32_t> spirv) {
    const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                        .codeSize = spirv.size_bytes(),
                                        .pCode = spirv.data()};
    const VkComputePipelineCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = create(vkCreateShaderModule, code, vkDestroyShaderModule),
                  .pName = "main"},
        .layout = layout_};
    VkPipeline pipeline = VK_NULL_HANDLE;
    check(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    undo_.emplace_back([this, pipeline] { vkDestroyPipeline(device, pipeline, nullptr); });
    return pipeline;
  }

  /// Commands that `write` records, and whose results the host may then read.
  VkCommandBuffer record(const std::function<void(VkCommandBuffer)>& write) const {
    const VkCommandBufferAllocateInfo request{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool_,
        .commandBufferCount = 1};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    check(vkAllocateCommandBuffers(device, &request, &commands));
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(vkBeginCommandBuffer(commands, &begin));
    write(commands);
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT,
                         0, 1, &barrier, 0, nullptr, 0, nullptr);
    check(vkEndCommandBuffer(commands));
    return commands;
  }

  /// One dispatch of a shader that takes `constants` as its push constants.
  template <typename Constants>
  VkCommandBuffer dispatch(VkPipeline shader, const Constants& constants, std::uint32_t groups) {
    return record([&](VkCommandBuffer commands) {
      vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, shader);
      vkCmdPushConstants(commands, layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants,
                         &constants);
      vkCmdDispatch(commands, groups, 1, 1);
    });
  }

  void submit(VkCommandBuffer commands, andon::TimelineValue after,
              andon::TimelineValue done) const {
    const VkTimelineSemaphoreSubmitInfo values{
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 1, &after.value, 1, &done.value};
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .pNext = &values,
                            .waitSemaphoreCount = 1,
                            .pWaitSemaphores = &after.semaphore,
                            .pWaitDstStageMask = &stage,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &commands,
                            .signalSemaphoreCount = 1,
                            .pSignalSemaphores = &done.semaphore};
    check(vkQueueSubmit(queue.handle, 1, &info, VK_NULL_HANDLE));
  }

  void wait(andon::TimelineValue until) const {
    const VkSemaphoreWaitInfo info{
        VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &until.semaphore, &until.value};
    check(vkWaitSemaphores(device, &info, UINT64_MAX));
  }

  /// The validation layer's warnings and errors, for all applications so far.
  static inline std::atomic<int> complaints{0};
  andon::VulkanGpu gpu{vkGetInstanceProcAddr};
  std::string gpu_name;
  VkDevice device = VK_NULL_HANDLE;
  VkDeviceCreateInfo device_info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
  andon::VulkanQueue queue;

 private:
  template <typename Info, typename Handle>
  Handle create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                const Info& info, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)) {
    Handle handle = VK_NULL_HANDLE;
    check(make(device, &info, nullptr, &handle));
    undo_.emplace_back([this, destroy, handle] { destroy(device, handle, nullptr); });
    return handle;
  }

  static VkBool32 complain(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                           VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                           const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*context*/) {
    ++complaints;
    std::fprintf(stderr, "%s\n", data->pMessage);
    return VK_FALSE;
  }

  void create_instance(const Settings& settings) {
    gpu.api_version = settings.api_version;
    const VkApplicationInfo about{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                  .apiVersion = gpu.api_version};
    VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                              .pApplicationInfo = &about};
    const char* const layer = "VK_LAYER_KHRONOS_validation";
    const char* const extensions[] = {"VK_EXT_debug_utils", "VK_EXT_validation_features"};
    const auto synchronisation = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    const VkValidationFeaturesEXT checks{VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, nullptr, 1,
                                         &synchronisation};
    if (settings.validate) info = {info.sType, &checks, 0, &about, 1, &layer, 2, extensions};
    check(vkCreateInstance(&info, nullptr, &gpu.instance));
    undo_.emplace_back([this] { vkDestroyInstance(gpu.instance, nullptr); });
    if (!settings.validate) return;

    const VkDebugUtilsMessengerCreateInfoEXT listener{
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = complain};
    const auto make = reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
        vkGetInstanceProcAddr(gpu.instance, "vkCreateDebugUtilsMessengerEXT"));
    const auto destroy = reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(
        vkGetInstanceProcAddr(gpu.instance, "vkDestroyDebugUtilsMessengerEXT"));
    VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
    check(make(gpu.instance, &listener, nullptr, &messenger));
    undo_.emplace_back([this, destroy, messenger] { destroy(gpu.instance, messenger, nullptr); });
  }

  /// The first device, and its first queue family that can compute.
  void choose_gpu() {
    std::uint32_t count = 1;
    check(vkEnumeratePhysicalDevices(gpu.instance, &count, &gpu.physical_device));
    if (count == 0) throw std::runtime_error("there is no Vulkan device");
    VkPhysicalDeviceProperties properties{};
    vkGetPhysicalDeviceProperties(gpu.physical_device, &properties);
    gpu_name = properties.deviceName;
    std::vector<VkQueueFamilyProperties> families(count = 16);
    vkGetPhysicalDeviceQueueFamilyProperties(gpu.physical_device, &count, families.data());
    while ((families.at(queue.family).queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++queue.family;
  }

  void create_device(const Settings& settings) {
    queue_info_.queueFamilyIndex = queue.family;
    device_info.pNext = &features_;
    device_info.queueCreateInfoCount = 1;
    device_info.pQueueCreateInfos = &queue_info_;
    requirements_.emplace(gpu);
    if (settings.enable) {
      settings.enable(device_info, *requirements_);
    } else {
      requirements_->add_to(device_info);
    }
    check(vkCreateDevice(gpu.physical_device, &device_info, nullptr, &device));
    undo_.emplace_back([this] { vkDestroyDevice(device, nullptr); });
    vkGetDeviceQueue(device, queue.family, 0, &queue.handle);

    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = queue.family};
    pool_ = create(vkCreateCommandPool, pool, vkDestroyCommandPool);
    const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, 128};
    const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &range};
    layout_ = create(vkCreatePipelineLayout, layout, vkDestroyPipelineLayout);
  }

  std::uint32_t memory_type(std::uint32_t allowed, bool on_host) const {
    const VkMemoryPropertyFlags wanted =
        on_host ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    VkPhysicalDeviceMemoryProperties memory{};
    vkGetPhysicalDeviceMemoryProperties(gpu.physical_device, &memory);
    for (std::uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
      const bool fits = (memory.memoryTypes[i].propertyFlags & wanted) == wanted;
      if (fits && (allowed >> i & 1) != 0) return i;
    }
    throw std::runtime_error("no memory type fits the buffer");
  }

  float priority_ = 1;
  VkDeviceQueueCreateInfo queue_info_{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority_};
  /// What the application's own shaders and submissions need.
  VkPhysicalDeviceVulkan12Features features_{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .timelineSemaphore = VK_TRUE,
      .bufferDeviceAddress = VK_TRUE};
  std::optional<andon::VulkanRequirements> requirements_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  std::vector<std::function<void()>> undo_;
};

}  // namespace example
