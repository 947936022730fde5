#include "codegen/fusion/storage.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/fusion/axis_runs.hpp"
#include "codegen/fusion/inline_cost.hpp"
#include "ir/types/dtype.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::codegen {
namespace {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using StrideOrder = std::vector<double>;

StrideOrder order_or_row_major(StrideOrder stride_order, const Shape& shape) {
  if (!stride_order.empty()) return stride_order;
  for (const Size& stride : ir::contiguous_strides(shape)) {
    stride_order.push_back(ir::estimate(stride));
  }
  return stride_order;
}

/// Carries a stride order through a reshape. If the reshape builds one of the last two axes from
/// axes that are not adjacent in memory, as when attention's heads are joined, no strides describe
/// its result. Then the reshape itself is stored, row-major, so that the next product reads
/// contiguous rows.
void reshape_stride_order(const Shape& from, const StrideOrder& before, const Shape& to,
                          Assignment& assignment) {
  assignment.stride_order.assign(to.size(), 0);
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
      assignment.stride_order[j] = fastest;
    }
  }
  if (breaks_a_matrix && assignment.stride_order.back() == 1) {
    assignment.stride_order.clear();
    assignment.rematerialised = false;
  }
}

/// Whether the node converts, to a wider float, a value that its own group makes.
bool widens(const ir::Graph& graph, const std::vector<Assignment>& assignments, NodeId id) {
  const Node& node = graph[id];
  return is_map(node, ir::ScalarOp::cast) && node.dtype == f32 &&
         ir::is_narrow_float(graph[node.operands[0]].dtype) &&
         assignments[node.operands[0]].fused &&
         assignments[node.operands[0]].group == assignments[id].group;
}

/// Has the gathers that pick one element from each row of a row program's result compute just those
/// elements again, as a cross-entropy does. Only the rows' values are then stored.
void rematerialise_picked_elements(const ir::Graph& graph, Fusion& fusion,
                                   const std::vector<bool>& must_store) {
  std::vector<bool> picked(graph.nodes.size());
  std::vector<bool> read_whole = must_store;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    Assignment& assignment = fusion.assignments[id];
    if (node.kind == NodeKind::guard) continue;
    const bool again = picked[id] && !read_whole[id] && assignment.fused &&
                       node.kind == NodeKind::map && !assignment.index_map.per_row &&
                       fusion.groups[assignment.group].skeleton == Skeleton::reduce;
    assignment.rematerialised |= again;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const NodeId operand = node.operands[i];
      if (again || (node.kind == NodeKind::gather && i == 0 && node.shape[node.axes[0]] == 1)) {
        picked[operand] = true;
      } else if (fusion.assignments[operand].group != assignment.group) {
        read_whole[operand] = true;
      }
    }
  }
}

}  // namespace

void choose_storage(const ir::Graph& graph, std::vector<Assignment>& assignments, NodeId id) {
  const Node& node = graph[id];
  Assignment& assignment = assignments[id];
  assignment.rematerialised = ir::is_view(node.kind);
  const auto source = std::ranges::find_if(node.operands, [&](NodeId operand) {
    return assignments[operand].group == assignment.group;
  });
  if (source == node.operands.end()) return;
  const Shape& from = graph[*source].shape;
  const StrideOrder& before = assignments[*source].stride_order;
  switch (node.kind) {
    case NodeKind::map: assignment.stride_order = before; break;
    case NodeKind::permute: {
      const StrideOrder known = order_or_row_major(before, from);
      for (const int axis : node.axes) assignment.stride_order.push_back(known[axis]);
      break;
    }
    case NodeKind::reshape:
      if (!before.empty()) reshape_stride_order(from, before, node.shape, assignment);
      break;
    // These are stored row-major, if at all.
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::gather:
    case NodeKind::update_slice:
    case NodeKind::scatter:
    case NodeKind::argsort:
    case NodeKind::concat:
    case NodeKind::window:
    case NodeKind::reduce:
    case NodeKind::scan:
    case NodeKind::contract:
    case NodeKind::guard: break;
  }
}

void choose_rematerialised(const ir::Graph& graph, Fusion& fusion) {
  std::vector<Assignment>& assignments = fusion.assignments;
  std::vector<bool> loaded(graph.nodes.size());  // Whether another kernel reads the node.
  // Outputs are in memory anyway, and what a product or a window reads should stay a plain load.
  std::vector<bool> must_store(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) must_store[output.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.kind == NodeKind::guard) continue;
    const bool is_view = ir::is_view(node.kind);
    for (const NodeId operand : node.operands) {
      if (assignments[operand].group != assignments[id].group ||
          (assignments[id].rematerialised && loaded[id])) {
        loaded[operand] = true;
      }
      if (node.kind == NodeKind::contract || node.kind == NodeKind::window ||
          (is_view && must_store[id])) {
        must_store[operand] = true;
      }
    }
  }
  // Whether a later kernel can get this operand with no further store and no arithmetic.
  const auto is_available = [&](NodeId operand, int group) {
    if (assignments[operand].group != group) {
      const InlineCost cost = inline_cost(graph, assignments, operand);
      return cost.ops == 0 && cost.loads == 0;
    }
    while (ir::is_view(graph[operand].kind) && assignments[operand].rematerialised) {
      operand = graph[operand].operands[0];
    }
    return loaded[operand] && !assignments[operand].rematerialised;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Assignment& assignment = assignments[id];
    if (!assignment.fused || !loaded[id] || must_store[id] || node.kind != NodeKind::map ||
        fusion.groups[assignment.group].anchor() == id || ir::info(node.op).cost > 1) {
      continue;
    }
    // Storing the operand of a widening takes half the memory.
    assignment.rematerialised =
        widens(graph, assignments, id) || std::ranges::all_of(node.operands, [&](NodeId operand) {
          return is_available(operand, assignment.group);
        });
  }
  rematerialise_picked_elements(graph, fusion, must_store);
}

Shape scratch_strides(const Shape& shape, const Assignment& assignment) {
  if (assignment.stride_order.empty()) return ir::contiguous_strides(shape);
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::size_t axis) { return assignment.stride_order[axis]; });
  Shape strides(shape.size());
  Size stride = 1;
  for (const std::size_t axis : order) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return strides;
}

}  // namespace andon::codegen
