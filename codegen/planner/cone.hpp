// What it costs to compute a floating value inside the kernel that uses it.
#pragma once

#include <vector>

#include "codegen/planner/fuse.hpp"

namespace andon::planner {

/// A node and what it is computed from, back to values in memory. One that is needed at two
/// positions counts twice.
struct Cone {
  int nodes = 0;
  int ops = 0;           ///< In the units of ScalarOpInfo::cost.
  int loads = 0;         ///< Those that no broadcast repeats.
  bool indexed = false;  ///< It holds a gather or a concat.
  int after = -1;        ///< The last group that it reads.

  /// Computing it again costs about what storing and loading it would.
  bool is_cheap() const { return loads == 0 ? ops <= 16 : loads == 1 && ops <= 8; }
  /// A product reads each operand many times, between its multiplications.
  bool suits_a_product() const { return ops <= 4 && loads <= 2 && !indexed; }
};

/// A floating value past this size gets a kernel of its own.
inline constexpr int kMaxCone = 160;

/// Stops counting soon after kMaxCone nodes.
Cone measure_cone(const ir::Graph& graph, const std::vector<Home>& homes, ir::NodeId root);

}  // namespace andon::planner
