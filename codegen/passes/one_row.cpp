#include "codegen/passes/one_row.hpp"

#include <algorithm>

#include "ir/types/size_algebra.hpp"

namespace andon::codegen {
namespace {

/// With fewer columns, or a longer k, the matmul skeleton does better by splitting k.
constexpr std::int64_t kFewestMatvecColumns = 16;
constexpr std::int64_t kShortestMatvecRow = 16;
constexpr std::int64_t kLongestMatvecRow = 32768;

/// Whether stepping along `axis` of a node steps along the last axis of a leaf in memory, by one.
bool runs_along_memory(const ir::Graph& graph, ir::NodeId id, int axis) {
  for (;; id = graph[id].operands[0]) {
    const ir::Node& node = graph[id];
    if (ir::is_leaf(node.kind)) return axis == node.rank() - 1;
    const Shape& from = graph[node.operands[0]].shape;
    if (node.kind == ir::NodeKind::permute) {
      axis = node.axes[axis];
    } else if (node.kind == ir::NodeKind::reshape) {
      // The axis survives if it and those after it stay as they are.
      const int kept = node.rank() - axis;
      if (kept > std::ssize(from) ||
          !std::equal(from.end() - kept, from.end(), node.shape.begin() + axis)) {
        return false;
      }
      axis = static_cast<int>(from.size()) - kept;
    } else if (!is_map(node, ir::ScalarOp::cast) &&
               !(node.kind == ir::NodeKind::slice && node.steps[axis] == 1) &&
               !(node.kind == ir::NodeKind::broadcast && from[axis] == node.shape[axis])) {
      return false;
    }
  }
}

bool has_matvec_operand(const ir::Graph& graph, const ir::Node& node) {
  if (node.kind != ir::NodeKind::contract) return false;
  const Size& columns = node.shape.back();
  const Size& depth = graph[node.operands[0]].shape.back();
  return columns.is_constant() && columns.value() >= kFewestMatvecColumns && depth.is_constant() &&
         depth.value() >= kShortestMatvecRow && depth.value() <= kLongestMatvecRow &&
         runs_along_memory(graph, node.operands[1], node.rank() - 2);
}

Size row_count(const ir::Node& product) {
  return ir::product(std::span(product.shape).first(product.shape.size() - 1));
}

}  // namespace

bool is_matvec(const ir::Graph& graph, ir::NodeId id) {
  return has_matvec_operand(graph, graph[id]) && row_count(graph[id]) == 1;
}

std::set<std::set<std::string>> one_row_conditions(const ir::Graph& graph) {
  std::set<std::set<std::string>> conditions;
  for (const ir::Node& node : graph.nodes) {
    if (!has_matvec_operand(graph, node)) continue;
    const Size rows = row_count(node);
    const std::vector<std::string> names = rows.names();
    SizeValues ones;
    for (const std::string& name : names) ones[name] = 1;
    if (!names.empty() && rows.evaluate(ones) == 1) conditions.emplace(names.begin(), names.end());
  }
  return conditions;
}

std::optional<ir::Graph> with_fixed_sizes(ir::Graph graph, const SizeValues& values) {
  for (ir::Node& node : graph.nodes) {
    for (Size& size : node.sizes) size = ir::substitute(size, values);
    for (Size& size : node.shape) {
      if (size.is_constant()) continue;
      size = ir::substitute(size, values);
      if (size == 0) return std::nullopt;
    }
  }
  for (ir::Write& write : graph.writes) write.start = ir::substitute(write.start, values);
  return graph;
}

}  // namespace andon::codegen
