// What LLVM knows of processors and their features.
#pragma once

#include <string>
#include <vector>

#include "andon/target.hpp"

namespace andon::codegen::cpu {

/// An input error for a target that LLVM would warn about, or can't generate these kernels for.
/// LLVM itself would end the process. The backend for `triple` must be registered.
void check_processor(const CpuTarget& target, const std::string& triple);

/// The features that code for `target` may use: its model's, as changed by its own list.
std::vector<std::string> features_of(const CpuTarget& target);

}  // namespace andon::codegen::cpu
