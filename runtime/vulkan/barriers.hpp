#pragma once

#include <vector>

#include "codegen/planner/planner.hpp"

namespace andon::runtime::vulkan {

/// For each step of a GPU plan, whether a barrier must come before it: whether it reads memory that
/// a step since the last barrier writes, or writes memory that one uses. In the arena, buffers and
/// workspaces that are unrelated in the graph may be the same memory.
std::vector<bool> place_barriers(const planner::SizedPlan& sized);

}  // namespace andon::runtime::vulkan
