// Chooses the device that the options ask for, and the Target to compile for on it.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "runtime/backend.hpp"
#include "runtime/devices.hpp"

namespace andon::engine {

struct ChosenDevice {
  runtime::DeviceId id;
  Target target;
};

/// Finds `device`, and the Target to compile for. If `target` is empty, that is the device's own.
/// Otherwise `target` names a built-in target or a saved description, which selects the instruction
/// set or the matrix features to use, and the device must have those.
ChosenDevice choose_device(std::string_view device, std::string_view target);
/// The device for a Target of the caller's own, which it must be able to run.
ChosenDevice choose_device(std::string_view device, const Target& target);

/// A context on the Vulkan device of that number, or on the CPU for -1.
std::unique_ptr<runtime::Context> make_context(const Target& target, int device,
                                               std::vector<Tensor> weights);

/// Whether this machine's processor has every feature that code for `target` may use.
bool cpu_can_run(const CpuTarget& target);

}  // namespace andon::engine
