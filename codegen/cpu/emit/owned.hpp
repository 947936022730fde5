// RAII for the objects and strings that LLVM's C API hands out.
#pragma once

#include <llvm-c/Core.h>

#include <memory>
#include <string>

namespace andon::codegen::cpu {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// Copies one of LLVM's messages, which may be null, and releases it.
inline std::string take_message(char* message) {
  const Owned<char> owner(message, LLVMDisposeMessage);
  return message != nullptr ? message : "";
}

}  // namespace andon::codegen::cpu
