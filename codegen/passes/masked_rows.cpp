#include "codegen/passes/masked_rows.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "codegen/passes/patterns.hpp"

namespace andon::codegen {
namespace {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

/// Marks the values that are compared with -Inf for equality.
std::vector<bool> compared_with_minus_inf(const ir::Graph& graph) {
  std::vector<bool> compared(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (!is_map_of(node, {ScalarOp::eq, ScalarOp::ne})) continue;
    for (const std::size_t i : {0U, 1U}) {
      if (uniform_value(graph, node.operands[i]) == -std::numeric_limits<double>::infinity()) {
        compared[behind_views(graph, node.operands[1 - i])] = true;
      }
    }
  }
  return compared;
}

/// Marks the products, and what is computed from one by scaling, casts and reshapes alone.
std::vector<bool> scaled_products(const ir::Graph& graph) {
  std::vector<bool> scaled(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool keeps =
        node.kind == NodeKind::reshape || is_map_of(node, {ScalarOp::div, ScalarOp::cast});
    scaled[id] = node.kind == NodeKind::contract ||
                 (keeps && is_float(node.dtype) && scaled[node.operands[0]]) ||
                 (is_map(node, ScalarOp::mul) &&
                  std::ranges::any_of(node.operands, [&](NodeId x) { return scaled[x]; }));
  }
  return scaled;
}

/// The scaled products that `scores` is made of, by adding or selecting masks and biases.
std::set<NodeId> products_behind(const ir::Graph& graph, const std::vector<bool>& scaled,
                                 NodeId scores) {
  using enum ScalarOp;
  std::set<NodeId> products;
  std::set<NodeId> visited;
  for (std::vector<NodeId> pending{scores}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    const Node& node = graph[id];
    if (!is_float(node.dtype) || !visited.insert(id).second) continue;
    if (scaled[id] && node.kind != NodeKind::reshape) {
      products.insert(id);
    } else if (is_map_of(node, {sub, div})) {
      pending.push_back(node.operands[0]);
    } else if (node.kind == NodeKind::reshape || is_map_of(node, {add, mul, where, cast})) {
      pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    }
  }
  return products;
}

}  // namespace

std::vector<MaskedRows> find_masked_rows(const ir::Graph& graph) {
  std::vector<bool> compared = compared_with_minus_inf(graph);
  const std::vector<bool> scaled = scaled_products(graph);
  std::vector<MaskedRows> found;
  for (const Node& shift : graph.nodes) {
    if (!is_map(shift, ScalarOp::sub)) continue;
    const NodeId row_max = behind_views(graph, shift.operands[1]);
    const Node& top = graph[row_max];
    const bool is_max = top.kind == NodeKind::reduce && top.reduction == ir::Reduction::max;
    // The max of a row of one element has been simplified to that element.
    if (!compared[row_max] || (!is_max && shift.operands[0] != shift.operands[1])) continue;
    compared[row_max] = false;
    const NodeId scores = is_max ? top.operands[0] : row_max;
    for (const NodeId product : products_behind(graph, scaled, scores)) {
      found.push_back({row_max, scores, product});
    }
  }
  return found;
}

}  // namespace andon::codegen
