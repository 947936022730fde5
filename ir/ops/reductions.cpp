// Reductions, and the running sum.
#include <algorithm>
#include <numeric>

#include "ir/ops/registry.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::Reduction;
using ir::Registration;

/// The axes as a sorted list, with negative ones counted from the end.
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
  if (keep || axes.keep) return result;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(list, axis)) shape.push_back(x.size(axis));
  }
  return op.reshaped(result, shape);
}

/// Reduces bools as the integers 0 and 1. Over an empty axis max gives the lowest integer and min
/// the highest, so `any` is false and `all` is true.
Value reduce_bools(const Op& op, Reduction reduction, const Value& x, const Axes& axes, bool keep) {
  return gt(reduce(op, reduction, cast(cast(x, boolean), i32), axes, keep), 0);
}

/// The primitive takes no i8 or u8, since its identities and its sums lie outside their range.
Value reduce_bytes(const Op& op, Reduction reduction, const Value& x, const Axes& axes, bool keep) {
  const ir::DTypeTraits& type = ir::traits(x.dtype());
  const Value wide = reduce(op, reduction, cast(x, i32), axes, keep);
  return cast(clip(wide, type.min_integer, type.max_integer), x.dtype());
}

Value extremum(const Op& op, Reduction reduction, const Value& x, const Axes& axes, bool keep) {
  for (const int axis : resolve(op, x, axes)) {
    op.require_le(1, x.size(axis), cat("axis ", axis, " is empty: ", op.show(x)));
  }
  if (ir::is_narrow_integer(x.dtype())) return reduce_bytes(op, reduction, x, axes, keep);
  return (x.dtype() == boolean ? reduce_bools : reduce)(op, reduction, x, axes, keep);
}

/// As ONNX's reductions define it. `max` and `min` follow NumPy, where an empty set is an error.
Value extremum_or_identity(const Op& op, Reduction reduction, const Operand& x, const Axes& axes) {
  const Value value = op.tensor(x);
  if (value.dtype() == boolean) op.fail("it takes only numbers, and ", op.show(value));
  return (ir::is_narrow_integer(value.dtype()) ? reduce_bytes : reduce)(op, reduction, value, axes,
                                                                        true);
}

Value max_or_lowest(const Operand& x, const Axes& axes) {
  const Op op("max_or_lowest", {x});
  return extremum_or_identity(op, Reduction::max, x, axes);
}
const Registration kMaxOrLowest(
    max_or_lowest, "max_or_lowest(x: Value, axis: Axes = None)",
    "As `max` with `keepdims`, but an empty axis gives -Inf or the lowest integer.");

Value min_or_highest(const Operand& x, const Axes& axes) {
  const Op op("min_or_highest", {x});
  return extremum_or_identity(op, Reduction::min, x, axes);
}
const Registration kMinOrHighest(
    min_or_highest, "min_or_highest(x: Value, axis: Axes = None)",
    "As `min` with `keepdims`, but an empty axis gives +Inf or the highest integer.");

Value as_number(const Value& x) { return x.dtype() == boolean ? cast(x, i64) : x; }

/// As in NumPy, sums of bools and of bytes are i64.
Value as_term(const Value& x) {
  return ir::is_narrow_integer(x.dtype()) ? cast(x, i64) : as_number(x);
}

Value flattened(const Op& op, const Value& x) { return op.reshaped(x, {ir::product(x.shape())}); }

}  // namespace

Value sum(const Operand& x, const Axes& axes, bool keep) {
  const Op op("sum", {x});
  return reduce(op, Reduction::sum, as_term(op.tensor(x)), axes, keep);
}
const Registration kSum(sum, "sum(x: Value, axis: Axes = None, keepdims: bool = False)",
                        "The sum over `axis`. That of bool, i8 or u8 is i64.");

Value max(const Operand& x, const Axes& axes, bool keep) {
  const Op op("max", {x});
  return extremum(op, Reduction::max, op.tensor(x), axes, keep);
}
const Registration kMax(max, "max(x: Value, axis: Axes = None, keepdims: bool = False)",
                        "The largest element over `axis`. An empty axis is an error.");

Value min(const Operand& x, const Axes& axes, bool keep) {
  const Op op("min", {x});
  return extremum(op, Reduction::min, op.tensor(x), axes, keep);
}
const Registration kMin(min, "min(x: Value, axis: Axes = None, keepdims: bool = False)",
                        "The smallest element over `axis`. An empty axis is an error.");

Value mean(const Operand& x, const Axes& axes, bool keep) {
  const Op op("mean", {x});
  const Value value = op.float_tensor(x);
  Size count = 1;
  for (const int axis : resolve(op, value, axes)) count = count * value.size(axis);
  // In f32, since neither the count nor the sum need fit 16 bits.
  return cast(sum(cast(value, f32), axes, keep) / count, value.dtype());
}
const Registration kMean(mean, "mean(x: Value, axis: Axes = None, keepdims: bool = False)",
                         "The mean over `axis`. Takes only floats.");

