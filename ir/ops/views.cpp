// Ops that only change how a tensor is indexed, and copy nothing.
#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/ops/registry.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Call;
using ir::NodeKind;
using ir::Op;
using ir::Registration;

/// No axis is this long. Frameworks write "to the end" as the largest integer.
constexpr std::int64_t kBeyondAnyAxis = std::int64_t{1} << 60;

/// A slice's bound as a position, clamped to [low, length + low].
Size position(const Size& bound, const Size& length, int low) {
  if (bound.is_constant() && bound.value() >= kBeyondAnyAxis) return length + low;
  if (bound.is_constant() && bound.value() <= -kBeyondAnyAxis) return low;
  if (ir::provably_nonnegative(bound)) return min(bound, length + low);
  const Size is_negative = min(max(-bound, 0), 1);
  return min(max(bound + length * is_negative, low), length + low);
}

Value sliced(const Op& op, const Value& x, int axis, const Size& start, const Size& count,
             std::int64_t step) {
  // A huge step would overflow when it is multiplied by a stride. With at most one element the step
  // doesn't matter. When the count is known only at run time, a gather replaces the slice.
  if (ir::provably_le(count, 1)) step = 1;
  if (!count.is_constant() && (step > ir::kLongestStep || step < -ir::kLongestStep)) {
    const Value steps = op.add({.kind = NodeKind::iota, .dtype = i64, .shape = {count}});
    return take(x, steps * step + start, axis, NegativeIndex::error);
  }
  ir::Node node{.kind = NodeKind::slice,
                .dtype = x.dtype(),
                .shape = x.shape(),
                .sizes = Shape(x.rank(), 0),
                .steps = Dims(x.rank(), 1)};
  node.shape[axis] = count;
  node.sizes[axis] = start;
  node.steps[axis] = step;
  return op.add(std::move(node), {x});
}

}  // namespace

Value transpose(const Operand& x, const std::vector<int>& axes) {
  const Op op("transpose", {x});
  const Value value = op.tensor(x);
  std::vector<int> identity(value.rank());
  std::iota(identity.begin(), identity.end(), 0);
  std::vector<int> order;
  order.reserve(identity.size());
  for (const int axis : axes) order.push_back(op.axis(axis, value));
  if (axes.empty()) {
    order = identity;
    if (value.rank() >= 2) std::swap(order[value.rank() - 1], order[value.rank() - 2]);
  }
  if (!std::ranges::is_permutation(order, identity)) {
    op.fail("the axes ", Dims(axes.begin(), axes.end()),
            " don't name each axis once: ", op.show(value));
  }
  Shape shape;
  for (const int axis : order) shape.push_back(value.size(axis));
  return op.add({.kind = NodeKind::permute, .dtype = value.dtype(), .shape = shape, .axes = order},
                {value});
}
const Registration kTranspose(transpose, "transpose(x: Value, axes: Sequence[int] | None = None)",
                              "Permutes the axes. With no `axes`, swaps the last two.");

Value reshape(const Operand& x, const Shape& shape) {
  const Op op("reshape", {x});
  const Value value = op.tensor(x);
  const Size count = ir::product(value.shape());
  Shape result = shape;
  if (const auto rest = std::ranges::find(result, Size(-1)); rest != result.end()) {
    if (std::ranges::count(result, Size(-1)) > 1) op.fail("only one size of ", shape, " may be -1");
    *rest = 1;
    const Size others = ir::product(result);
    if (others == 0) op.fail("the -1 in ", shape, " could be anything beside a 0");
    *rest = floor_div(count, others);
  }
  if (ir::product(result) != count) {
    op.require_equal(ir::product(result), count,
                     cat("the shape ", shape, " has another number of elements: ", op.show(value)));
  }
  return op.reshaped(value, result);
}
const Registration kReshape(reshape, "reshape(x: Value, shape: Sequence[Dimension])",
                            "The same elements in another shape. One size may be -1.");

Value broadcast_to(const Operand& x, const Shape& shape) {
  const Op op("broadcast_to", {x});
  const Value value = op.tensor(x);
  const std::string what = cat(op.show(value), ", which doesn't broadcast to ", shape);
  if (value.rank() > std::ssize(shape)) op.fail(what);
  for (int back = 1; back <= value.rank(); ++back) {
    if (value.size(-back) != 1) op.require_equal(value.size(-back), shape.end()[-back], what);
  }
  return op.expand(value, shape);
}
const Registration kBroadcastTo(broadcast_to, "broadcast_to(x: Value, shape: Sequence[Dimension])",
                                "Repeats `x` to fill `shape`.");

Value slice(const Operand& x, int axis, const std::optional<Size>& start,
            const std::optional<Size>& stop, std::int64_t step) {
  const Op op("slice", {x});
  const Value value = op.tensor(x);
  const int along = op.axis(axis, value);
  if (step == 0) op.fail("the step is 0");
  step = std::clamp(step, -kBeyondAnyAxis, kBeyondAnyAxis);
  const Size length = value.size(along);
  const bool forward = step > 0;
  const Size first = start.value_or(forward ? 0 : kBeyondAnyAxis);
  // A start past the end gives no elements whether it is clamped or not, and is simpler if not.
  const bool stays_unclamped = forward && !length.is_constant() &&
                               ir::provably_nonnegative(first) &&
                               ir::estimate(first) <= ir::kLongestStep;
  const Size begin = stays_unclamped ? first : position(first, length, forward ? 0 : -1);
  const Size end =
      position(stop.value_or(forward ? kBeyondAnyAxis : -kBeyondAnyAxis), length, forward ? 0 : -1);
  const Size span = max(forward ? end - begin : begin - end, 0);

  const std::int64_t stride = std::abs(step);
  const Size count =
      stride == kBeyondAnyAxis ? min(span, 1) : floor_div(span + (stride - 1), stride);
  return sliced(op, value, along, begin, count, step);
}
const Registration kSlice(
    [](const Call& call) {
      return slice(call.operands[0], call.find<int>("axis").value_or(0), call.find<Size>("start"),
                   call.find<Size>("stop"), call.get<std::int64_t>("step"));
    },
    "slice(x: Value, axis: int, start: Dimension | None = None, stop: Dimension | None = None, "
    "step: int = 1)",
    "As Python's `x[start:stop:step]` along `axis`: bounds are clamped. In text and in C, `axis` "
    "defaults to 0.");

Value narrow(const Operand& x, int axis, const Size& start, const Size& size, std::int64_t step) {
  const Op op("narrow", {x});
  const Value value = op.tensor(x);
  const int along = op.axis(axis, value);
  if (step == 0) op.fail("the step is 0");
  const std::string what = cat(size, " elements from ", start, " with step ", step,
                               " are not all within axis ", along, ": ", op.show(value));
  const Size any = min(size, 1);
  const Size last = start + (size - 1) * step;
  op.require_le(0, any * (step > 0 ? start : last), what);
  op.require_le(step == 1 ? start + size : any * ((step > 0 ? last : start) + 1), value.size(along),
                what);
  return sliced(op, value, along, start, size, step);
}
const Registration kNarrow(
    [](const Call& call) {
      return narrow(call.operands[0], call.find<int>("axis").value_or(0),
                    call.find<Size>("start").value_or(0), call.get<Size>("size"),
                    call.get<std::int64_t>("step"));
    },
    "narrow(x: Value, axis: int, start: Dimension, size: Dimension, step: int = 1)",
    "Exactly `size` elements from `start`. Where `slice` would clamp, this is an error. In text "
    "and in C, `axis` and `start` default to 0.");

}  // namespace andon
