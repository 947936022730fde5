// Follows, through inlined nodes, the axis along which their reads are contiguous in memory. A
// kernel that stores its result in that order reads and writes along the same axis. This is how
// channels stay innermost from one convolution to the next, whatever lies between them.
#pragma once

#include <span>
#include <vector>

#include "codegen/fusion/fusion.hpp"

namespace andon::codegen {

class MemoryOrder {
 public:
  /// Keeps references to the first two. `input_axes` is as in MemoryFacts.
  MemoryOrder(const ir::Graph& graph, const std::vector<Assignment>& assignments,
              std::span<const int> input_axes);

  /// Must be called for each node after its operands, and before it is assigned to a group.
  void visit(ir::NodeId id);
  /// The axis along which the node's reads are contiguous, or -1.
  int contiguous_axis(ir::NodeId id) const { return axes_[id]; }
  /// Whether the node's reads are contiguous along its last axis, or along none.
  bool is_row_major(ir::NodeId id) const;
  /// Whether `id` would be gathered by a kernel that runs along the contiguous axis of `like`,
  /// which has the same rank and is not row-major.
  bool disagrees(ir::NodeId id, ir::NodeId like) const;
  /// An Assignment::stride_order for `id`, with the contiguous axis of `like` innermost and the
  /// others in their order.
  std::vector<double> stride_order(ir::NodeId id, ir::NodeId like) const;

 private:
  /// The axis along which a user of the node reads consecutive elements, or -1.
  int read_along(ir::NodeId id) const;
  int derive(const ir::Node& node) const;

  const ir::Graph& graph_;
  const std::vector<Assignment>& assignments_;
  std::vector<int> axes_;  // For each node, the contiguous axis of what it is computed from, or -1.
};

}  // namespace andon::codegen
