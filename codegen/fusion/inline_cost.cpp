#include "codegen/fusion/inline_cost.hpp"

#include <algorithm>
#include <unordered_set>

namespace andon::codegen {

InlineCost inline_cost(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                       ir::NodeId root) {
  using ir::NodeKind;
  struct Visit {
    ir::NodeId id;
    // A hash of the views, gathers and concats between the root and this node. Two visits with the
    // same path read the node at the same index.
    std::uint64_t path;
    bool repeated;  // Whether the path has a broadcast.
  };
  const auto mixed = [](std::uint64_t hash, std::uint64_t value) {
    return (hash + value + 1) * 0x9e3779b97f4a7c15U;
  };
  InlineCost cost;
  std::unordered_set<std::uint64_t> seen;
  std::vector<Visit> stack{{root, 0, false}};
  while (!stack.empty() && cost.nodes <= kMaxInlinedNodes) {
    const auto [id, path, repeated] = stack.back();
    stack.pop_back();
    const std::uint64_t here = mixed(path, static_cast<std::uint64_t>(id));
    if (!seen.insert(here).second) continue;
    const ir::Node& node = graph[id];
    ++cost.nodes;
    if (assignments[id].group >= 0 || ir::is_leaf(node.kind)) {
      cost.last_group = std::max(cost.last_group, assignments[id].group);
      if (!repeated && node.kind != NodeKind::iota && node.kind != NodeKind::size) ++cost.loads;
      continue;
    }
    const bool is_map = node.kind == NodeKind::map;
    switch (node.kind) {
      case NodeKind::map: cost.ops += ir::info(node.op).cost; break;
      case NodeKind::gather:
      case NodeKind::update_slice:
      case NodeKind::concat:
        cost.indirect = true;
        cost.ops += 2 * static_cast<int>(node.operands.size());
        break;
      // A view or a window only changes the index. The other kinds are never inlined.
      case NodeKind::input:
      case NodeKind::weight:
      case NodeKind::constant:
      case NodeKind::size:
      case NodeKind::iota:
      case NodeKind::reshape:
      case NodeKind::permute:
      case NodeKind::broadcast:
      case NodeKind::slice:
      case NodeKind::window:
      case NodeKind::scatter:
      case NodeKind::argsort:
      case NodeKind::reduce:
      case NodeKind::scan:
      case NodeKind::contract:
      case NodeKind::guard: break;
    }
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const bool is_fill = node.kind == NodeKind::window && i == 1;
      stack.push_back({node.operands[i], is_map ? path : mixed(here, i),
                       repeated || is_fill || node.kind == NodeKind::broadcast});
    }
  }
  return cost;
}

}  // namespace andon::codegen
