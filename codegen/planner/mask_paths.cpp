#include "codegen/planner/mask_paths.hpp"

#include <algorithm>
#include <cmath>

namespace andon::planner {
namespace {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

bool is_scalar(const ir::Graph& graph, NodeId id) {
  return std::ranges::all_of(graph[behind_views(graph, id)].shape,
                             [](const Size& size) { return size == 1; });
}

/// Whether a node hands a -Inf in that operand on as a mask.
bool passes(const ir::Graph& graph, const Node& node, std::size_t operand) {
  if (ir::is_view(node.kind) || node.kind == NodeKind::concat) return true;
  if (node.kind == NodeKind::gather || node.kind == NodeKind::guard) return operand == 0;
  if (node.kind == NodeKind::reduce) return node.reduction != ir::Reduction::sum;
  if (node.kind != NodeKind::map) return false;
  switch (node.op) {
    case ScalarOp::add:
    case ScalarOp::maximum:
    case ScalarOp::minimum:
    case ScalarOp::cast: return true;
    case ScalarOp::where: return operand > 0;
    case ScalarOp::sub: return operand == 0;
    case ScalarOp::div: return operand == 0 && is_scalar(graph, node.operands[1]);
    // `ones * -inf` is a way to write a mask too.
    case ScalarOp::mul:
      return is_scalar(graph, node.operands[1 - operand]) ||
             uniform_value(graph, node.operands[operand]).has_value();
    default: return false;
  }
}

bool only_selects(const Node& node) {
  if (node.kind == NodeKind::map) return node.op == ScalarOp::where || node.op == ScalarOp::minimum;
  return ir::is_view(node.kind) || node.kind == NodeKind::concat || node.kind == NodeKind::gather;
}

bool is_bounded_below(const Node& node) {
  using enum ScalarOp;
  return node.kind == NodeKind::map &&
         (node.op == exp || node.op == abs || node.op == sqrt || node.op == tanh || node.op == erf);
}

}  // namespace

MaskPaths::MaskPaths(const ir::Graph& graph) : graph_(graph) {
  states_.reserve(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) states_.push_back(classify(id));
}

bool MaskPaths::inherits(NodeId id, std::size_t operand) const {
  return carries(id) && carries(graph_[id].operands[operand]) &&
         passes(graph_, graph_[id], operand);
}

MaskPaths::State MaskPaths::classify(NodeId id) const {
  const Node& node = graph_[id];
  if (!is_float(node.dtype) || node.kind == NodeKind::iota) return State::never;
  if (node.kind == NodeKind::input || node.kind == NodeKind::weight) return State::carries;
  if (node.kind == NodeKind::constant) {
    const bool masks = any_element(node, [](double x) { return std::isinf(x) && x < 0; });
    return masks ? State::carries : State::never;
  }
  const auto never = [&](NodeId operand) { return states_[operand] == State::never; };
  const bool is_maximum = is_map(node, ScalarOp::maximum);
  if (is_bounded_below(node) || (is_maximum && std::ranges::any_of(node.operands, never)) ||
      (only_selects(node) && std::ranges::all_of(node.operands, never))) {
    return State::never;
  }
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    if (carries(node.operands[i]) && passes(graph_, node, i)) return State::carries;
  }
  return State::only_makes;
}

NodeId behind_views(const ir::Graph& graph, NodeId id) {
  while (ir::is_view(graph[id].kind)) id = graph[id].operands[0];
  return id;
}

std::optional<double> uniform_value(const ir::Graph& graph, NodeId id) {
  const Node& node = graph[behind_views(graph, id)];
  if (node.kind != NodeKind::constant || !is_float(node.dtype) ||
      node.data->size() != static_cast<std::size_t>(size_of(node.dtype))) {
    return std::nullopt;
  }
  return ir::load_number(node.data->data(), node.dtype).real;
}

bool any_element(const Node& constant, bool (*test)(double)) {
  const std::vector<std::byte>& bytes = *constant.data;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(constant.dtype)) {
    if (test(ir::load_number(&bytes[at], constant.dtype).real)) return true;
  }
  return false;
}

}  // namespace andon::planner
