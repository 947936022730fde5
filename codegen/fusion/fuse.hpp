// Decides which nodes share a kernel.
#pragma once

#include "codegen/fusion/fusion.hpp"
#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Takes time linear in the size of the graph. It recurses only over the nodes of one kernel, whose
/// number is bounded, so a deep graph can't overflow the stack.
Fusion fuse(const ir::Graph& graph);

}  // namespace andon::codegen
