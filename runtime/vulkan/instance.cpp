#include "runtime/vulkan/instance.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "runtime/backend.hpp"
#include "runtime/vulkan/probes.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::runtime::vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";
constexpr std::uint32_t kApiVersion = VK_API_VERSION_1_3;

std::atomic<std::int64_t> message_count{0};

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Gives the reason when the loader can't be used.
std::string load_loader() {
  std::string path = environment("ANDON_VULKAN_LOADER");
  if (path.empty()) path = "libvulkan.so.1";
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return cat("no Vulkan loader was found (", dlerror(), ")");
  void* entry = dlsym(library, "vkGetInstanceProcAddr");
  if (entry == nullptr) return cat("no Vulkan loader was found (", path, " is not one)");
  volkInitializeCustom(reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry));
  if (volkGetInstanceVersion() < VK_API_VERSION_1_2) return "the Vulkan loader is older than 1.2";
  return {};
}

bool wants_validation() {
  const std::string setting = environment("ANDON_VULKAN_VALIDATION");
  if (setting.empty() || setting == "0") return false;
  const auto layers = enumerate<VkLayerProperties>(vkEnumerateInstanceLayerProperties);
  const bool present = std::ranges::any_of(layers, [](const VkLayerProperties& layer) {
    return std::string_view(layer.layerName) == kValidationLayer;
  });
  if (!present) {
    log(LogLevel::warn,
        cat("ANDON_VULKAN_VALIDATION is set, but ", kValidationLayer, " is not installed"));
  }
  return present;
}

VKAPI_ATTR VkBool32 VKAPI_CALL on_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                          VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                          const VkDebugUtilsMessengerCallbackDataEXT* data,
                                          void* /*context*/) noexcept {
  ++message_count;
  try {
    log(LogLevel::error, cat("Vulkan validation: ", data->pMessage));
  } catch (...) {  // NOLINT(bugprone-empty-catch): nothing may unwind through the driver.
  }
  return VK_FALSE;
}

void listen_to_validation(VkInstance handle) {
  const VkDebugUtilsMessengerCreateInfoEXT info{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = on_message};
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;  // It lives as long as the instance.
  check(vkCreateDebugUtilsMessengerEXT(handle, &info, nullptr, &messenger),
        "vkCreateDebugUtilsMessengerEXT");
}

VkResult create_instance(Instance& made) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Andon",
                                      .apiVersion = kApiVersion};
  const char* const extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  const std::uint32_t extras = made.validating ? 1 : 0;
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application,
                                  .enabledLayerCount = extras,
                                  .ppEnabledLayerNames = &kValidationLayer,
                                  .enabledExtensionCount = extras,
                                  .ppEnabledExtensionNames = &extension};
  return vkCreateInstance(&info, nullptr, &made.handle);
}

Instance load() {
  Instance made;
  made.why_none = load_loader();
  if (!made.why_none.empty()) return made;
  made.validating = wants_validation();
  if (const VkResult result = create_instance(made); result != VK_SUCCESS) {
    made.why_none =
        result == VK_ERROR_INCOMPATIBLE_DRIVER
            ? "no Vulkan driver was found"
            : cat("the Vulkan driver failed to start (VkResult ", static_cast<int>(result), ")");
    return made;
  }
  volkLoadInstanceOnly(made.handle);
  if (made.validating) listen_to_validation(made.handle);
  const auto devices = enumerate<VkPhysicalDevice>([&](std::uint32_t* count, auto items) {
    if (vkEnumeratePhysicalDevices(made.handle, count, items) < VK_SUCCESS) *count = 0;
  });
  const InstanceApi api(vkGetInstanceProcAddr, made.handle, kApiVersion);
  for (VkPhysicalDevice device : devices) {
    made.adapters.push_back(describe(api, device, static_cast<int>(made.adapters.size())));
  }
  if (devices.empty()) made.why_none = "no Vulkan driver found a device";
  return made;
}

}  // namespace

const Instance& instance() {
  claim_driver();
  require_driver();
  // A static's initialiser would hold a ForkGate, under which a driver that registers fork handlers
  // could deadlock. No child reaches this lock, since `require_driver` refuses it.
  static constinit std::mutex loading;
  static constinit const Instance* loaded = nullptr;
  const std::scoped_lock lock(loading);
  if (loaded == nullptr) loaded = new Instance(load());
  return *loaded;
}

std::int64_t validation_messages() { return message_count; }
bool validation_active() { return instance().validating; }

}  // namespace andon::runtime::vulkan

namespace andon::runtime {

std::vector<DeviceInfo> vulkan_devices(std::string* why_none) {
  std::vector<DeviceInfo> devices;
  std::string reason = "Vulkan was loaded before a fork, and a child can't use it";
  if (!vulkan::inherited_over_fork()) {
    const vulkan::Instance& loaded = vulkan::instance();
    for (const vulkan::Adapter& adapter : loaded.adapters) devices.push_back(adapter.info);
    reason = loaded.why_none;
  }
  if (why_none != nullptr) *why_none = reason;
  return devices;
}

}  // namespace andon::runtime
