// Object code made runnable, through LLVM ORC.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "codegen/cpu/entry.hpp"

namespace andon::runtime {

/// One kernel in executable memory, which is freed with its last owner.
struct Code {
  std::vector<codegen::cpu::Entry> entries;
};

/// The code that is loaded under `key`, or null.
std::shared_ptr<const Code> find_code(const std::string& key);
/// Links `object`. Its entries are the functions that `symbols` name.
std::shared_ptr<const Code> load_code(const std::string& key, const std::string& object,
                                      const std::vector<std::string>& symbols);

}  // namespace andon::runtime
