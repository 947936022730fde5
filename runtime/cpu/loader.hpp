// Object code made runnable, through LLVM ORC.
#pragma once

#include <memory>
#include <vector>

#include "ir/module/code.hpp"
#include "ir/module/cpu_abi.hpp"

namespace andon::runtime {

/// One kernel in executable memory, which is freed with its last owner.
struct LoadedCode {
  std::vector<ir::cpu_abi::Entry> phases;
  ir::cpu_abi::Entry pack = nullptr;
};

/// Links a kernel's object, unless code with its key is loaded already.
std::shared_ptr<const LoadedCode> load_code(const ir::Code& code);

}  // namespace andon::runtime
