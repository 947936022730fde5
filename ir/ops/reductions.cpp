#include <algorithm>
#include <numeric>

#include "ir/ops/builder.hpp"
#include "ir/size_algebra.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::Reduction;

std::vector<int> resolve(const Op& op, const Value& x, const Axes& axes) {
  std::vector<int> list;
  if (!axes.list) {
    list.resize(x.rank());
    std::iota(list.begin(), list.end(), 0);
    return list;
  }
  for (const int axis : *axes.list) list.push_back(op.axis(axis, x));
  std::ranges::sort(list);
  if (const auto twice = std::ranges::adjacent_find(list); twice != list.end()) {
    op.fail("axis ", *twice, " is given twice");
  }
  return list;
}

Value reduce(const Op& op, Reduction reduction, const Value& x, const Axes& axes, bool keep) {
  const std::vector<int> list = resolve(op, x, axes);
  Value result = op.reduce(reduction, x, list);
  if (keep) return result;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(list, axis)) shape.push_back(x.size(axis));
  }
  return op.reshaped(result, shape);
}

/// Bools reduce as 0 and 1; over nothing, the identities compare as `any` and `all` need.
Value reduce_truth(const Op& op, Reduction reduction, const Value& x, const Axes& axes, bool keep) {
  return gt(reduce(op, reduction, cast(cast(x, boolean), i32), axes, keep), 0);
}

Value extremum(const Op& op, Reduction reduction, const Value& x, const Axes& axes, bool keep) {
  for (const int axis : resolve(op, x, axes)) {
    op.require_le(1, x.size(axis), ir::cat("axis ", axis, " is empty: ", op.show(x)));
  }
  return (x.dtype() == boolean ? reduce_truth : reduce)(op, reduction, x, axes, keep);
}

Value countable(const Value& x) { return x.dtype() == boolean ? cast(x, i64) : x; }

Value flattened(const Op& op, const Value& x) { return op.reshaped(x, {ir::product(x.shape())}); }

}  // namespace

Value sum(const Operand& x, const Axes& axes, bool keep) {
  const Op op("sum", {x});
  return reduce(op, Reduction::sum, countable(op.tensor(x)), axes, keep);
}

Value max(const Operand& x, const Axes& axes, bool keep) {
  const Op op("max", {x});
  return extremum(op, Reduction::max, op.tensor(x), axes, keep);
}

Value min(const Operand& x, const Axes& axes, bool keep) {
  const Op op("min", {x});
  return extremum(op, Reduction::min, op.tensor(x), axes, keep);
}

Value mean(const Operand& x, const Axes& axes, bool keep) {
  const Op op("mean", {x});
  const Value value = op.float_tensor(x);
  Size count = 1;
  for (const int axis : resolve(op, value, axes)) count = count * value.size(axis);
  // In f32, since neither the count nor the sum need fit 16 bits.
  return cast(sum(cast(value, f32), axes, keep) / count, value.dtype());
}

Value any(const Operand& x, const Axes& axes, bool keep) {
  const Op op("any", {x});
  return reduce_truth(op, Reduction::max, op.tensor(x), axes, keep);
}

Value all(const Operand& x, const Axes& axes, bool keep) {
  const Op op("all", {x});
  return reduce_truth(op, Reduction::min, op.tensor(x), axes, keep);
}

Value argmax(const Operand& x, std::optional<int> axis, bool keep) {
  const Op op("argmax", {x});
  const Value value = countable(op.tensor(x));
  if (!axis) {
    return op.reshaped(argmax(flattened(op, value), 0), Shape(keep ? value.rank() : 0, 1));
  }
  const int along = op.axis(*axis, value);
  const Size length = value.size(along);
  Shape column(value.rank() - along, 1);
  column[0] = length;
  const Value position =
      op.reshaped(op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {length}}), column);
  Value is_top = ge(value, max(value, along, keepdims));
  // As in NumPy, the first NaN wins. A row that holds one has a NaN max, which `ge` is guarded for.
  if (is_float(value.dtype())) is_top = logical_or(is_top, isnan(value));
  return reduce(op, Reduction::min, where(is_top, position, length), along, keep);
}

Value cumsum(const Operand& x, std::optional<int> axis) {
  const Op op("cumsum", {x});
  Value value = countable(op.tensor(x));
  if (!axis) value = flattened(op, value);
  return op.add({.kind = ir::NodeKind::scan,
                 .dtype = value.dtype(),
                 .shape = value.shape(),
                 .axes = {op.axis(axis.value_or(0), value)}},
                {value});
}

}  // namespace andon
