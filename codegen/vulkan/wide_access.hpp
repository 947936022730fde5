// GLSL functions that move a run of consecutive elements in as few pieces as alignment allows.
#pragma once

#include <string>

#include "codegen/planner/gpu_access.hpp"
#include "codegen/vulkan/glsl_text.hpp"

namespace andon::codegen {

struct WideAccess {
  DType dtype = f32;
  int lanes = 1;
  planner::RunAlignment alignment;
  bool writes = false;
};

/// Adds `void name(uint64_t address, [out] T run[lanes])` to `library`, and gives its name.
std::string define_wide_access(Library& library, const WideAccess& access);

}  // namespace andon::codegen
