// Ops that pick each element of their result from one of several places.
#include <algorithm>

#include "ir/ops/registry.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Call;
using ir::NodeKind;
using ir::Op;
using ir::Registration;

/// A long concat becomes a tree, which the planner may cut where a kernel would grow too large.
constexpr std::size_t kMaxParts = 32;

Value join(const Op& op, std::span<const Value> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape();
  for (const Value& part : parts.subspan(1)) shape[axis] = shape[axis] + part.size(axis);
  return op.add(
      {.kind = NodeKind::concat, .dtype = parts[0].dtype(), .shape = shape, .axes = {axis}}, parts);
}

Value index_tensor(const Op& op, const Operand& indices) {
  Value value = op.tensor(indices, i64);
  if (!is_integer(value.dtype())) op.fail("indices must be integers, and ", op.show(value));
  return value;
}

/// `shape` is the result's. The operands have its rank, and broadcast to it on the other axes.
Value gather(const Op& op, const Value& x, const Value& indices, int axis, const Shape& shape,
             NegativeIndex negative) {
  Shape source = shape;
  source[axis] = x.size(axis);
  return op.add({.kind = NodeKind::gather,
                 .dtype = x.dtype(),
                 .shape = shape,
                 .wraps = negative == NegativeIndex::wrap,
                 .axes = {axis}},
                {op.expand(x, source), op.expand(indices, shape)});
}

}  // namespace

Value concat(const std::vector<Operand>& parts, int axis) {
  const Op op("concat", parts);
  const DType type = op.common_type(parts);
  std::vector<Value> values;
  values.reserve(parts.size());
  for (const Operand& part : parts) values.push_back(op.tensor(part, type));
  const Value first = values[0];
  const int along = op.axis(axis, first);
  for (Value& value : values) {
    const std::string what =
        cat("shapes differ on an axis other than ", along, ": ", op.show_pair(first, value));
    if (value.rank() != first.rank()) op.fail(what);
    Shape shape = first.shape();
    shape[along] = value.size(along);
    for (int i = 0; i < first.rank(); ++i) op.require_equal(shape[i], value.size(i), what);
    value = op.expand(value, shape);
  }
  while (values.size() > 1) {
    std::vector<Value> joined;
    for (std::size_t at = 0; at < values.size(); at += kMaxParts) {
      const std::size_t count = std::min(kMaxParts, values.size() - at);
      joined.push_back(join(op, std::span(values).subspan(at, count), along));
    }
    values = std::move(joined);
  }
  return values[0];
}
const Registration kConcat(concat, "concat(parts: Sequence[Value], axis: int = 0)",
                           "Joins the parts along `axis`.");

Value take(const Operand& x, const Operand& indices, std::optional<int> axis,
           NegativeIndex negative) {
  const Op op("take", {x, indices});
  Value source = op.tensor(x);
  if (!axis) source = op.reshaped(source, {ir::product(source.shape())});
  const int along = op.axis(axis.value_or(0), source);
  const Value picks = index_tensor(op, indices);
  const Shape pick_shape = picks.shape();

  const auto with_picks = [&](const Shape& middle) {
    Shape shape = source.shape();
    shape.insert(shape.erase(shape.begin() + along), middle.begin(), middle.end());
    return shape;
  };
  // The source is repeated along all of the indices' axes but the last, which does the picking.
  const Shape middle = pick_shape.empty() ? Shape{1} : pick_shape;
  Shape source_middle(middle.size(), 1);
  source_middle.back() = source.size(along);
  Shape spread(source.rank() - 1, 1);
  spread.insert(spread.begin() + along, middle.begin(), middle.end());
  const Value picked =
      gather(op, op.reshaped(source, with_picks(source_middle)), op.reshaped(picks, spread),
             along + static_cast<int>(middle.size()) - 1, with_picks(middle), negative);
  return op.reshaped(picked, with_picks(pick_shape));
}
const Registration kTake(
    take, "take(x: Value, indices: Value, axis: int | None = None, *, wrap: bool = True)",
    "The elements at `indices` along `axis`. With no axis, `x` is flattened. With `wrap`, negative"
    " indices count from the end. An index out of range is an error.");

Value take_along_axis(const Operand& x, const Operand& indices, int axis, NegativeIndex negative) {
  const Op op("take_along_axis", {x, indices});
  const Value source = op.tensor(x);
  const Value picks = index_tensor(op, indices);
  const int along = op.axis(axis, source);
  const std::string what = "shapes don't fit: " + op.show_pair(source, picks);
  if (source.rank() != picks.rank()) op.fail(what);
  Shape others = source.shape();
  others[along] = 1;
  return gather(op, source, picks, along, op.broadcast_shape(others, picks.shape(), what),
                negative);
}
const Registration kTakeAlongAxis(
    take_along_axis,
    "take_along_axis(x: Value, indices: Value, axis: int = -1, *, wrap: bool = True)",
    "As NumPy's, with `wrap` as for `take`.");

}  // namespace andon
