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

/// Marks the products, and what is computed from one by scaling, casts and views alone.
std::vector<bool> scaled_products(const ir::Graph& graph) {
  std::vector<bool> scaled(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool keeps = node.kind == NodeKind::reshape || transposes_matrices(graph, node) ||
                       is_map_of(node, {ScalarOp::div, ScalarOp::cast});
    scaled[id] = node.kind == NodeKind::contract ||
                 (keeps && is_float(node.dtype) && scaled[node.operands[0]]) ||
                 (is_map(node, ScalarOp::mul) &&
                  std::ranges::any_of(node.operands, [&](NodeId x) { return scaled[x]; }));
  }
  return scaled;
}

/// The scaled products that `scores` is made of, by adding or selecting masks and biases. Each
/// comes with whether it is transposed on the way.
std::set<std::pair<NodeId, bool>> products_behind(const ir::Graph& graph,
                                                  const std::vector<bool>& scaled, NodeId scores) {
  using enum ScalarOp;
  std::set<std::pair<NodeId, bool>> products;
  std::set<std::pair<NodeId, bool>> visited;
  for (std::vector pending{std::pair(scores, false)}; !pending.empty();) {
    const auto [id, transposed] = pending.back();
    pending.pop_back();
    const Node& node = graph[id];
    if (!is_float(node.dtype) || !visited.emplace(id, transposed).second) continue;
    if (scaled[id] && !ir::is_view(node.kind)) {
      products.emplace(id, transposed);
    } else if (is_map_of(node, {sub, div}) || node.kind == NodeKind::reshape) {
      pending.emplace_back(node.operands[0], transposed);
    } else if (is_map_of(node, {add, mul, where, cast})) {
      for (const NodeId operand : node.operands) pending.emplace_back(operand, transposed);
    } else if (transposes_matrices(graph, node) && graph[scores].rank() >= 2) {
      Shape sides(node.shape.end() - 2, node.shape.end());
      if (transposed) std::swap(sides[0], sides[1]);
      if (!std::equal(sides.begin(), sides.end(), graph[scores].shape.end() - 2)) continue;
      pending.emplace_back(node.operands[0], !transposed);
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
    for (const auto& [product, transposed] : products_behind(graph, scaled, scores)) {
      found.push_back({row_max, scores, product, transposed});
    }
  }
  return found;
}

}  // namespace andon::codegen
