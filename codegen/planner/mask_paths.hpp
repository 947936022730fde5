// Masks are written with -Inf, so an output may hold one that came from outside the graph. This
// finds the paths along which it can arrive. Placement and diagnosis both rest on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace andon::planner {

class MaskPaths {
 public:
  /// `graph` must outlive this. Nodes that are added to it later are not covered.
  explicit MaskPaths(const ir::Graph& graph);

  /// Whether a node may hold a -Inf from an input, a weight or a constant.
  bool carries(ir::NodeId id) const { return states_[id] == State::carries; }
  /// Whether a node may hold a -Inf, which can't be a mask's.
  bool only_makes(ir::NodeId id) const { return states_[id] == State::only_makes; }
  /// Whether a mask's -Inf may reach a node through that operand of it.
  bool inherits(ir::NodeId id, std::size_t operand) const;

 private:
  enum class State : std::uint8_t { never, only_makes, carries };
  State classify(ir::NodeId id) const;

  const ir::Graph& graph_;
  std::vector<State> states_;
};

/// The first node behind any views.
ir::NodeId behind_views(const ir::Graph& graph, ir::NodeId id);
/// The value of a float constant of one element, or of a view of one.
std::optional<double> uniform_value(const ir::Graph& graph, ir::NodeId id);
/// Whether `test` holds for any element of a float constant.
bool any_element(const ir::Node& constant, bool (*test)(double));

}  // namespace andon::planner
