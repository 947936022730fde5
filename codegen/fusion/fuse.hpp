// Decides which nodes share a kernel.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"
#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// What the choice of layouts needs to know beyond the graph.
struct MemoryFacts {
  /// For each input, the axis along which it is contiguous, or -1 if it is row-major. It may be
  /// empty when all are.
  std::vector<int> input_axes{};
  bool packs_weights = true;  ///< The backend rearranges a product's weights once, as it needs.
};

/// Takes time linear in the size of the graph. It recurses only over the nodes of one kernel, whose
/// number is bounded, so a deep graph can't overflow the stack.
Fusion fuse(const ir::Graph& graph, const MemoryFacts& memory = {});

}  // namespace andon::codegen
