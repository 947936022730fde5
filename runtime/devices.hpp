// Resolves a device's name, such as "cpu", "vulkan:0" or "auto", to a device.
#pragma once

#include <string>
#include <string_view>

#include "andon/target.hpp"

namespace andon::runtime {

/// The Vulkan devices that applications give Andon are numbered from here, far past the loader's.
inline constexpr int kFirstAdoptedDevice = 1000;

struct DeviceId {
  Backend backend = Backend::cpu;
  int index = -1;  ///< Among the Vulkan devices; -1 for those that work in the host's memory.
  std::string name() const;
};

/// `preferred` is the backend of a requested target, which decides what "auto" means.
DeviceId find_device(std::string_view name, const Backend* preferred = nullptr);

/// "auto" takes the first device of the highest merit: a discrete GPU, an integrated one, the CPU.
int merit_of(const DeviceInfo& device);

}  // namespace andon::runtime
