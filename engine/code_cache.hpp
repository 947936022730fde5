// The caches of compiled kernels. Code is looked for first among this executable's kernels, then
// among those of the process's other executables, and then on disk.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "codegen/sizing/build_module.hpp"

namespace andon::engine {

/// A source of code for one executable. It keeps all that it has given, and compiles in parallel
/// what no cache holds. Use it from one thread at a time.
codegen::CodeSource cached_code(Target target);

/// Returns the disk cache's entry for `key`. On a miss it calls `compile`, stores the result, and
/// counts it in Statistics::kernels_compiled.
std::string cached_kernel(std::string_view key, const std::function<std::string()>& compile);

}  // namespace andon::engine
