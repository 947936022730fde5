#include "runtime/devices.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/backend.hpp"
#include "runtime/vulkan/adoption/adopt.hpp"
#include "support/strings.hpp"

namespace andon::runtime {
namespace {

constexpr int kCpuMerit = 3;

/// The first of the best usable devices, or -1. Unless `any`, it must be better than the CPU.
int best_of(const std::vector<DeviceInfo>& devices, bool any) {
  int best = -1;
  for (int i = 0; i < std::ssize(devices); ++i) {
    if (!devices[i].unusable.empty()) continue;
    if (!any && merit_of(devices[i]) < kCpuMerit) continue;
    if (best < 0 || merit_of(devices[i]) > merit_of(devices[best])) best = i;
  }
  return best;
}

DeviceId find_vulkan(std::string_view name, int index) {
  if (index >= kFirstAdoptedDevice)
    return {Backend::vulkan, vulkan::adopted_device(index)->index()};
  std::string why_none;
  const auto devices = vulkan_devices(&why_none);
  if (devices.empty()) fail(ErrorKind::device, "device '", name, "' is not there: ", why_none);
  if (index < 0) index = std::max(best_of(devices, true), 0);
  if (index >= std::ssize(devices)) {
    fail(ErrorKind::device, "device '", name,
         "' is not there: the last is vulkan:", devices.size() - 1);
  }
  const DeviceInfo& device = devices[index];
  if (!device.unusable.empty()) {
    fail(ErrorKind::device, device.id, " (", device.name, ") can't be used: ", device.unusable);
  }
  return {Backend::vulkan, index};
}

}  // namespace

int merit_of(const DeviceInfo& device) {
  const GpuTarget& gpu = device.target.gpu;
  if (!device.unusable.empty() || device.target.backend == Backend::reference) return 0;
  if (device.target.backend == Backend::cpu) return kCpuMerit;
  if (!device.hardware_gpu) return kCpuMerit - 2;
  if (!gpu.storage_8bit || !gpu.storage_16bit) return kCpuMerit - 1;  // It can't run every graph.
  return gpu.shares_host_memory ? kCpuMerit + 1 : kCpuMerit + 2;
}

std::string DeviceId::name() const {
  if (backend == Backend::vulkan) return cat("vulkan:", index);
  return backend == Backend::cpu ? "cpu" : "reference";
}

DeviceId find_device(std::string_view name, const Backend* preferred) {
  if (name == "cpu") return {};
  if (name == "reference") return {Backend::reference};
  if (name == "vulkan") return find_vulkan(name, -1);
  if (name == "auto") {
    if (preferred != nullptr) {
      return *preferred == Backend::vulkan ? find_vulkan("vulkan", -1) : DeviceId{*preferred};
    }
    const int index = best_of(vulkan_devices(), false);
    return index < 0 ? DeviceId{} : DeviceId{Backend::vulkan, index};
  }
  if (constexpr std::string_view kPrefix = "vulkan:"; name.starts_with(kPrefix)) {
    int index = -1;
    const auto [end, error] = std::from_chars(name.begin() + kPrefix.size(), name.end(), index);
    if (error == std::errc() && end == name.end() && index >= 0) return find_vulkan(name, index);
  }
  constexpr std::array<std::string_view, 4> kNames{"auto", "cpu", "vulkan", "reference"};
  fail(ErrorKind::input, "unknown device '", name,
       "': the choices are auto, cpu, vulkan, vulkan:N and reference", suggestion(name, kNames));
}

}  // namespace andon::runtime
