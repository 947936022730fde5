// How a Target is derived from what a processor reports. `cpu_device` applies it to this machine.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "andon/target.hpp"

namespace andon::runtime {

/// All of a CpuTarget but its caches, from LLVM's names. Each feature starts with + or -. If the
/// processor has AMX, `may_use_amx` is asked whether the process may use it.
CpuTarget describe_processor(std::string arch, std::string model, std::vector<std::string> features,
                             const std::function<bool()>& may_use_amx);

}  // namespace andon::runtime
