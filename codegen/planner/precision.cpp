#include "codegen/planner/passes.hpp"

namespace andon::planner {

ir::Graph apply_precision(const ir::Graph& graph, Precision precision) {
  std::vector<ir::Node> nodes;
  std::vector<ir::NodeId> renamed;
  const auto add = [&](ir::Node node) {
    nodes.push_back(std::move(node));
    return static_cast<ir::NodeId>(nodes.size() - 1);
  };
  for (ir::Node node : graph.nodes) {
    for (ir::NodeId& operand : node.operands) {
      operand = renamed[operand];
      if (precision == Precision::exact || node.kind != ir::NodeKind::contract ||
          nodes[operand].dtype != f32) {
        continue;
      }
      operand = add({.kind = ir::NodeKind::map,
                     .dtype = precision == Precision::f16 ? f16 : bf16,
                     .shape = nodes[operand].shape,
                     .operands = {operand},
                     .source = node.source,
                     .op = ir::ScalarOp::cast});
    }
    renamed.push_back(add(std::move(node)));
  }
  return with_nodes(graph, std::move(nodes), renamed);
}

}  // namespace andon::planner
