// Lowers one group to one kernel, by filling its skeleton's hooks.
#pragma once

#include <vector>

#include "codegen/lowering/element_emitter.hpp"

namespace andon::codegen {

struct LoweredGroup {
  BuiltKernel built;
  std::vector<ir::NodeId> nodes;  ///< The nodes that the kernel computes.
};

/// Every later group must have been lowered already, with the buffers that it reads marked as used.
LoweredGroup lower_group(LowerContext& context, int group);
/// What `lower_group` does for a matvec, whose kernel serves several groups.
LoweredGroup lower_matvec(LowerContext& context, int group);

}  // namespace andon::codegen
