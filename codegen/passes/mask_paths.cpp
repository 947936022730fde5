#include "codegen/passes/mask_paths.hpp"

#include <algorithm>
#include <cmath>

#include "codegen/passes/patterns.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

/// The search behind a factor visits at most this many nodes. If it gives up, the only cost is a
/// guard that was not needed.
constexpr std::size_t kMaxFactorNodes = 32;

bool is_sum(const Node& node) {
  return node.kind == NodeKind::reduce && node.reduction == ir::Reduction::sum;
}

/// Whether an infinity in an operand always leaves an infinity, a NaN or 0 in the node.
bool is_spoilt_by_infinity(const Node& node) {
  using enum ScalarOp;
  return is_map_of(node, {add, sub, mul, div, neg, abs, sqrt, rsqrt, cast}) || is_sum(node) ||
         (ir::is_view(node.kind) && node.kind != NodeKind::slice);
}

/// Whether `factor` can scale a mask in `x`. A norm's factor can't, since it is computed from `x`
/// and the mask would spoil it.
bool can_scale(const ir::Graph& graph, NodeId factor, NodeId x) {
  std::vector<NodeId> reached{factor};
  for (std::size_t i = 0; i < reached.size() && i < kMaxFactorNodes; ++i) {
    if (reached[i] == x) return false;
    const Node& node = graph[reached[i]];
    if (!is_float(node.dtype) || !is_spoilt_by_infinity(node)) continue;
    reached.insert(reached.end(), node.operands.begin(), node.operands.end());
  }
  return true;
}

bool map_forwards_mask(const ir::Graph& graph, const Node& node, std::size_t operand) {
  using enum ScalarOp;
  if (node.op == where) return operand > 0;
  if (is_map_of(node, {sub, div}) && operand > 0) return false;
  if (is_map_of(node, {mul, div})) {
    return can_scale(graph, node.operands[1 - operand], node.operands[operand]);
  }
  return is_map_of(node, {add, sub, maximum, minimum, cast, floor, ceil, trunc, round});
}

/// Whether a mask's -Inf in that operand still counts as a mask's in the node's result.
bool forwards_mask(const ir::Graph& graph, const Node& node, std::size_t operand) {
  switch (node.kind) {
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::concat:
    case NodeKind::update_slice: return true;
    // `pad` may add a mask. The -Inf around a pool's windows only stands for no element.
    case NodeKind::window: return operand == 0 || node.shape[node.axes[0] + 1] == 1;
    case NodeKind::scatter: return operand != 1;
    case NodeKind::gather:
    case NodeKind::guard: return operand == 0;
    case NodeKind::reduce: return node.reduction != ir::Reduction::sum;
    case NodeKind::map: return map_forwards_mask(graph, node, operand);
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::argsort:
    case NodeKind::scan:
    case NodeKind::contract: return false;
  }
  unhandled_enumerator();
}

/// Whether each element of the node is a copy of an element of an operand.
bool only_selects(const Node& node) {
  return is_map_of(node, {ScalarOp::where, ScalarOp::minimum}) || ir::is_view(node.kind) ||
         node.kind == NodeKind::concat || node.kind == NodeKind::gather ||
         node.kind == NodeKind::window || (ir::changes_a_copy(node.kind) && !node.adds);
}

bool is_bounded_below(const Node& node) {
  using enum ScalarOp;
  return is_map_of(node, {exp, abs, sqrt, tanh, erf});
}

}  // namespace

MaskPaths::MaskPaths(const ir::Graph& graph) : graph_(graph) {
  states_.reserve(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) states_.push_back(classify(id));
}

bool MaskPaths::inherits(NodeId id, std::size_t operand) const {
  return may_hold_mask(id) && may_hold_mask(graph_[id].operands[operand]) &&
         forwards_mask(graph_, graph_[id], operand);
}

std::optional<MaskPaths::LogSumExp> MaskPaths::log_sum_exp(NodeId id) const {
  if (!is_map(graph_[id], ScalarOp::log)) return std::nullopt;
  NodeId sum = graph_[id].operands[0];
  if (graph_[sum].kind == NodeKind::reshape) sum = graph_[sum].operands[0];
  if (!is_sum(graph_[sum])) return std::nullopt;
  const Node& term = graph_[graph_[sum].operands[0]];
  if (!is_map(term, ScalarOp::exp) || !may_hold_mask(term.operands[0])) return std::nullopt;
  return LogSumExp{sum, term.operands[0]};
}

MaskPaths::MinusInf MaskPaths::classify(NodeId id) const {
  const Node& node = graph_[id];
  if (!is_float(node.dtype) || node.kind == NodeKind::iota) return MinusInf::never;
  if (node.kind == NodeKind::input || node.kind == NodeKind::weight) return MinusInf::from_mask;
  if (node.kind == NodeKind::constant) {
    const bool masks = any_element(node, [](double x) { return std::isinf(x) && x < 0; });
    return masks ? MinusInf::from_mask : MinusInf::never;
  }
  const auto never = [&](NodeId operand) { return states_[operand] == MinusInf::never; };
  const bool is_maximum = is_map(node, ScalarOp::maximum);
  if (is_bounded_below(node) || (is_maximum && std::ranges::any_of(node.operands, never)) ||
      (only_selects(node) && std::ranges::all_of(node.operands, never))) {
    return MinusInf::never;
  }
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    if (may_hold_mask(node.operands[i]) && forwards_mask(graph_, node, i)) {
      return MinusInf::from_mask;
    }
  }
  return log_sum_exp(id) ? MinusInf::from_mask : MinusInf::computed;
}

}  // namespace andon::codegen
