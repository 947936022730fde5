// Decides which nodes share a kernel.
#pragma once

#include <span>

#include "codegen/fusion/fusion.hpp"
#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Takes time linear in the size of the graph. It recurses only over the nodes of one kernel, whose
/// number is bounded, so a deep graph can't overflow the stack.
/// `input_axes` has, for each input, the axis along which it is contiguous, or -1 if it is
/// row-major. It may be empty when all are.
Fusion fuse(const ir::Graph& graph, std::span<const int> input_axes = {});

}  // namespace andon::codegen
