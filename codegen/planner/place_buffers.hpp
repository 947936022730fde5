#pragma once

#include "codegen/planner/planner.hpp"

namespace andon::planner {

/// Sets the offsets of the scratch buffers and the workspaces, and the arena's size. With `reuse`,
/// those whose lifetimes don't meet may share memory.
void place_buffers(SizedPlan& sized, bool reuse);

}  // namespace andon::planner
