// Generates vector loads and stores: GLSL functions that move a run of consecutive elements in as
// few accesses as its alignment allows.
#pragma once

#include <string>

#include "codegen/vulkan/emit/glsl_text.hpp"
#include "codegen/vulkan/schedule/access.hpp"

namespace andon::codegen::vulkan {

struct WideAccess {
  DType dtype = f32;
  int lanes = 1;
  RunAlignment alignment;
  bool writes = false;
};

/// Adds `void name(uint64_t address, [out] T run[lanes])` to `library`, and gives its name.
std::string define_wide_access(Library& library, const WideAccess& access);
/// Likewise `void name(uint words[], out T run[lanes])`, which gives the elements in those bytes.
std::string define_unpacker(Library& library, DType dtype, int lanes);

}  // namespace andon::codegen::vulkan