Value logsumexp(const Operand& x, const Axes& axes, bool keep) {
  const Op op("logsumexp", {x});
  const Value value = op.float_tensor(x);
  const Value wide = cast(value, f32);
  const Value top = reduce(op, Reduction::max, wide, axes, keepdims);
  const Value rest = log(sum(exp(wide - top), axes, keep));
  const Value shift = op.reshaped(top, rest.shape());
  // An infinite maximum is the answer by itself, and has made `rest` NaN.
  return cast(shift + where(isinf(shift), 0, rest), value.dtype());
}
const Registration kLogsumexp(
    logsumexp, "logsumexp(x: Value, axis: Axes = None, keepdims: bool = False)",
    "log(sum(exp(x))) over `axis`, without overflow. A row that is empty or all -Inf gives -Inf.");

Value any(const Operand& x, const Axes& axes, bool keep) {
  const Op op("any", {x});
  return reduce_bools(op, Reduction::max, op.tensor(x), axes, keep);
}
const Registration kAny(any, "any(x: Value, axis: Axes = None, keepdims: bool = False)",
                        "Whether any element over `axis` is nonzero.");

Value all(const Operand& x, const Axes& axes, bool keep) {
  const Op op("all", {x});
  return reduce_bools(op, Reduction::min, op.tensor(x), axes, keep);
}
const Registration kAll(all, "all(x: Value, axis: Axes = None, keepdims: bool = False)",
                        "Whether every element over `axis` is nonzero.");

Value argmax(const Operand& x, OptionalAxis axis, bool keep) {
  const Op op("argmax", {x});
  const Value value = as_number(op.tensor(x));
  if (!axis.axis) {
    return op.reshaped(argmax(flattened(op, value), 0),
                       Shape(keep || axis.keep ? value.rank() : 0, 1));
  }
  const int along = op.axis(*axis.axis, value);
  const Size length = value.size(along);
  // A lone element is its own maximum, and comparing it with itself would pass for a test for NaN.
  if (length == 1 && is_float(value.dtype())) {
    return reduce(op, Reduction::min, argsort(value, along), along, keep);
  }
  Shape column(value.rank() - along, 1);
  column[0] = length;
  const Value position =
      op.reshaped(op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {length}}), column);
  Value is_top = ge(value, max(value, along, keepdims));
  // As in NumPy, the first NaN wins. When guards are on, the one on `ge` reports it instead.
  if (is_float(value.dtype())) is_top = logical_or(is_top, isnan(value));
  return reduce(op, Reduction::min, where(is_top, position, length), along, keep);
}
const Registration kArgmax(
    argmax, "argmax(x: Value, axis: int | None = None, keepdims: bool = False)",
    "The first index of the largest element, as i64. With no axis, `x` is flattened.");

Value argmin(const Operand& x, OptionalAxis axis, bool keep) {
  const Op op("argmin", {x});
  const Value value = as_term(op.tensor(x));
  // The lowest integer has no negative, but it has a complement.
  return argmax(is_float(value.dtype()) ? neg(value) : bitwise_xor(value, -1), axis, keep);
}
const Registration kArgmin(
    argmin, "argmin(x: Value, axis: int | None = None, keepdims: bool = False)",
    "The first index of the smallest element, as i64. With no axis, `x` is flattened.");

Value var(const Operand& x, const Axes& axes, bool keep, std::int64_t ddof) {
  const Op op("var", {x});
  const Value value = op.float_tensor(x);
  Size count = 1;
  for (const int axis : resolve(op, value, axes)) count = count * value.size(axis);
  const Value wide = cast(value, f32);
  const Value centred = wide - mean(wide, axes, keepdims);
  return cast(sum(centred * centred, axes, keep) / max(count - ddof, 0), value.dtype());
}
const Registration kVar(
    var, "var(x: Value, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0)",
    "The variance over `axis`: the sum of squared deviations from the mean, divided by the count "
    "less `ddof`. Takes only floats.");

Value cumsum(const Operand& x, std::optional<int> axis) {
  const Op op("cumsum", {x});
  Value value = as_term(op.tensor(x));
  if (!axis) value = flattened(op, value);
  return op.add({.kind = ir::NodeKind::scan,
                 .dtype = value.dtype(),
                 .shape = value.shape(),
                 .axes = {op.axis(axis.value_or(0), value)}},
                {value});
}
const Registration kCumsum(
    cumsum, "cumsum(x: Value, axis: int | None = None)",
    "The running sum along `axis`, typed as `sum` is. With no axis, `x` is flattened.");

}  // namespace andon
