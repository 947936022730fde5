// Questions about a CPU target that LLVM's tables of processors and features answer.
#pragma once

#include <string>
#include <vector>

#include "andon/target.hpp"

namespace andon::codegen::cpu {

/// Throws an input error for a target that LLVM would warn about or can't compile these kernels
/// for; left to itself, LLVM would end the process. The backend for `triple` must be registered.
void check_processor(const CpuTarget& target, const std::string& triple);

/// The sorted names of the features that code for `target` may use: those of its model, with its
/// own list of additions and removals applied.
std::vector<std::string> features_of(const CpuTarget& target);

/// Whether code for `target` holds AMX's instructions. A Target may also set `amx` without those
/// features, as a test does. The same schedules then run with plain loops in their place.
bool has_amx_instructions(const CpuTarget& target);

}  // namespace andon::codegen::cpu
