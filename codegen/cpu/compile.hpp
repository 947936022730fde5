// From a scheduled kernel to object code, for any CPU target.
#pragma once

#include <string>

#include "codegen/planner/schedule.hpp"

namespace andon::codegen::cpu {

/// All that decides the code that `compile_kernel` gives.
std::string code_key(const CpuTarget& target, const ir::Kernel& kernel,
                     const planner::Schedule& schedule);

/// A relocatable ELF object with the functions of entry.hpp. It refers to no outside symbol.
std::string compile_kernel(const CpuTarget& target, const ir::Kernel& kernel,
                           const planner::Schedule& schedule);

}  // namespace andon::codegen::cpu
