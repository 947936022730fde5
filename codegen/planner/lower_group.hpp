// One group to one kernel.
#pragma once

#include <vector>

#include "codegen/planner/evaluator.hpp"

namespace andon::planner {

struct LoweredGroup {
  BuiltKernel built;
  std::vector<ir::NodeId> nodes;  ///< What it computes.
};

/// Every later group must have been lowered, and have marked the buffers that it reads.
LoweredGroup lower_group(LowerContext& context, int group);

}  // namespace andon::planner
