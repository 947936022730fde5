#include "codegen/passes/nan_tests.hpp"

#include <algorithm>
#include <cmath>

#include "codegen/passes/patterns.hpp"

namespace andon::codegen {
namespace {

using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

bool is_ordering(const Node& node) {
  return node.kind == NodeKind::map && ir::is_ordering(node.op);
}

bool is_comparison(const Node& node) {
  return node.kind == NodeKind::map && ir::is_comparison(node.op);
}

/// The value whose NaNs `node` looks for, if there is one.
NodeId tested_for_nan(const ir::Graph& graph, const Node& node) {
  if (is_map(node, ScalarOp::isnan)) return node.operands[0];
  if (!is_comparison(node)) return kNoNode;
  if (node.operands[0] == node.operands[1]) return node.operands[0];
  if (!is_ordering(node) || !has_infinite_operand(graph, node)) return kNoNode;
  return node.operands[std::isinf(uniform_value(graph, node.operands[0]).value_or(0)) ? 1 : 0];
}

/// The value that `node` compares with its own row's max or min, as an argmax does.
NodeId searched_for_extreme(const ir::Graph& graph, const Node& node) {
  if (!is_comparison(node)) return kNoNode;
  for (const std::size_t i : {0U, 1U}) {
    const Node& other = graph[behind_views(graph, node.operands[1 - i])];
    if (other.kind == NodeKind::reduce && other.reduction != ir::Reduction::sum &&
        behind_views(graph, other.operands[0]) == behind_views(graph, node.operands[i])) {
      return node.operands[i];
    }
  }
  return kNoNode;
}

/// Whether `node` is the `or` by which an argmax treats NaN as the extreme. That test for NaN does
/// not count as handling it: the argmax returns a position, and the NaN is still lost.
bool lets_nan_win(const ir::Graph& graph, const Node& node) {
  return is_map(node, ScalarOp::logical_or) && std::ranges::any_of(node.operands, [&](NodeId id) {
           return searched_for_extreme(graph, graph[id]) != kNoNode;
         });
}

/// Whether the node may leave some elements of its first operand unread.
bool may_drop_elements(const Node& node) {
  return node.kind == NodeKind::slice || node.kind == NodeKind::gather ||
         node.kind == NodeKind::update_slice || node.kind == NodeKind::window;
}

bool is_never_nan(const Node& node) {
  if (node.kind == NodeKind::constant && is_float(node.dtype)) {
    return !any_element(node, [](double x) { return std::isnan(x); });
  }
  return !is_float(node.dtype) || node.kind == NodeKind::iota || node.kind == NodeKind::size;
}

}  // namespace

std::vector<NodeId> nans_lost_by(const ir::Graph& graph, const Node& node) {
  if (const NodeId row = searched_for_extreme(graph, node); row != kNoNode) return {row};
  const bool loses = is_ordering(node) || node.kind == NodeKind::argsort ||
                     (is_map(node, ScalarOp::cast) && is_integer(node.dtype));
  return loses ? node.operands : std::vector<NodeId>{};
}

std::span<const NodeId> nan_sources(const ir::Graph& graph, const Node& node) {
  using enum ScalarOp;
  const std::span<const NodeId> operands(node.operands);
  if (!is_float(node.dtype)) return {};
  if (ir::copies_by_position(node.kind)) return operands;
  if (ir::is_view(node.kind) || node.kind == NodeKind::gather ||
      is_map_of(node, {cast, abs, neg, floor, ceil, trunc, round})) {
    return operands.first(1);
  }
  if (!is_map_of(node, {add, sub, mul, div})) return {};
  const auto is_normal_constant = [&](NodeId id) {
    return std::isnormal(uniform_value(graph, id).value_or(0));
  };
  if (is_normal_constant(operands[1])) return operands.first(1);
  return operands.last(is_normal_constant(operands[0]) ? 1 : 0);
}

NanTests::NanTests(const ir::Graph& graph)
    : graph_(graph),
      used_in_full_(graph.nodes.size()),
      last_map_(graph.nodes.size(), kNoNode),
      covered_(graph.nodes.size()) {
  find_tests();
  find_uses();
  find_covered();
}

void NanTests::find_tests() {
  std::vector<bool> heeded(graph_.nodes.size());
  for (const ir::Output& output : graph_.outputs) heeded[output.node] = true;
  for (const Node& user : graph_.nodes) {
    if (user.kind == NodeKind::guard || lets_nan_win(graph_, user)) continue;
    for (const NodeId operand : user.operands) heeded[operand] = true;
  }
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const NodeId subject = heeded[id] ? tested_for_nan(graph_, graph_[id]) : kNoNode;
    if (subject != kNoNode) tests_.push_back({id, subject});
  }
}

void NanTests::find_uses() {
  for (const ir::Output& output : graph_.outputs) {
    used_in_full_[output.node] = true;
    last_map_[output.node] = output.node;
  }
  for (NodeId id = graph_.size(); id-- > 0;) {
    const Node& node = graph_[id];
    if (node.kind == NodeKind::guard && node.guard.reason != ir::GuardReason::user) continue;
    // The elements of a product, a scan, a scatter or a sort share their terms, so all of those
    // count as used.
    const bool uses_all = used_in_full_[id] || node.kind == NodeKind::guard ||
                          (ir::starts_kernel(node.kind) && node.kind != NodeKind::reduce);
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const NodeId operand = node.operands[i];
      if (uses_all && (i > 0 || !may_drop_elements(node))) used_in_full_[operand] = true;
      NodeId& last = last_map_[operand];
      const bool agrees = node.kind == NodeKind::map && (last == kNoNode || last == last_map_[id]);
      last = agrees ? last_map_[id] : operand;
    }
  }
}

void NanTests::find_covered() {
  for (const Test& test : tests_) {
    if (used_in_full_[test.node]) covered_[test.subject] = true;
  }
  for (NodeId id = graph_.size(); id-- > 0;) {
    if (!covered_[id] || may_drop_elements(graph_[id])) continue;
    for (const NodeId source : nan_sources(graph_, graph_[id])) covered_[source] = true;
  }
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const std::span<const NodeId> sources = nan_sources(graph_, graph_[id]);
    if (is_never_nan(graph_[id]) ||
        (!sources.empty() && std::ranges::all_of(sources, [&](NodeId x) { return covered_[x]; }))) {
      covered_[id] = true;
    }
  }
}

NodeId NanTests::behind_maps(NodeId id) const {
  while (graph_[id].kind == NodeKind::map) {
    const std::span<const NodeId> sources = nan_sources(graph_, graph_[id]);
    if (sources.empty()) break;
    id = sources.front();
  }
  return id;
}

bool NanTests::covers(NodeId value, NodeId reader) const {
  if (covered_[value]) return true;
  return graph_[reader].kind == NodeKind::map && std::ranges::any_of(tests_, [&](const Test& test) {
           return last_map_[test.node] == last_map_[reader] &&
                  behind_maps(test.subject) == behind_maps(value);
         });
}

}  // namespace andon::codegen
