// From a scheduled kernel to object code, for any CPU target. The host needn't be that target.
#pragma once

#include <string>

#include "andon/target.hpp"
#include "codegen/cpu/schedule/choices.hpp"

namespace andon::codegen::cpu {

/// A relocatable ELF object with the functions of ir/module/cpu_abi.hpp. It refers to no outside
/// symbol.
std::string compile_kernel(const CpuTarget& target, const ir::Kernel& kernel,
                           const CodeChoices& code);

}  // namespace andon::codegen::cpu
