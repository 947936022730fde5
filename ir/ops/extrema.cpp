// The largest and the smallest element of a set that may be empty, as ONNX's reductions define
// them. `max` and `min` follow NumPy, where an empty set is an error.
#include <algorithm>
#include <numeric>

#include "ir/ops/registry.hpp"

namespace andon {
namespace {

Value extremum_or_identity(const ir::Op& op, ir::Reduction reduction, const Operand& x,
                           const Axes& axes) {
  const Value value = op.tensor(x);
  if (value.dtype() == boolean) op.fail("it takes only numbers, and ", op.show(value));
  std::vector<int> list(value.rank());
  std::iota(list.begin(), list.end(), 0);
  if (axes.list) {
    list.clear();
    for (const int axis : *axes.list) list.push_back(op.axis(axis, value));
    std::ranges::sort(list);
    if (const auto twice = std::ranges::adjacent_find(list); twice != list.end()) {
      op.fail("axis ", *twice, " is given twice");
    }
  }
  return op.reduce(reduction, value, list);
}

Value max_or_lowest(const Operand& x, const Axes& axes) {
  const ir::Op op("max_or_lowest", {x});
  return extremum_or_identity(op, ir::Reduction::max, x, axes);
}
const ir::Registration kMaxOrLowest(
    max_or_lowest, "max_or_lowest(x: Value, axis: Axes = None)",
    "As `max` with `keepdims`, but an empty axis gives -Inf or the lowest integer.");

Value min_or_highest(const Operand& x, const Axes& axes) {
  const ir::Op op("min_or_highest", {x});
  return extremum_or_identity(op, ir::Reduction::min, x, axes);
}
const ir::Registration kMinOrHighest(
    min_or_highest, "min_or_highest(x: Value, axis: Axes = None)",
    "As `min` with `keepdims`, but an empty axis gives +Inf or the highest integer.");

}  // namespace
}  // namespace andon
