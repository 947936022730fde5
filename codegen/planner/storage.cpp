#include "codegen/planner/storage.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/planner/affine.hpp"
#include "codegen/planner/cone.hpp"
#include "ir/size_algebra.hpp"

namespace andon::planner {
namespace {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using Pace = std::vector<double>;

Pace pace_or_row_major(Pace pace, const Shape& shape) {
  if (!pace.empty()) return pace;
  for (const Size& stride : ir::contiguous_strides(shape)) pace.push_back(ir::estimate(stride));
  return pace;
}

/// A reshape that merges the two last axes across a permutation, as when attention's heads are
/// joined, is no strided view. It is stored itself, so that the next product reads plain rows.
void store_reshape(const Shape& from, const Pace& before, const Shape& to, Home& home) {
  home.pace.assign(to.size(), 0);
  bool breaks_a_matrix = false;
  for (const AxisRun& run : matching_runs(from, to)) {
    double fastest = 0;
    double expected = 0;
    for (std::size_t i = run.from_end; i-- > run.from_begin;) {
      if (from[i] == 1) continue;
      if (fastest == 0) fastest = expected = before[i];
      breaks_a_matrix |= before[i] != expected && run.to_end + 2 > to.size();
      expected *= ir::estimate(from[i]);
    }
    for (std::size_t j = run.to_end; j-- > run.to_begin; fastest *= ir::estimate(to[j])) {
      home.pace[j] = fastest;
    }
  }
  if (breaks_a_matrix && home.pace.back() == 1) {
    home.pace.clear();
    home.transparent = false;
  }
}

}  // namespace

void choose_storage(const ir::Graph& graph, std::vector<Home>& homes, NodeId id) {
  const Node& node = graph[id];
  Home& home = homes[id];
  home.transparent = ir::is_view(node.kind);
  const auto source = std::ranges::find_if(
      node.operands, [&](NodeId operand) { return homes[operand].group == home.group; });
  if (source == node.operands.end()) return;
  const Shape& from = graph[*source].shape;
  const Pace& before = homes[*source].pace;
  if (node.kind == NodeKind::map) {
    home.pace = before;
  } else if (node.kind == NodeKind::permute) {
    const Pace known = pace_or_row_major(before, from);
    for (const int axis : node.axes) home.pace.push_back(known[axis]);
  } else if (node.kind == NodeKind::reshape && !before.empty()) {
    store_reshape(from, before, node.shape, home);
  }
}

void choose_transparent(const ir::Graph& graph, Fusion& fusion) {
  std::vector<Home>& homes = fusion.homes;
  std::vector<bool> loaded(graph.nodes.size());
  std::vector<bool> multiplied(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) multiplied[output.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.kind == NodeKind::guard) continue;
    const bool is_view = ir::is_view(node.kind);
    for (const NodeId operand : node.operands) {
      if (homes[operand].group != homes[id].group || (homes[id].transparent && loaded[id])) {
        loaded[operand] = true;
      }
      if (node.kind == NodeKind::contract || (is_view && multiplied[id]))
        multiplied[operand] = true;
    }
  }
  const auto is_at_hand = [&](NodeId operand, int group) {
    if (homes[operand].group != group) {
      const Cone cone = measure_cone(graph, homes, operand);
      return cone.ops == 0 && cone.loads == 0;
    }
    while (ir::is_view(graph[operand].kind) && homes[operand].transparent) {
      operand = graph[operand].operands[0];
    }
    return loaded[operand] && !homes[operand].transparent;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Home& home = homes[id];
    // A product's operand stays a plain load, and an output is in memory anyway.
    if (!home.tied || !loaded[id] || multiplied[id] || node.kind != NodeKind::map ||
        fusion.groups[home.group].tied[0] == id || ir::info(node.op).cost > 1) {
      continue;
    }
    home.transparent = std::ranges::all_of(
        node.operands, [&](NodeId operand) { return is_at_hand(operand, home.group); });
  }
}

Shape scratch_strides(const Shape& shape, const Home& home) {
  if (home.pace.empty()) return ir::contiguous_strides(shape);
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) { return home.pace[axis]; });
  Shape strides(shape.size());
  Size stride = 1;
  for (const std::size_t axis : order) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return strides;
}

}  // namespace andon::planner
