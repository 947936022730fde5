#include "engine/guards/elements/sized_graph.hpp"

#include <algorithm>
#include <cstdlib>

#include "runtime/strided.hpp"
#include "support/strings.hpp"

namespace andon::engine::guards {
namespace {

using namespace reference;
using ir::NodeKind;

/// Cuts a range into runs within which the multi-dimensional index changes by a constant. For each
/// run, calls `take` with its first index, that change, and its greatest possible length. `take`
/// returns how many elements it consumed.
template <typename Take>
void for_each_run(const ElementRange& range, const Dims& shape, const Take& take) {
  Dims change = unflatten(std::abs(range.step), shape);
  if (range.step < 0) {
    for (std::int64_t& part : change) part = -part;
  }
  for (std::int64_t done = 0; done < range.count;) {
    Dims index = unflatten(range[done].position, shape);
    std::int64_t length = range.count - done;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (change[axis] == 0) continue;
      const std::int64_t room = change[axis] > 0 ? shape[axis] - 1 - index[axis] : index[axis];
      length = std::min(length, room / std::abs(change[axis]) + 1);
    }
    done += take(index, change, length);
  }
}

ElementRange part_of(const ElementRange& range, std::int64_t first) {
  return {range.node, range[first].position, range.step,
          std::min(kMaxRangeLength, range.count - first)};
}

}  // namespace

std::vector<ElementRange> in_pieces(const ElementRange& range) {
  std::vector<ElementRange> ranges;
  append_in_pieces(ranges, range);
  return ranges;
}

void append_in_pieces(std::vector<ElementRange>& ranges, const ElementRange& range) {
  for (std::int64_t i = 0; i < range.count; i += kMaxRangeLength) {
    ranges.push_back(part_of(range, i));
  }
}

const Dims& SizedGraph::shape(ir::NodeId id) const {
  const auto [entry, added] = shapes_.try_emplace(id);
  if (added) entry->second = ir::concrete(graph_[id].shape, sizes_);
  return entry->second;
}

std::vector<ElementRange> SizedGraph::offsets(const ElementRange& range,
                                              const StridedLayout& layout) const {
  std::vector<ElementRange> runs;
  for_each_run(range, shape(range.node), [&](const Dims& index, const Dims& change, auto length) {
    runs.push_back({range.node, layout.offset + dot(index, layout.strides),
                    length > 1 ? dot(change, layout.strides) : 0, length});
    return length;
  });
  return runs;
}

std::vector<ElementRange> SizedGraph::copied_from(const ElementRange& range) const {
  const ir::Node& node = graph_[range.node];
  const ir::NodeId operand = node.operands[0];
  if (node.kind == NodeKind::concat) return concatenated(range);
  if (node.kind == NodeKind::update_slice) return updated(range);
  if (node.kind == NodeKind::window) return windowed(range);
  if (node.kind == NodeKind::reshape) return {{operand, range.start, range.step, range.count}};
  std::vector<ElementRange> runs = offsets(
      range, through_view(graph_, node, {runtime::row_major_strides(shape(operand))}, sizes_));
  for (ElementRange& run : runs) run.node = operand;
  return runs;
}

std::vector<ElementRange> SizedGraph::concatenated(const ElementRange& range) const {
  const ir::Node& node = graph_[range.node];
  const int axis = node.axes[0];
  std::vector<ElementRange> runs;
  for_each_run(range, shape(range.node), [&](Dims& index, const Dims& change, std::int64_t length) {
    auto part = node.operands.begin();
    for (; index[axis] >= shape(*part)[axis]; ++part) index[axis] -= shape(*part)[axis];
    if (change[axis] != 0) {
      const std::int64_t room =
          change[axis] > 0 ? shape(*part)[axis] - 1 - index[axis] : index[axis];
      length = std::min(length, room / std::abs(change[axis]) + 1);
    }
    const Dims strides = runtime::row_major_strides(shape(*part));
    runs.push_back({*part, dot(index, strides), length > 1 ? dot(change, strides) : 0, length});
    return length;
  });
  return runs;
}

std::vector<ElementRange> SizedGraph::updated(const ElementRange& range) const {
  const ir::Node& node = graph_[range.node];
  const int axis = node.axes[0];
  const std::int64_t start = node.sizes[0].evaluate(sizes_);
  const std::int64_t end = start + shape(node.operands[1])[axis];
  std::vector<ElementRange> runs;
  for_each_run(range, shape(range.node), [&](Dims& index, const Dims& change, std::int64_t length) {
    const std::int64_t at = index[axis];
    // A run ends where it enters or leaves the slice.
    for (const std::int64_t edge : {start, end}) {
      if (change[axis] > 0 && at < edge)
        length = std::min(length, (edge - 1 - at) / change[axis] + 1);
      if (change[axis] < 0 && at >= edge) length = std::min(length, (edge - at) / change[axis] + 1);
    }
    const bool is_new = start <= at && at < end;
    if (is_new) index[axis] -= start;
    const ir::NodeId part = node.operands[is_new ? 1 : 0];
    const Dims strides = runtime::row_major_strides(shape(part));
    runs.push_back({part, dot(index, strides), length > 1 ? dot(change, strides) : 0, length});
    return length;
  });
  return runs;
}

