#include "codegen/planner/cone.hpp"

#include <algorithm>
#include <unordered_set>

namespace andon::planner {

Cone measure_cone(const ir::Graph& graph, const std::vector<Home>& homes, ir::NodeId root) {
  using ir::NodeKind;
  struct Visit {
    ir::NodeId id;
    std::uint64_t path;  // A hash of the nodes on the way that move elements.
    bool repeated;
  };
  const auto mixed = [](std::uint64_t hash, std::uint64_t value) {
    return (hash + value + 1) * 0x9e3779b97f4a7c15U;
  };
  Cone cone;
  std::unordered_set<std::uint64_t> seen;
  std::vector<Visit> stack{{root, 0, false}};
  while (!stack.empty() && cone.nodes <= kMaxCone) {
    const auto [id, path, repeated] = stack.back();
    stack.pop_back();
    const std::uint64_t here = mixed(path, static_cast<std::uint64_t>(id));
    if (!seen.insert(here).second) continue;
    const ir::Node& node = graph[id];
    ++cone.nodes;
    if (homes[id].group >= 0 || ir::is_leaf(node.kind)) {
      cone.after = std::max(cone.after, homes[id].group);
      if (!repeated && node.kind != NodeKind::iota && node.kind != NodeKind::size) ++cone.loads;
      continue;
    }
    const bool is_map = node.kind == NodeKind::map;
    const bool indexes = node.kind == NodeKind::gather || node.kind == NodeKind::concat;
    cone.indexed = cone.indexed || indexes;
    if (is_map) cone.ops += ir::info(node.op).cost;
    if (indexes) cone.ops += 2 * static_cast<int>(node.operands.size());
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      stack.push_back({node.operands[i], is_map ? path : mixed(here, i),
                       repeated || node.kind == NodeKind::broadcast});
    }
  }
  return cone;
}

}  // namespace andon::planner
