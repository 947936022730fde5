// Turning the names of devices into devices.
#pragma once

#include <string>
#include <string_view>

#include "andon/target.hpp"

namespace andon::runtime {

struct DeviceId {
  Backend backend = Backend::cpu;
  int index = -1;  ///< Among the Vulkan devices; -1 for those that work in the host's memory.
  std::string name() const;
};

/// `preferred` is the backend of a requested target, which decides what "auto" means.
DeviceId find_device(std::string_view name, const Backend* preferred = nullptr);

struct ChosenDevice {
  DeviceId id;
  Target target;
};

/// The device, and its Target narrowed to the path called `target` if that isn't empty.
ChosenDevice choose_device(std::string_view device, std::string_view target);
/// The device for a Target of the caller's own, which it must be able to run.
ChosenDevice choose_device(std::string_view device, const Target& target);

}  // namespace andon::runtime
