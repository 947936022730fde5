// Pooling, as a reduction over the input's windows.
#include <limits>

#include "ir/ops/images/windows.hpp"
#include "ir/types/dtype.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

std::vector<ir::WindowAxis> pool_axes(const ir::Op& op, const Value& x,
                                      const std::vector<int>& kernel_size,
                                      const PoolOptions& options) {
  const std::vector<int> taps =
      ir::for_each_axis(op, "kernel_size", kernel_size, ir::spatial_rank(op, x));
  std::vector<ir::WindowAxis> axes = ir::window_axes(op, Shape(taps.begin(), taps.end()),
                                                     options.stride.empty() ? taps : options.stride,
                                                     options.padding, options.dilation);
  const std::string shown = op.show(x, "the input");
  for (const ir::WindowAxis& along : axes) {
    for (const Size& padding : {along.before, along.after}) {
      const std::string what = cat("a padding of ", padding, " must be at least 0, and below the ",
                                   along.span(), " elements that a window spans: ", shown);
      op.require_le(0, padding, what);
      op.require_le(padding + 1, along.span(), what);
    }
  }
  // Rounding the count up is as if there were more padding at the end.
  std::vector<ir::WindowAxis> counted = axes;
  for (ir::WindowAxis& along : counted) {
    if (options.ceil_mode) along.after = along.after + (along.stride - 1);
  }
  ir::count_windows(op, x, counted, shown);
  for (int i = 0; i < std::ssize(axes); ++i) {
    ir::WindowAxis& along = axes[i];
    along.count = counted[i].count;
    if (!options.ceil_mode) continue;
    // No window starts after the input's end.
    along.count = min(along.count, floor_div(along.before + x.size(2 + i) - 1, along.stride) + 1);
  }
  return axes;
}

/// How many taps of each window lie from `low` to before `high`, as a vector; or as a scalar if all
/// do.
Value taps_within(const ir::Op& op, const ir::WindowAxis& along, const Size& low,
                  const Size& high) {
  const Size reach = (along.count - 1) * along.stride + along.span() - along.before;
  if (ir::provably_le(low, -along.before) && ir::provably_le(reach, high)) {
    return op.tensor(along.taps, f32);
  }
  const Value start =
      op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {along.count}}) * along.stride -
      along.before;
  const auto taps_before = [&](const Size& edge) {
    Value count = edge + (along.dilation - 1) - start;
    if (along.dilation > 1) count = floor_div(count, along.dilation);
    return clip(count, 0, along.taps);
  };
  return cast(taps_before(high) - taps_before(low), f32);
}

PoolOptions pool_options(const ir::Call& call) {
  return {call.find<std::vector<int>>("stride").value_or(std::vector<int>()),
          call.get<Shape>("padding"), call.get<std::vector<int>>("dilation"),
          call.get<bool>("ceil_mode"), call.find<bool>("count_include_pad").value_or(true)};
}

}  // namespace

Value max_pool(const Operand& x, const std::vector<int>& kernel_size, const PoolOptions& options) {
  const ir::Op op("max_pool", {x});
  const Value value = op.tensor(x);
  if (value.dtype() == boolean) op.fail("it takes numbers, and ", op.show(value));
  const std::vector<ir::WindowAxis> axes = pool_axes(op, value, kernel_size, options);
  const Operand lowest = is_float(value.dtype()) ? Operand(-std::numeric_limits<double>::infinity())
                                                 : Operand(ir::traits(value.dtype()).min_integer);
  return max(ir::windows(op, value, 2, axes, lowest), ir::tap_axes(2, value.rank() - 2));
}
const ir::Registration kMaxPool(
    [](const ir::Call& call) {
      return max_pool(call.operands[0], call.get<std::vector<int>>("kernel_size"),
                      pool_options(call));
    },
    "max_pool(x: Value, kernel_size: int | Sequence[int], *, "
    "stride: int | Sequence[int] | None = None, padding: Dimension | Sequence[Dimension] = 0, "
    "dilation: int | Sequence[int] = 1, ceil_mode: bool = False)",
    "The largest element of each window, as in PyTorch. `stride` defaults to `kernel_size`.");

Value avg_pool(const Operand& x, const std::vector<int>& kernel_size, const PoolOptions& options) {
  const ir::Op op("avg_pool", {x});
  const Value value = op.float_tensor(x);
  const std::vector<ir::WindowAxis> axes = pool_axes(op, value, kernel_size, options);
  const int rank = value.rank() - 2;
  Value divisor = op.tensor(1);
  for (int i = 0; i < rank; ++i) {
    const ir::WindowAxis& along = axes[i];
    const Size length = value.size(2 + i);
    const Value taps = options.count_include_pad
                           ? taps_within(op, along, -along.before, length + along.after)
                           : taps_within(op, along, 0, length);
    Shape column(rank - i, 1);
    if (taps.rank() > 0) column[0] = along.count;
    divisor = divisor * op.reshaped(taps, column);
  }
  const Value total = sum(cast(ir::windows(op, value, 2, axes, 0), f32), ir::tap_axes(2, rank));
  return cast(total / divisor, value.dtype());
}
const ir::Registration kAvgPool(
    [](const ir::Call& call) {
      return avg_pool(call.operands[0], call.get<std::vector<int>>("kernel_size"),
                      pool_options(call));
    },
    "avg_pool(x: Value, kernel_size: int | Sequence[int], *, "
    "stride: int | Sequence[int] | None = None, padding: Dimension | Sequence[Dimension] = 0, "
    "dilation: int | Sequence[int] = 1, ceil_mode: bool = False, count_include_pad: bool = True)",
    "The mean of each window, otherwise as `max_pool`. Takes only floats.");

Value unfold(const Operand& x, int axis, const Size& size, int step) {
  const ir::Op op("unfold", {x});
  const Value value = op.tensor(x);
  const int first = op.axis(axis, value);
  ir::WindowAxis along{.taps = size, .stride = ir::for_each_axis(op, "step", {step}, 1)[0]};
  op.require_le(size, value.size(first),
                cat("a window of ", size, " is larger than axis ", first, ": ", op.show(value)));
  along.count = floor_div(value.size(first) - size, step) + 1;
  std::vector<int> order;
  for (int i = 0; i <= value.rank(); ++i) {
    if (i != first + 1) order.push_back(i);
  }
  order.push_back(first + 1);
  return transpose(ir::windows(op, value, first, std::span(&along, 1), 0), order);
}
const ir::Registration kUnfold(
    unfold, "unfold(x: Value, axis: int, size: Dimension, step: int = 1)",
    "As PyTorch's `Tensor.unfold`: `axis` numbers the windows, and a new last axis holds each "
    "one's elements. Nothing is copied.");

}  // namespace andon
