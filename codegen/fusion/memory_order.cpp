#include "codegen/fusion/memory_order.hpp"

#include <algorithm>

#include "codegen/fusion/axis_runs.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

/// The last axis from `begin` to `end` whose size is not 1, or -1.
int last_long_axis(const Shape& shape, std::size_t begin, std::size_t end) {
  while (end > begin && shape[end - 1] == 1) --end;
  return end > begin ? static_cast<int>(end) - 1 : -1;
}

int last_long_axis(const Shape& shape) { return last_long_axis(shape, 0, shape.size()); }

/// Where the contiguous `axis` of the shape `from` is after a reshape, or -1 if it is merged with a
/// later axis.
int reshaped_axis(int axis, const Shape& from, const Shape& to) {
  for (const AxisRun& run : matching_runs(from, to)) {
    if (axis >= 0 && last_long_axis(from, run.from_begin, run.from_end) == axis) {
      return last_long_axis(to, run.to_begin, run.to_end);
    }
  }
  return -1;
}

}  // namespace

MemoryOrder::MemoryOrder(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                         std::span<const int> input_axes)
    : graph_(graph), assignments_(assignments), axes_(graph.nodes.size(), -1) {
  for (std::size_t i = 0; i < std::min(input_axes.size(), graph.inputs.size()); ++i) {
    axes_[graph.inputs[i]] = input_axes[i];
  }
}

void MemoryOrder::visit(ir::NodeId id) {
  const Shape& shape = graph_[id].shape;
  int& axis = axes_[id];
  if (axis < 0 || shape[axis] == 1) axis = derive(graph_[id]);
  if (axis >= 0 && shape[axis] == 1) axis = -1;
}

int MemoryOrder::read_along(ir::NodeId id) const {
  const Assignment& assignment = assignments_[id];
  if (assignment.group < 0) return axes_[id];
  const Shape& shape = graph_[id].shape;
  const std::vector<double>& order = assignment.stride_order;
  int best = last_long_axis(shape);
  for (int axis = 0; axis < std::ssize(order); ++axis) {
    if (shape[axis] != 1 && order[axis] < order[best]) best = axis;
  }
  return best;
}

int MemoryOrder::derive(const ir::Node& node) const {
  using ir::NodeKind;
  const int axis = node.operands.empty() ? -1 : read_along(node.operands[0]);
  switch (node.kind) {
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant: return last_long_axis(node.shape);
    case NodeKind::reshape: return reshaped_axis(axis, graph_[node.operands[0]].shape, node.shape);
    case NodeKind::permute:
      return axis < 0 ? -1
                      : static_cast<int>(std::ranges::find(node.axes, axis) - node.axes.begin());
    case NodeKind::window: return axis > node.axes[0] ? axis + 1 : axis;
    case NodeKind::map:
    case NodeKind::concat:
      // What is repeated stays in a cache, so its order hardly matters.
      for (const ir::NodeId operand : node.operands) {
        if (graph_[operand].kind != NodeKind::broadcast && read_along(operand) >= 0) {
          return read_along(operand);
        }
      }
      return -1;
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::gather:
    case NodeKind::update_slice:
    case NodeKind::reduce: return axis;
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::scatter:
    case NodeKind::argsort:
    case NodeKind::scan:
    case NodeKind::contract:
    case NodeKind::guard: return -1;
  }
  unhandled_enumerator();
}

bool MemoryOrder::is_row_major(ir::NodeId id) const {
  return axes_[id] < 0 || axes_[id] == last_long_axis(graph_[id].shape);
}

bool MemoryOrder::disagrees(ir::NodeId id, ir::NodeId like) const {
  return !is_row_major(like) && graph_[id].shape[axes_[like]] != 1 && axes_[id] != axes_[like];
}

std::vector<double> MemoryOrder::stride_order(ir::NodeId id, ir::NodeId like) const {
  if (is_row_major(like)) return {};
  const Shape& shape = graph_[id].shape;
  const int innermost = axes_[like];
  std::vector<double> order(shape.size());
  order[innermost] = 1;
  double stride = ir::estimate(shape[innermost]);
  for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
    if (axis == innermost) continue;
    order[axis] = stride;
    stride *= ir::estimate(shape[axis]);
  }
  return order;
}

}  // namespace andon::codegen
