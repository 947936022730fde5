// Finds the nodes that may hold a mask's -Inf.
//
// Attention masks are written with -Inf, so an output may rightly hold a -Inf that came from an
// input, a weight or a constant. A -Inf that the graph computes, as in log(0), is a fault. This
// forward dataflow analysis tells the two apart, for guard placement and for the diagnosis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph/graph.hpp"

namespace andon::codegen {

class MaskPaths {
 public:
  /// `graph` must outlive this. Nodes that are added to it later are not covered.
  explicit MaskPaths(const ir::Graph& graph);

  /// Whether a node may hold a -Inf that came from an input, a weight or a constant.
  bool may_hold_mask(ir::NodeId id) const { return states_[id] == MinusInf::from_mask; }
  /// Whether a node may hold a -Inf, though no mask can reach it.
  bool may_hold_computed_inf(ir::NodeId id) const { return states_[id] == MinusInf::computed; }
  /// Whether a mask's -Inf may reach a node through its operand number `operand`.
  bool inherits(ir::NodeId id, std::size_t operand) const;

  struct LogSumExp {
    ir::NodeId sum;
    ir::NodeId exponent;
  };
  /// If a node is log(sum(exp(x))) of an x that may hold a mask, its parts. Such a node holds a
  /// mask's -Inf where a whole row of x does, though it inherits none from its own operand.
  std::optional<LogSumExp> log_sum_exp(ir::NodeId id) const;

 private:
  /// Where a -Inf in a node may come from. With `from_mask` it may also be computed.
  enum class MinusInf : std::uint8_t { never, computed, from_mask };
  MinusInf classify(ir::NodeId id) const;

  const ir::Graph& graph_;
  std::vector<MinusInf> states_;
};

}  // namespace andon::codegen
