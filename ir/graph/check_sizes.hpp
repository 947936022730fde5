// The checks of a graph that must wait until a call gives values to its named sizes.
#pragma once

#include <vector>

#include "ir/graph/graph.hpp"

namespace andon::ir {

/// `check_sizes` for a graph that is checked many times. It gives the same errors, but makes a
/// check that equal layers repeat only once, and allocates nothing.
class DistinctSizeChecks {
 public:
  /// The graph must outlive this, unchanged.
  explicit DistinctSizeChecks(const Graph& graph);
  void check(const SizeValues& sizes) const;

 private:
  const Graph& graph_;
  std::vector<const Requirement*> requirements_;
  std::vector<const Node*> nodes_;
};

}  // namespace andon::ir
