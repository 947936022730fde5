#include "runtime/guards/geometry.hpp"

#include <algorithm>
#include <cstdlib>

#include "runtime/strided.hpp"

namespace andon::runtime::guards {
namespace {

using namespace reference;
using ir::NodeKind;

/// Cuts a line into runs along which the index changes evenly, and gives `take` the first index of
/// each, the change, and the most elements that it may have. `take` returns how many it took.
template <typename Take>
void for_each_run(const Line& line, const Dims& shape, const Take& take) {
  Dims change = unflatten(std::abs(line.step), shape);
  if (line.step < 0) {
    for (std::int64_t& part : change) part = -part;
  }
  for (std::int64_t done = 0; done < line.count;) {
    Dims index = unflatten(line[done].position, shape);
    std::int64_t length = line.count - done;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (change[axis] == 0) continue;
      const std::int64_t room = change[axis] > 0 ? shape[axis] - 1 - index[axis] : index[axis];
      length = std::min(length, room / std::abs(change[axis]) + 1);
    }
    done += take(index, change, length);
  }
}

Line part_of(const Line& line, std::int64_t first) {
  return {line.node, line[first].position, line.step, std::min(kMaxLine, line.count - first)};
}

}  // namespace

void append_cut(std::vector<Line>& lines, const Line& line) {
  for (std::int64_t i = 0; i < line.count; i += kMaxLine) lines.push_back(part_of(line, i));
}

const Dims& Geometry::shape(ir::NodeId id) const {
  const auto [entry, added] = shapes_.try_emplace(id);
  if (added) entry->second = ir::concrete(graph_[id].shape, sizes_);
  return entry->second;
}

std::vector<Line> Geometry::offsets(const Line& line, const Placement& placement) const {
  std::vector<Line> runs;
  for_each_run(line, shape(line.node), [&](const Dims& index, const Dims& change, auto length) {
    runs.push_back({line.node, placement.offset + dot(index, placement.strides),
                    length > 1 ? dot(change, placement.strides) : 0, length});
    return length;
  });
  return runs;
}

std::vector<Line> Geometry::moved(const Line& line) const {
  const ir::Node& node = graph_[line.node];
  const ir::NodeId operand = node.operands[0];
  if (node.kind == NodeKind::concat) return concatenated(line);
  if (node.kind == NodeKind::reshape) return {{operand, line.start, line.step, line.count}};
  std::vector<Line> runs =
      offsets(line, through_view(graph_, node, {row_major_strides(shape(operand))}, sizes_));
  for (Line& run : runs) run.node = operand;
  return runs;
}

std::vector<Line> Geometry::concatenated(const Line& line) const {
  const ir::Node& node = graph_[line.node];
  const int axis = node.axes[0];
  std::vector<Line> runs;
  for_each_run(line, shape(line.node), [&](Dims& index, const Dims& change, std::int64_t length) {
    auto part = node.operands.begin();
    for (; index[axis] >= shape(*part)[axis]; ++part) index[axis] -= shape(*part)[axis];
    if (change[axis] != 0) {
      const std::int64_t room =
          change[axis] > 0 ? shape(*part)[axis] - 1 - index[axis] : index[axis];
      length = std::min(length, room / std::abs(change[axis]) + 1);
    }
    const Dims strides = row_major_strides(shape(*part));
    runs.push_back({*part, dot(index, strides), length > 1 ? dot(change, strides) : 0, length});
    return length;
  });
  return runs;
}

Element Geometry::gathered(Element element, std::int64_t along) const {
  const ir::Node& node = graph_[element.node];
  Dims index = unflatten(element.position, shape(element.node));
  index[node.axes[0]] = along;
  return {node.operands[0], dot(index, row_major_strides(shape(node.operands[0])))};
}

Line Geometry::prefix(Element element) const {
  const ir::Node& node = graph_[element.node];
  const Dims& extents = shape(element.node);
  const std::int64_t stride = row_major_strides(extents)[node.axes[0]];
  const std::int64_t before = element.position / stride % extents[node.axes[0]];
  return {node.operands[0], element.position - before * stride, stride, before + 1};
}

std::vector<Line> Geometry::terms(Element element) const {
  const ir::Node& node = graph_[element.node];
  const ir::NodeId operand = node.operands[0];
  std::vector<Line> lines;
  if (count(operand) == 0) return lines;

  if (node.kind == NodeKind::scan) {
    append_cut(lines, prefix(element));
    return lines;
  }
  if (node.kind == NodeKind::contract) {
    const Dims& result = shape(element.node);
    const std::int64_t m = result[result.size() - 2];
    const std::int64_t n = result.back();
    const std::int64_t k = shape(operand).back();
    const std::int64_t row = element.position / n;
    const Line a{operand, row * k, 1, k};
    const Line b{node.operands[1], row / m * k * n + element.position % n, n, k};
    for (std::int64_t i = 0; i < k; i += kMaxLine) {
      lines.insert(lines.end(), {part_of(a, i), part_of(b, i)});
    }
    return lines;
  }

  const Dims& extents = shape(operand);
  const Dims strides = row_major_strides(extents);
  Dims index = unflatten(element.position, shape(element.node));

  // The last reduced axes make one line as far as they are adjacent; the others count lines.
  Line line{operand, dot(index, strides)};
  std::vector<int> axes = node.axes;
  if (!axes.empty()) line.step = strides[axes.back()];
  for (; !axes.empty() && strides[axes.back()] == line.step * line.count; axes.pop_back()) {
    line.count *= extents[axes.back()];
  }
  Dims outer;
  Placement starts{.offset = line.start};
  for (const int axis : axes) {
    outer.push_back(extents[axis]);
    starts.strides.push_back(strides[axis]);
  }
  Cursor cursor(outer, starts);
  for (std::int64_t left = element_count(outer); left > 0; --left) {
    line.start = cursor.next();
    append_cut(lines, line);
  }
  return lines;
}

}  // namespace andon::runtime::guards
