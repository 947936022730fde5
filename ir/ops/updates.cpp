// Ops that give a copy of a tensor with some of its elements changed.
#include "ir/ops/registry.hpp"

namespace andon {
namespace {

using ir::Call;
using ir::NodeKind;
using ir::Op;
using ir::Registration;

/// `values`, of the type of `x`, broadcast to `shape`.
Value values_for(const Op& op, const Value& x, const Operand& given, const Shape& shape) {
  const Value values = op.tensor(given, x.dtype());
  const std::string what = "the values don't fit: " + op.show_pair(x, values);
  if (values.dtype() != x.dtype() || values.rank() > x.rank()) op.fail(what);
  for (int back = 1; back <= values.rank(); ++back) {
    if (values.size(-back) != 1) op.require_equal(values.size(-back), shape.end()[-back], what);
  }
  return op.expand(values, shape);
}

Value scattered(const Op& op, const Value& x, const Operand& indices, const Operand& values,
                int axis, NegativeIndex negative, bool adds) {
  const Value picks = op.tensor(indices, i64);
  if (!is_integer(picks.dtype())) op.fail("indices must be integers, and ", op.show(picks));
  const int along = op.axis(axis, x);
  const std::string what = "shapes don't fit: " + op.show_pair(x, picks);
  if (picks.rank() != x.rank()) op.fail(what);
  Shape shape = x.shape();
  shape[along] = picks.size(along);
  for (int i = 0; i < x.rank(); ++i) {
    if (picks.size(i) != 1) op.require_equal(picks.size(i), shape[i], what);
  }
  const Value sources = values_for(op, x, values, shape);
  // Sums of f16 and bf16 are kept in f32, and those of bytes in i32, until the last value is added.
  const DType wide = adds ? ir::traits(x.dtype()).compute : x.dtype();
  const auto as = [](const Value& v, DType type) { return v.dtype() == type ? v : cast(v, type); };
  return as(op.add({.kind = NodeKind::scatter,
                    .dtype = wide,
                    .shape = x.shape(),
                    .wraps = negative == NegativeIndex::wrap,
                    .adds = adds,
                    .axes = {along}},
                   {as(x, wide), op.expand(picks, shape), as(sources, wide)}),
            x.dtype());
}

}  // namespace

Value update_slice(const Operand& x, const Operand& values, int axis, const Operand& start) {
  const Op op("update_slice", {x, values, start});
  const Value whole = op.tensor(x);
  const int along = op.axis(axis, whole);
  const Value given = op.tensor(values, whole.dtype());
  if (given.rank() != whole.rank()) op.fail("the ranks differ: ", op.show_pair(whole, given));
  Shape shape = whole.shape();
  const Size count = shape[along] = given.size(along);
  const Value part = values_for(op, whole, given, shape);

  if (const auto* first = std::get_if<Size>(&start.what)) {
    const std::string what = cat("a write of ", count, " elements from ", *first,
                                 " is not all within axis ", along, ": ", op.show(whole));
    op.require_le(0, *first, what);
    op.require_le(*first + count, whole.size(along), what);
    return op.add({.kind = NodeKind::update_slice,
                   .dtype = whole.dtype(),
                   .shape = whole.shape(),
                   .axes = {along},
                   .sizes = {*first}},
                  {whole, part});
  }
  const Value first = op.tensor(start);
  if (!is_integer(first.dtype()) || first.rank() != 0) {
    op.fail("the start must be a size, or an integer tensor of rank 0, and ", op.show(first, "it"));
  }
  Shape line(whole.rank(), 1);
  line[along] = count;
  const Value steps = op.add({.kind = NodeKind::iota, .dtype = i64, .shape = {count}});
  return scattered(op, whole, op.reshaped(steps + cast(first, i64), line), part, along,
                   NegativeIndex::error, false);
}
const Registration kUpdateSlice(
    [](const Call& call) {
      const bool is_operand = call.operands.size() == 3;
      if (is_operand && call.find<Size>("start")) call.op.fail("the start is given twice");
      return update_slice(call.operands[0], call.operands[1], call.get<int>("axis"),
                          is_operand ? call.operands[2] : Operand(call.get<Size>("start")));
    },
    "update_slice(x: Value, values: Value, axis: int, start: Dimension | Value)",
    "`x`, with `values` in place of its elements from `start` on along `axis`. `start` is a size, "
    "or an integer tensor of rank 0, which C passes as a third operand. A write past the end is an "
    "error.");

Value scatter(const Operand& x, const Operand& indices, const Operand& values, int axis,
              NegativeIndex negative) {
  const Op op("scatter", {x, indices, values});
  return scattered(op, op.tensor(x), indices, values, axis, negative, false);
}
const Registration kScatter(
    scatter, "scatter(x: Value, indices: Value, values: Operand, axis: int, *, wrap: bool = True)",
    "`x`, with `values` at `indices` along `axis`, as NumPy's `put_along_axis`. Of equal indices "
    "the last wins. `wrap` is as for `take`.");

Value scatter_add(const Operand& x, const Operand& indices, const Operand& values, int axis,
                  NegativeIndex negative) {
  const Op op("scatter_add", {x, indices, values});
  const Value target = op.tensor(x);
  if (target.dtype() == boolean) op.fail("it takes numbers, and ", op.show(target));
  return scattered(op, target, indices, values, axis, negative, true);
}
const Registration kScatterAdd(
    scatter_add,
    "scatter_add(x: Value, indices: Value, values: Operand, axis: int, *, wrap: bool = True)",
    "As `scatter`, but adds the values, in a fixed order. So every run gives the same bits.");

}  // namespace andon