std::vector<ElementRange> SizedGraph::windowed(const ElementRange& range) const {
  const ir::Node& node = graph_[range.node];
  const int axis = node.axes[0];
  const std::int64_t start = node.sizes[0].evaluate(sizes_);
  const Dims& from = shape(node.operands[0]);
  const Dims strides = runtime::row_major_strides(from);
  const auto in_operand = [&](Dims index, std::int64_t offset) {
    index[axis] = offset + index[axis] * node.steps[0] + index[axis + 1] * node.steps[1];
    index.erase(index.begin() + axis + 1);
    return index;
  };
  std::vector<ElementRange> runs;
  for_each_run(range, shape(range.node), [&](const Dims& index, const Dims& change, auto length) {
    const Dims first = in_operand(index, start);
    const Dims step = in_operand(change, 0);
    const std::int64_t at = first[axis];
    // A run ends where it enters or leaves the operand.
    for (const std::int64_t edge : {std::int64_t{0}, from[axis]}) {
      if (step[axis] > 0 && at < edge) length = std::min(length, (edge - 1 - at) / step[axis] + 1);
      if (step[axis] < 0 && at >= edge) length = std::min(length, (edge - at) / step[axis] + 1);
    }
    if (at < 0 || at >= from[axis]) {
      runs.push_back({node.operands[1], 0, 0, length});
    } else {
      runs.push_back(
          {node.operands[0], dot(first, strides), length > 1 ? dot(step, strides) : 0, length});
    }
    return length;
  });
  return runs;
}

ElementRange SizedGraph::line(Element element, ir::NodeId operand) const {
  const int axis = graph_[element.node].axes[0];
  const Dims strides = runtime::row_major_strides(shape(operand));
  Dims index = unflatten(element.position, shape(element.node));
  index[axis] = 0;
  return {operand, dot(index, strides), strides[axis], shape(operand)[axis]};
}

std::int64_t SizedGraph::along_axis(Element element) const {
  return unflatten(element.position, shape(element.node))[graph_[element.node].axes[0]];
}

Element SizedGraph::gathered(Element element, std::int64_t along) const {
  const ir::Node& node = graph_[element.node];
  Dims index = unflatten(element.position, shape(element.node));
  index[node.axes[0]] = along;
  return {node.operands[0], dot(index, runtime::row_major_strides(shape(node.operands[0])))};
}

ElementRange SizedGraph::prefix(Element element) const {
  const ir::Node& node = graph_[element.node];
  const Dims& extents = shape(element.node);
  const std::int64_t stride = runtime::row_major_strides(extents)[node.axes[0]];
  const std::int64_t before = element.position / stride % extents[node.axes[0]];
  return {node.operands[0], element.position - before * stride, stride, before + 1};
}

std::vector<ElementRange> SizedGraph::terms(Element element) const {
  const ir::Node& node = graph_[element.node];
  if (count(node.operands[0]) == 0) return {};
  switch (node.kind) {
    case NodeKind::reduce: return reduction_terms(element);
    case NodeKind::contract: return product_terms(element);
    case NodeKind::scan: return in_pieces(prefix(element));
    case NodeKind::argsort: return in_pieces(line(element, node.operands[0]));
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::map:
    case NodeKind::gather:
    case NodeKind::concat:
    case NodeKind::window:
    case NodeKind::update_slice:
    case NodeKind::scatter:
    case NodeKind::guard: break;
  }
  fail(ErrorKind::internal, "internal error: ", ir::primitive_name(node), " has no terms");
}

std::vector<ElementRange> SizedGraph::product_terms(Element element) const {
  const ir::Node& node = graph_[element.node];
  const Dims& result = shape(element.node);
  const std::int64_t m = result[result.size() - 2];
  const std::int64_t n = result.back();
  const std::int64_t k = shape(node.operands[0]).back();
  const std::int64_t row = element.position / n;
  const ElementRange a{node.operands[0], row * k, 1, k};
  const ElementRange b{node.operands[1], row / m * k * n + element.position % n, n, k};
  std::vector<ElementRange> ranges;
  for (std::int64_t i = 0; i < k; i += kMaxRangeLength) {
    ranges.insert(ranges.end(), {part_of(a, i), part_of(b, i)});
  }
  return ranges;
}

std::vector<ElementRange> SizedGraph::reduction_terms(Element element) const {
  const ir::Node& node = graph_[element.node];
  const ir::NodeId operand = node.operands[0];
  const Dims& extents = shape(operand);
  const Dims strides = runtime::row_major_strides(extents);
  Dims index = unflatten(element.position, shape(element.node));

  // The innermost reduced axes form one range, as long as they are adjacent. Each position along
  // the other reduced axes starts another such range.
  ElementRange range{operand, dot(index, strides)};
  std::vector<int> axes = node.axes;
  if (!axes.empty()) range.step = strides[axes.back()];
  for (; !axes.empty() && strides[axes.back()] == range.step * range.count; axes.pop_back()) {
    range.count *= extents[axes.back()];
  }
  Dims outer;
  StridedLayout starts{.offset = range.start};
  for (const int axis : axes) {
    outer.push_back(extents[axis]);
    starts.strides.push_back(strides[axis]);
  }
  std::vector<ElementRange> ranges;
  Cursor cursor(outer, starts);
  for (std::int64_t left = element_count(outer); left > 0; --left) {
    range.start = cursor.next();
    append_in_pieces(ranges, range);
  }
  return ranges;
}

}  // namespace andon::engine::guards
