// Ops that join tensors, cut them apart or pick their elements, written in the simpler ones.
#include <algorithm>

#include "ir/ops/registry.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Call;
using ir::Op;
using ir::Registration;

Value counting(const Op& op, const Size& count) {
  return op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {count}});
}

/// Zeroes the elements on one side of diagonal `k`. `keeps` compares a column with that diagonal's.
Value triangle(const Op& op, const Operand& x, const Operand& k,
               Value (*keeps)(const Operand&, const Operand&)) {
  const Value value = op.tensor(x);
  if (value.rank() < 2) op.fail("it takes matrices, and ", op.show(value));
  const Value shift = op.tensor(k, i64);
  if (!is_integer(shift.dtype()) || shift.rank() != 0) {
    op.fail("k must be an integer of rank 0, and ", op.show(shift, "it"));
  }
  const Value rows = op.reshaped(counting(op, value.size(-2)), {value.size(-2), 1});
  return where(keeps(counting(op, value.size(-1)) - rows, cast(shift, i64)), value, 0);
}

Operand diagonal_of(const Call& call) {
  return call.operands.size() > 1 ? call.operands[1] : Operand(call.get<Size>("k"));
}

}  // namespace

Value stack(const std::vector<Operand>& parts, int axis) {
  const Op op("stack", parts);
  const DType type = op.common_type(parts);
  const Value first = op.tensor(parts[0], type);
  const int rank = first.rank() + 1;
  if (axis < -rank || axis >= rank) {
    op.fail("axis ", axis, " is out of range for a result of rank ", rank);
  }
  const int along = axis < 0 ? axis + rank : axis;
  Shape layer = first.shape();
  layer.insert(layer.begin() + along, 1);
  std::vector<Operand> layers;
  for (const Operand& part : parts) {
    const Value value = op.tensor(part, type);
    const std::string what = "shapes differ: " + op.show_pair(first, value);
    if (value.rank() != first.rank()) op.fail(what);
    for (int i = 0; i < first.rank(); ++i) op.require_equal(first.size(i), value.size(i), what);
    layers.emplace_back(op.reshaped(op.expand(value, first.shape()), layer));
  }
  return concat(layers, along);
}
const Registration kStack(stack, "stack(parts: Sequence[Value], axis: int = 0)",
                          "Joins parts of one shape along a new axis.");

std::vector<Value> split(const Operand& x, int sections, int axis) {
  const Op op("split", {x});
  const Value value = op.tensor(x);
  const Size length = value.size(op.axis(axis, value));
  if (sections < 1) op.fail("the number of sections is ", sections, ", and must be at least 1");
  const Size each = floor_div(length, sections);
  op.require_equal(each * sections, length,
                   cat("axis ", axis, " has no ", sections, " equal sections: ", op.show(value)));
  std::vector<Value> parts;
  for (int i = 0; i < sections; ++i) parts.push_back(narrow(value, axis, each * i, each));
  return parts;
}

std::vector<Value> split_at(const Operand& x, const Shape& bounds, int axis) {
  const Op op("split", {x});
  std::vector<Value> parts;
  std::optional<Size> start;
  for (const Size& bound : bounds) {
    parts.push_back(slice(x, axis, start, bound));
    start = bound;
  }
  parts.push_back(slice(x, axis, start));
  return parts;
}

Value tril(const Operand& x, const Operand& k) {
  const Op op("tril", {x, k});
  return triangle(op, x, k, le);
}
const Registration kTril(
    [](const Call& call) { return tril(call.operands[0], diagonal_of(call)); },
    "tril(x: Value, k: Dimension | Value = 0)",
    "`x` with zeros above diagonal `k` of its last two axes. A positive `k` lies above the main "
    "diagonal.");

Value triu(const Operand& x, const Operand& k) {
  const Op op("triu", {x, k});
  return triangle(op, x, k, ge);
}
const Registration kTriu([](const Call& call) { return triu(call.operands[0], diagonal_of(call)); },
                         "triu(x: Value, k: Dimension | Value = 0)",
                         "`x` with zeros below diagonal `k` of its last two axes.");

Value take_nd(const Operand& x, const std::vector<Operand>& indices, const std::vector<int>& axes) {
  std::vector<Operand> operands{x};
  operands.insert(operands.end(), indices.begin(), indices.end());
  const Op op("take_nd", operands);
  Value source = op.tensor(x);
  const int count = static_cast<int>(indices.size());
  if (count == 0) op.fail("it needs at least one tensor of indices");
  if (!axes.empty() && axes.size() != indices.size()) {
    op.fail("it has ", count, " tensors of indices, and ", axes.size(), " axes");
  }
  std::vector<int> order;
  for (int i = 0; i < count; ++i) {
    order.push_back(op.axis(axes.empty() ? i : axes[i], source));
    if (i > 0 && order[i] <= order[i - 1]) op.fail("the axes must be in increasing order");
  }
  if (count == 1) return take(source, indices[0], order[0]);

  // Taking from a range wraps each index, and checks it against its own axis.
  Value flat = take(counting(op, source.size(order[0])), indices[0], 0);
  for (int i = 1; i < count; ++i) {
    const Size length = source.size(order[i]);
    flat = flat * length + take(counting(op, length), indices[i], 0);
  }
  int first = order[0];
  if (order.back() - first >= count) {
    for (int axis = 0; axis < source.rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    source = transpose(source, order);
    first = 0;
  }
  Shape merged = source.shape();
  const auto indexed = merged.begin() + first;
  *indexed = ir::product(Shape(indexed, indexed + count));
  merged.erase(indexed + 1, indexed + count);
  return take(op.reshaped(source, merged), flat, first);
}
const Registration kTakeNd(
    [](const Call& call) {
      return take_nd(call.operands[0], {call.operands.begin() + 1, call.operands.end()},
                     call.find<std::vector<int>>("axes").value_or(std::vector<int>()));
    },
    "take_nd(x: Value, *indices: Value, axes: Sequence[int] | None = None)",
    "As NumPy's `x[i, j]`: the indices broadcast, and each picks along one of `axes`, by default "
    "the first ones. Their shape takes the place of those axes if these are neighbours, and else "
    "comes first.");

}  // namespace andon
