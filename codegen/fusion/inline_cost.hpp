// Fusion's cost model: what it costs to inline a value into the kernel that uses it.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"

namespace andon::codegen {

/// The cost of computing one element of a node from the nearest values that are in memory. A node
/// that is needed at two different indices counts twice.
struct InlineCost {
  int nodes = 0;
  int ops = 0;            ///< In the units of ScalarOpInfo::cost.
  int loads = 0;          ///< Loads under a broadcast are not counted, since they stay in cache.
  bool indirect = false;  ///< Whether a gather or a concat is among the nodes.
  int last_group = -1;    ///< The last group whose result is read, or -1.

  /// Whether recomputing the value costs no more than storing it and loading it again.
  bool is_cheap() const { return loads == 0 ? ops <= 16 : loads == 1 && ops <= 8; }
  /// A product loads each element of an operand many times, so the limit is lower there.
  bool is_cheap_in_product() const { return ops <= 4 && loads <= 2 && !indirect; }
};

/// No inlined value is computed from more nodes than this. Fusion measures a value once its running
/// estimate passes this limit, and gives it a kernel of its own if it has more than three quarters
/// as many.
inline constexpr int kMaxInlinedNodes = 160;

/// Stops counting soon after kMaxInlinedNodes nodes.
InlineCost inline_cost(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                       ir::NodeId root);

}  // namespace andon::codegen
