// The `precision` option, as casts in front of the products or as a permission on them.
#include "codegen/passes/passes.hpp"
#include "codegen/passes/patterns.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

DType operand_type(Precision precision) {
  switch (precision) {
    case Precision::exact:
    case Precision::i8: return f32;
    case Precision::f16: return f16;
    case Precision::bf16: return bf16;
  }
  unhandled_enumerator();
}

/// Whether every element of `id` is that of a signed byte.
bool holds_bytes(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[behind_views(graph, id)];
  if (!is_map(node, ir::ScalarOp::cast)) return false;
  const DType from = graph[node.operands[0]].dtype;
  return is_integer(from) && size_of(from) == 1 && ir::traits(from).is_signed;
}

}  // namespace

ir::Graph allow_byte_operands(ir::Graph graph, Precision precision) {
  for (ir::Node& node : graph.nodes) {
    if (node.kind != ir::NodeKind::contract) continue;
    const bool right = is_quantized(graph, node.operands[1]);
    if (right == is_quantized(graph, node.operands[0])) continue;
    if (holds_bytes(graph, node.operands[right ? 0 : 1])) {
      node.byte_operand = ir::ByteOperand::exact;
    } else if (precision == Precision::i8) {
      node.byte_operand = ir::ByteOperand::rounded;
    }
  }
  return graph;
}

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
      if (operand_type(precision) == f32 || node.kind != ir::NodeKind::contract ||
          nodes[operand].dtype != f32) {
        continue;
      }
      operand = add({.kind = ir::NodeKind::map,
                     .dtype = operand_type(precision),
                     .shape = nodes[operand].shape,
                     .operands = {operand},
                     .source = node.source,
                     .op = ir::ScalarOp::cast});
    }
    renamed.push_back(add(std::move(node)));
  }
  return with_nodes(graph, std::move(nodes), renamed);
}

std::vector<bool> find_roundings(const ir::Graph& graph) {
  std::vector<bool> roundings(graph.nodes.size());
  for (const ir::Node& product : graph.nodes) {
    if (product.kind != ir::NodeKind::contract) continue;
    for (ir::NodeId id : product.operands) {
      id = behind_views(graph, id);
      const ir::Node& node = graph[id];
      if (is_map(node, ir::ScalarOp::cast) && node.source == product.source) {
        roundings[static_cast<std::size_t>(id)] = true;
      }
    }
  }
  return roundings;
}

}  // namespace andon::codegen
