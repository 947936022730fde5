// Finds where a graph loses NaNs, and where it tests for them.
//
// A comparison may read a NaN unreported if the graph tests that same element for NaN, since the
// graph then deals with it. This analysis proves that for whole values. Where it can't, the value
// gets a guard, and the diagnosis decides for each element.
#pragma once

#include <span>
#include <vector>

#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// The operands whose NaNs leave no trace in the result of `node`.
std::vector<ir::NodeId> nans_lost_by(const ir::Graph& graph, const ir::Node& node);

/// The operands whose NaNs `node` copies: each of its elements is NaN exactly when one particular
/// element of one of these is. Empty for any other node.
std::span<const ir::NodeId> nan_sources(const ir::Graph& graph, const ir::Node& node);

class NanTests {
 public:
  /// `node` looks for the NaNs of `subject`, as `isnan(x)`, `x != x` and `abs(x) < inf` do.
  struct Test {
    ir::NodeId node;
    ir::NodeId subject;
  };

  /// `graph` must outlive this.
  explicit NanTests(const ir::Graph& graph);

  std::span<const Test> tests() const { return tests_; }
  /// False if slices or gathers may drop some of a node's elements on every way to the outputs.
  bool is_used_in_full(ir::NodeId id) const { return used_in_full_[id]; }
  /// Whether every NaN that `reader` may find in its operand `value` is surely tested.
  bool covers(ir::NodeId value, ir::NodeId reader) const;

 private:
  void find_tests();
  void find_uses();
  void find_covered();
  /// The earliest node that is NaN at the same positions as `id`, going back through maps only.
  ir::NodeId behind_maps(ir::NodeId id) const;

  const ir::Graph& graph_;
  std::vector<Test> tests_;
  std::vector<bool> used_in_full_;
  /// For each node, the last map that all of its uses lead to through maps alone, or else itself.
  /// Nodes that share it are used at the same positions.
  std::vector<ir::NodeId> last_map_;
  /// The nodes that can hold no NaN, or only ones that are tested.
  std::vector<bool> covered_;
};

}  // namespace andon::codegen
