// Padding and resizing, which pick each result from positions that they compute.
#include <array>

#include "ir/ops/images/windows.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

Value positions(const ir::Op& op, const Size& count) {
  return op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {count}});
}

/// What a mode other than `constant` puts before or after the last axis, which is longer than
/// `width`.
Value border(const ir::Op& op, const Value& x, const Size& width, PadMode mode, bool is_before) {
  const Size length = x.size(-1);
  if (mode == PadMode::circular || width == 0) {
    return narrow(x, -1, is_before ? length - width : 0, width);
  }
  if (mode == PadMode::reflect) return narrow(x, -1, is_before ? width : length - 2, width, -1);
  Shape shape = x.shape();
  shape.back() = width;
  return op.expand(narrow(x, -1, is_before ? 0 : length - 1, 1), shape);
}

Value pad_axis(const ir::Op& op, const Value& x, int axis, const Size& before, const Size& after,
               PadMode mode, double value) {
  if (before == 0 && after == 0) return x;
  const Size length = x.size(axis);
  const auto require = [&](const Size& low, const Size& high, std::string_view why) {
    op.require_le(low, high,
                  cat("a padding of ", Shape{before, after}, " doesn't fit axis ", axis, why, ": ",
                      op.show(x)));
  };
  require(0, before + length + after, "");
  if (mode == PadMode::constant) return ir::padded(op, x, axis, before, after, value);
  require(1, length, ", which is empty");
  if (mode == PadMode::reflect) {
    require(max(before, after), length - 1, ", which is reflected only once");
  }
  // A gather along the last axis would read each element by itself.
  if (axis == x.rank() - 1 && length.is_constant() && before.is_constant() && after.is_constant() &&
      std::min(before.value(), after.value()) >= 0 &&
      std::max(before.value(), after.value()) < length.value()) {
    return concat({border(op, x, before, mode, true), x, border(op, x, after, mode, false)}, axis);
  }
  Value at = positions(op, before + length + after) - before;
  if (mode == PadMode::replicate) {
    at = clip(at, 0, length - 1);
  } else if (mode == PadMode::reflect) {
    at = length - 1 - abs(length - 1 - abs(at));
  } else {
    require(0, min(before, after), ", which can't be cropped in this mode");
    at = mod(at, length);
  }
  return take(x, at, axis);
}

/// Repeats each element along an axis.
Value repeated(const ir::Op& op, const Value& x, int axis, const Size& times) {
  Shape split = x.shape();
  split.insert(split.begin() + axis + 1, 1);
  Shape spread = split;
  spread[axis + 1] = times;
  Shape shape = x.shape();
  shape[axis] = shape[axis] * times;
  return op.reshaped(op.expand(op.reshaped(x, split), spread), shape);
}

/// Keys's cubic kernel with the parameter -0.75, for the four elements around a position that lies
/// `t` past the second.
std::array<Value, 4> cubic_weights(const Value& t) {
  constexpr double kA = -0.75;
  const auto near = [](const Value& d) { return (d * (kA + 2) - (kA + 3)) * d * d + 1; };
  const auto far = [](const Value& d) { return (((d - 5) * d + 8) * d - 4) * kA; };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

Value interpolated(const ir::Op& op, const Value& x, int axis, const Size& count, ResizeMode mode,
                   bool align_corners) {
  // A result's position in x is a fraction of integers, so every device picks the same elements.
  const Size length = x.size(axis);
  const Size denominator = align_corners ? max(count - 1, 1) : max(2 * count, 1);
  Value numerator = align_corners ? positions(op, count) * (length - 1)
                                  : positions(op, count) * (2 * length) + (length - count);
  if (mode == ResizeMode::linear) numerator = maximum(numerator, 0);
  const Value below = floor_div(numerator, denominator);
  Shape column(x.rank() - axis, 1);
  column[0] = count;
  const Value t = op.reshaped(cast(numerator - below * denominator, f32) / denominator, column);
  const auto tap = [&](int offset) {
    return cast(take(x, clip(below + offset, 0, length - 1), axis), f32);
  };
  if (mode == ResizeMode::linear) return tap(0) * (1 - t) + tap(1) * t;
  const std::array<Value, 4> weights = cubic_weights(t);
  return tap(-1) * weights[0] + tap(0) * weights[1] + tap(1) * weights[2] + tap(2) * weights[3];
}

}  // namespace

Value pad(const Operand& x, const Shape& widths, PadMode mode, double value) {
  const ir::Op op("pad", {x});
  Value result = op.tensor(x);
  if (widths.size() % 2 != 0 || std::ssize(widths) / 2 > result.rank()) {
    op.fail("'pad' is ", widths, ", and needs a pair for each of the last axes: ", op.show(result));
  }
  if (mode != PadMode::constant && value != 0) op.fail("only the mode constant takes a 'value'");
  int axis = result.rank();
  for (std::size_t i = 0; i < widths.size(); i += 2) {
    result = pad_axis(op, result, --axis, widths[i], widths[i + 1], mode, value);
  }
  return result;
}
const ir::Registration kPad(
    [](const ir::Call& call) {
      constexpr std::array kModes{PadMode::constant, PadMode::reflect, PadMode::replicate,
                                  PadMode::circular};
      const int mode =
          ir::chosen_word(call, "mode", {"constant", "reflect", "replicate", "circular"});
      return pad(call.operands[0], call.get<Shape>("pad"), kModes.at(mode),
                 call.get<double>("value"));
    },
    R"(pad(x: Value, pad: Sequence[Dimension], mode: str = "constant", value: float = 0))",
    "As PyTorch's: `pad` has a pair for the last axis, then for the one before it, and so on. A "
    "negative entry crops. The modes are constant, reflect, replicate and circular.");

Value resize(const Operand& x, const Shape& size, ResizeMode mode, bool align_corners) {
  const ir::Op op("resize", {x});
  const Value value = mode == ResizeMode::nearest ? op.tensor(x) : op.float_tensor(x);
  if (std::ssize(size) > value.rank()) {
    op.fail("'size' is ", size, ", which has too many axes: ", op.show(value));
  }
  if (align_corners && mode == ResizeMode::nearest) {
    op.fail("the mode nearest doesn't take 'align_corners'");
  }
  Value result = value;
  for (int axis = value.rank(); axis-- > value.rank() - std::ssize(size);) {
    const Size& count = size.end()[axis - value.rank()];
    const Size length = value.size(axis);
    if (count == length) continue;
    op.require_le(0, count, cat("'size' is ", size, ", and can't be negative"));
    op.require_le(1, length, cat("axis ", axis, " is empty: ", op.show(value)));
    if (mode != ResizeMode::nearest) {
      result = interpolated(op, result, axis, count, mode, align_corners);
    } else if (const std::optional<Size> times = ir::exact_div(count, length)) {
      result = repeated(op, result, axis, *times);
    } else {
      result = take(result, floor_div(positions(op, count) * length, count), axis);
    }
  }
  return cast(result, value.dtype());
}
const ir::Registration kResize(
    [](const ir::Call& call) {
      constexpr std::array kModes{ResizeMode::nearest, ResizeMode::linear, ResizeMode::cubic};
      const int mode = ir::chosen_word(call, "mode", {"nearest", "linear", "cubic"});
      return resize(call.operands[0], call.get<Shape>("size"), kModes.at(mode),
                    call.get<bool>("align_corners"));
    },
    R"(resize(x: Value, size: Sequence[Dimension], mode: str = "nearest", )"
    "align_corners: bool = False)",
    "Gives the last axes these sizes, as PyTorch's `interpolate`. The modes are nearest, linear "
    "and cubic.");

}  // namespace andon
