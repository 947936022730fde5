#include "codegen/fusion/concats.hpp"

#include "codegen/fusion/inline_cost.hpp"
#include "codegen/pieces.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::codegen {
namespace {

bool joins_along(const ir::Node& node, const std::vector<int>& axes) {
  return node.kind == ir::NodeKind::concat && node.axes == axes;
}

}  // namespace

bool gathers_in_each_lane(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                          const MemoryOrder& order, ir::NodeId concat, ir::NodeId part) {
  // A part with more ops than this does more than join or pick earlier results.
  constexpr int kMostOpsInPart = 12;
  if (order.is_row_major(concat) || order.contiguous_axis(concat) != graph[concat].axes[0]) {
    return false;
  }
  const InlineCost cost = inline_cost(graph, assignments, part);
  return cost.indirect && cost.ops > kMostOpsInPart;
}

bool has_too_many_parts(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                        ir::NodeId concat) {
  // For fewer elements than this, one more kernel costs more than the wasted loads.
  constexpr double kFewElements = 1024;
  const Size elements = ir::product(graph[concat].shape);
  if (elements.is_constant() && ir::estimate(elements) < kFewElements) return false;
  int parts = 0;
  for (std::vector<ir::NodeId> stack{concat}; !stack.empty() && parts <= kFewPieces;) {
    const ir::NodeId id = stack.back();
    stack.pop_back();
    if (assignments[id].group < 0 && joins_along(graph[id], graph[concat].axes)) {
      stack.insert(stack.end(), graph[id].operands.begin(), graph[id].operands.end());
    } else {
      ++parts;
    }
  }
  return parts > kFewPieces;
}

std::vector<bool> find_inner_concats(const ir::Graph& graph, const std::vector<int>& uses) {
  std::vector<bool> inner(graph.nodes.size());
  for (const ir::Node& node : graph.nodes) {
    if (node.kind != ir::NodeKind::concat) continue;
    for (const ir::NodeId part : node.operands) {
      inner[part] = uses[part] == 1 && joins_along(graph[part], node.axes);
    }
  }
  return inner;
}

}  // namespace andon::codegen
