// Sorting, and the largest few.
#include "ir/ops/registry.hpp"

namespace andon {

using ir::Op;
using ir::Registration;

Value argsort(const Operand& x, int axis, bool descending, const std::optional<Size>& count) {
  const Op op("argsort", {x});
  const Value value = op.tensor(x);
  const int along = op.axis(axis, value);
  Shape shape = value.shape();
  if (count) {
    const std::string what =
        cat("axis ", along, " can't give ", *count, " elements: ", op.show(value));
    op.require_le(0, *count, what);
    op.require_le(*count, shape[along], what);
    shape[along] = *count;
  }
  return op.add({.kind = ir::NodeKind::argsort,
                 .dtype = i64,
                 .shape = shape,
                 .descending = descending,
                 .axes = {along}},
                {value});
}
const Registration kArgsort(
    argsort,
    "argsort(x: Value, axis: int = -1, descending: bool = False, count: Dimension | None = None)",
    "The indices, as i64, that sort `x` along `axis`. Equal elements keep their order, and NaN is "
    "the largest. `count` keeps the first few without sorting the rest.");

Value sort(const Operand& x, int axis, bool descending) {
  const Op op("sort", {x});
  return take_along_axis(x, argsort(x, axis, descending), axis, NegativeIndex::error);
}
const Registration kSort(sort, "sort(x: Value, axis: int = -1, descending: bool = False)",
                         "The elements in the order of `argsort`.");

Value top_k(const Operand& x, const Size& k, int axis) {
  const Op op("top_k", {x});
  return take_along_axis(x, argsort(x, axis, true, k), axis, NegativeIndex::error);
}
const Registration kTopK(
    top_k, "top_k(x: Value, k: Dimension, axis: int = -1)",
    "The `k` largest elements along `axis`, largest first. Their indices are `argsort` with "
    "`descending` and a `count` of `k`, and asking for both sorts once.");

}  // namespace andon
