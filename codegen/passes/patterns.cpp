#include "codegen/passes/patterns.hpp"

#include <algorithm>
#include <cmath>

#include "support/strings.hpp"

namespace andon::codegen {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;

bool is_map_of(const Node& node, std::initializer_list<ir::ScalarOp> ops) {
  return node.kind == NodeKind::map && std::ranges::count(ops, node.op) > 0;
}

bool is_stored_leaf(NodeKind kind) {
  switch (kind) {
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant: return true;
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::map:
    case NodeKind::gather:
    case NodeKind::update_slice:
    case NodeKind::scatter:
    case NodeKind::argsort:
    case NodeKind::concat:
    case NodeKind::window:
    case NodeKind::reduce:
    case NodeKind::scan:
    case NodeKind::contract:
    case NodeKind::guard: return false;
  }
  unhandled_enumerator();
}

bool casts_float(const ir::Graph& graph, const ir::Node& node) {
  return is_map(node, ir::ScalarOp::cast) && is_float(node.dtype) &&
         is_float(graph[node.operands[0]].dtype);
}

bool reshapes_batch(const ir::Graph& graph, const ir::Node& node) {
  if (node.kind != ir::NodeKind::reshape || node.rank() < 2) return false;
  const Shape& from = graph[node.operands[0]].shape;
  return from.size() >= 2 && std::equal(from.end() - 2, from.end(), node.shape.end() - 2);
}

bool transposes_matrices(const ir::Graph& graph, const ir::Node& node) {
  if (node.rank() < 2) return false;
  if (node.kind == ir::NodeKind::permute) {
    return node.axes.back() == node.rank() - 2 && node.axes.end()[-2] == node.rank() - 1 &&
           std::is_sorted(node.axes.begin(), node.axes.end() - 2);
  }
  if (node.kind != ir::NodeKind::reshape) return false;
  const Shape& from = graph[node.operands[0]].shape;
  return from.size() >= 2 && std::equal(from.end() - 2, from.end(), node.shape.rbegin()) &&
         (from.back() == 1) != (from.end()[-2] == 1);
}

int axes_gathered_whole(const ir::Graph& graph, const ir::Node& gather) {
  const ir::Node& indices = graph[gather.operands[1]];
  const Shape& distinct =
      indices.kind == ir::NodeKind::broadcast ? graph[indices.operands[0]].shape : indices.shape;
  int axis = gather.rank() - 1;
  while (axis > gather.axes[0] && distinct[axis] == 1) --axis;
  return gather.rank() - 1 - axis;
}

NodeId behind_views(const ir::Graph& graph, NodeId id) {
  while (ir::is_view(graph[id].kind)) id = graph[id].operands[0];
  return id;
}

bool is_quantized(const ir::Graph& graph, NodeId id) {
  id = behind_views(graph, id);
  while (is_map(graph[id], ir::ScalarOp::cast) && is_float(graph[id].dtype)) {
    id = behind_views(graph, graph[id].operands[0]);
  }
  return graph[id].packed != nullptr;
}

const Node* constant_behind(const ir::Graph& graph, NodeId id) {
  if (graph[id].kind == NodeKind::broadcast) id = graph[id].operands[0];
  return graph[id].kind == NodeKind::constant ? &graph[id] : nullptr;
}

std::optional<ir::Number> splat_value(const ir::Graph& graph, NodeId id) {
  const Node* constant = constant_behind(graph, id);
  if (constant == nullptr || std::ssize(*constant->data) != size_of(constant->dtype)) {
    return std::nullopt;
  }
  return ir::load_number(constant->data->data(), constant->dtype);
}

bool is_splat(const ir::Graph& graph, NodeId id, double value) {
  const auto number = splat_value(graph, id);
  return number && ir::as_real(*number, graph[id].dtype) == value;
}

std::optional<double> uniform_value(const ir::Graph& graph, NodeId id) {
  id = behind_views(graph, id);
  const auto number = splat_value(graph, id);
  if (!number || !is_float(graph[id].dtype)) return std::nullopt;
  return number->real;
}

bool has_infinite_operand(const ir::Graph& graph, const Node& node) {
  return std::ranges::any_of(
      node.operands, [&](NodeId id) { return std::isinf(uniform_value(graph, id).value_or(0)); });
}

bool any_element(const Node& constant, bool (*test)(double)) {
  const std::vector<std::byte>& bytes = *constant.data;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(constant.dtype)) {
    if (test(ir::load_number(&bytes[at], constant.dtype).real)) return true;
  }
  return false;
}

}  // namespace andon::codegen
