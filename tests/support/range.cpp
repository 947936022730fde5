#include "tests/support/range.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/types/dtype.hpp"
#include "support/strings.hpp"

namespace andon::test {
namespace {

using ir::Number;
using ir::ScalarOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<float>::max();
constexpr double kUlp = 0x1p-23;
/// A device may flush anything smaller to zero.
constexpr double kTiny = 0x1p-125;

double finite_magnitude(const Range& x) {
  const auto part = [](double end) { return std::isfinite(end) ? std::abs(end) : 0; };
  return std::max(part(x.low), part(x.high));
}

bool is_exact_in(const Range& x, DType dtype) {
  return x.only_nan() || (x.low == x.high && ir::round_to(dtype, x.low) == x.low &&
                          (x.low == 0 || std::abs(x.low) >= kTiny));
}

/// Widens a range by a relative and an absolute error. The relative part never moves an end across
/// zero, so a sum of squares still has a square root.
Range widened(Range x, double relative, double absolute = 0) {
  x.identity = 0;
  if (x.only_nan()) return x;
  const auto lowered = [&](double end) {
    end = end * (end > 0 ? 1 - relative : 1 + relative) - absolute;
    if (end != 0 && std::abs(end) < kTiny) return end > 0 ? 0 : -kTiny;
    return std::abs(end) > kLargest ? std::copysign(kInfinity, end) : end;
  };
  x.low = lowered(x.low);
  x.high = -lowered(-x.high);
  return x;
}

/// The points of a range at which any op that is monotonic on each side of zero has its extremes.
class Corners {
 public:
  Corners() : count_(1) {}
  Corners(const Range& x, DType dtype) {
    if (!is_float(dtype)) {
      points_[count_++].integer = x.is_known() ? x.integer : 0;
      if (!x.is_known()) points_[count_++].integer = 1;
      return;
    }
    if (x.nan) add(std::numeric_limits<double>::quiet_NaN());
    if (x.only_nan()) return;
    add(x.low);
    if (x.high != x.low) add(x.high);
    for (const double inner : {-kLargest, kLargest}) {
      if (x.low < inner && inner < x.high) add(inner);
    }
    if (x.low > 0 || x.high < 0) return;
    add(0.0);
    add(-0.0);
  }
  const Number* begin() const { return points_.data(); }
  const Number* end() const { return points_.data() + count_; }

 private:
  void add(double point) { points_[count_++].real = point; }
  std::array<Number, 7> points_{};
  std::size_t count_ = 0;
};

Range at_corners(ScalarOp op, DType operand, DType result, std::span<const Range> operands) {
  const Corners seconds = operands.size() > 1 ? Corners(operands[1], operand) : Corners();
  Range all;
  bool first = true;
  for (const Number a : Corners(operands[0], operand)) {
    for (const Number b : seconds) {
      const std::array pair{a, b};
      const Range one = Range::of(
          ir::evaluate(op, operand, result, std::span(pair).first(operands.size())), result);
      all = first ? one : either(all, one, result);
      first = false;
    }
  }
  return all;
}

Range periodic(ScalarOp op, const Range& x) {
  if (x.only_nan()) return x;
  if (!x.is_finite()) return {.low = -1, .high = 1, .nan = true};
  const double middle = (x.low + x.high) / 2;
  const double value = op == ScalarOp::sin ? std::sin(middle) : std::cos(middle);
  const double radius = (x.high - x.low) / 2 + 8 * kUlp;
  return {.low = value - radius, .high = value + radius};
}

Range compared(ScalarOp op, DType operand, std::span<const Range> operands) {
  const Range& a = operands[0];
  const Range& b = operands[1];
  if (a.identity != 0 && a.identity == b.identity && !a.nan) {
    const bool holds = op == ScalarOp::eq || op == ScalarOp::le || op == ScalarOp::ge;
    return Range::of({.integer = holds ? 1 : 0}, boolean);
  }
  const bool may_meet = a.low <= b.high && b.low <= a.high && !(a.is_known() && b.is_known());
  if ((op == ScalarOp::eq || op == ScalarOp::ne) && may_meet) return Range::anything(boolean);
  return at_corners(op, operand, boolean, operands);
}

/// The error of a float op whose exact results are `exact`.
Range with_error(ScalarOp op, const Range& exact, std::span<const Range> operands, DType result) {
  const Range& a = operands.front();
  const Range& b = operands.back();
  const bool known = a.is_known() && b.is_known();
  using enum ScalarOp;
  const bool is_exact = known && is_exact_in(exact, f32);
  if (op == add || op == sub) {
    if (is_exact) return exact;
    const bool keeps_sign = op == add && a.low >= 0 && b.low >= 0;
    // Where the operands may cancel, the error scales with them, since a sum may be reassociated.
    const double cancelled = std::min(finite_magnitude(a), finite_magnitude(b));
    return widened(exact, 2 * kUlp, keeps_sign ? 0 : 2 * kUlp * cancelled);
  }
  if (op == mul) return is_exact ? exact : widened(exact, 2 * kUlp);
  if (op == floor_div || op == mod) {
    if (!at_corners(floor_div, f32, f32, operands).is_known()) return Range::anything(result);
    // From here on, the rounding errors of an f32 quotient can reach the next whole number.
    const bool may_be_off = op == floor_div && finite_magnitude(exact) > 0x1p21;
    return is_exact && !may_be_off ? exact : widened(exact, 4 * kUlp);
  }
  // Just above the subnormal numbers, a device may flush a term of erf's polynomial to zero.
  if (op == erf) return widened(exact, 8 * kUlp, a.high == 0 && a.low == 0 ? 0 : kTiny);
  // The next four allow the errors that Vulkan allows in a device's built-in functions.
  if (op == exp) return widened(exact, (4 + 2 * std::min(finite_magnitude(a), 104.0)) * kUlp);
  if (op == log) return widened(exact, 4 * kUlp, 0x1p-21);
  if (op == pow) {
    // An odd exponent may lie between the corners, and gives -Inf for a base of -0.
    if ((a.low < 0 || (a.low == 0 && b.low < 0)) && !b.is_known()) return Range::anything(result);
    // pow(1, NaN) is 1, and a base of 1 may lie between the corners.
    if (b.nan && a.low <= 1 && 1 <= a.high) return Range::anything(result);
    return widened(exact, 128 * kUlp);
  }
  Range general = widened(exact, 8 * kUlp);
  const bool inverse_is_flushed = op == div && finite_magnitude(b) > 0x1p126;
  if (inverse_is_flushed && !a.is_finite()) general.nan = true;
  return inverse_is_flushed ? either(general, Range{}, result) : general;
}

}  // namespace

Range Range::of(Number value, DType dtype) {
  const double real = ir::as_real(value, dtype);
  if (std::isnan(real)) return {.low = kInfinity, .high = -kInfinity, .nan = true};
  return {.low = real, .high = real, .integer = is_float(dtype) ? 0 : value.integer};
}

Range Range::anything(DType dtype) {
  if (dtype == boolean) return {.low = 0, .high = 1};
  if (is_integer(dtype)) return {.low = -0x1p63, .high = 0x1p63};
  return {.low = -kInfinity, .high = kInfinity, .nan = true};
}

bool Range::is_finite() const { return !nan && std::isfinite(low) && std::isfinite(high); }

bool Range::is_sharp() const {
  return is_known() || (is_finite() && high - low < 0.1 * std::max(0.5, std::abs(low)));
}

bool Range::holds(Number value, DType dtype) const {
  if (!is_float(dtype)) return !is_known() || value.integer == integer;
  return std::isnan(value.real) ? nan : low <= value.real && value.real <= high;
}

std::string Range::to_string(DType dtype) const {
  if (only_nan()) return "nan";
  if (is_known()) return is_float(dtype) ? cat(low) : cat(integer);
  return cat(low, " to ", high, nan ? ", or nan" : "");
}

Range either(const Range& a, const Range& b, DType dtype) {
  if (!is_float(dtype)) {
    const bool same = a.is_known() && b.is_known() && a.integer == b.integer;
    return same ? a : Range::anything(dtype);
  }
  return {.low = std::min(a.low, b.low), .high = std::max(a.high, b.high), .nan = a.nan || b.nan};
}

Range maybe_rounded(const Range& x, DType dtype) {
  return !is_float(dtype) || is_exact_in(x, dtype) ? x : with_rounding_error(x, dtype);
}

Range with_rounding_error(const Range& x, DType dtype) {
  if (dtype == f32 || x.only_nan()) return x;
  // Widen by a whole rounding error, and not just to the rounded ends, since a rewrite may move a
  // scale factor across the rounding.
  Range wide = widened(x, ir::traits(dtype).epsilon / 2);
  wide.low = std::min(wide.low, ir::round_to(dtype, wide.low));
  wide.high = std::max(wide.high, ir::round_to(dtype, wide.high));
  return wide;
}

Range map_ranges(ScalarOp op, DType operand, DType result, std::span<const Range> operands) {
  const Range& a = operands.front();
  const Range& b = operands.back();
  if (op == ScalarOp::where) {
    if (!a.is_known()) return either(operands[1], operands[2], result);
    return a.integer != 0 ? operands[1] : operands[2];
  }
  if (is_integer(operand) && !(a.is_known() && b.is_known())) return Range::anything(result);
  if (!is_float(operand)) {
    // A bitcast may give a subnormal number, which the next op may flush.
    const Range exact = at_corners(op, operand, result, operands);
    return op == ScalarOp::bitcast ? widened(exact, 0) : exact;
  }
  switch (op) {
    case ScalarOp::sin:
    case ScalarOp::cos: return maybe_rounded(periodic(op, a), result);
    case ScalarOp::eq:
    case ScalarOp::ne:
    case ScalarOp::lt:
    case ScalarOp::le:
    case ScalarOp::gt:
    case ScalarOp::ge: return compared(op, operand, operands);
    case ScalarOp::maximum:
    case ScalarOp::minimum:
      if (!a.nan && !b.nan && (a.low > b.high || b.low > a.high)) {
        return (a.low > b.high) == (op == ScalarOp::maximum) ? a : b;
      }
      return at_corners(op, operand, result, operands);
    case ScalarOp::neg:
    case ScalarOp::abs:
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::trunc:
    case ScalarOp::round:
    case ScalarOp::isnan:
    case ScalarOp::isinf:
    case ScalarOp::cast: return at_corners(op, operand, result, operands);
    case ScalarOp::bitcast:
      // A range says nothing of a zero's sign or of a NaN's bits.
      return a.is_known() && std::abs(a.low) >= kTiny && !a.only_nan()
                 ? at_corners(op, operand, result, operands)
                 : Range::anything(result);
    case ScalarOp::add:
    case ScalarOp::sub:
    case ScalarOp::mul:
    case ScalarOp::div:
    case ScalarOp::floor_div:
    case ScalarOp::mod:
    case ScalarOp::pow:
    case ScalarOp::exp:
    case ScalarOp::log:
    case ScalarOp::sqrt:
    case ScalarOp::rsqrt:
    case ScalarOp::tanh:
    case ScalarOp::erf:
      return maybe_rounded(
          with_error(op, at_corners(op, operand, result, operands), operands, result), result);
    // `where` is handled above. The others take no floats, or occur only inside kernels.
    case ScalarOp::where:
    case ScalarOp::bitwise_and:
    case ScalarOp::bitwise_or:
    case ScalarOp::bitwise_xor:
    case ScalarOp::logical_and:
    case ScalarOp::logical_or:
    case ScalarOp::logical_not:
    case ScalarOp::fma:
    case ScalarOp::quotient:
    case ScalarOp::shift_left:
    case ScalarOp::shift_right: break;
  }
  fail(ErrorKind::internal, "no error bound for ", ir::info(op).name, " of floats");
}

void RangeSum::add(const Range& term) {
  if (!term.is_finite()) {
    special_ = map_ranges(ScalarOp::add, f32, f32, std::array{special_, term});
    return;
  }
  low_ += term.low;
  high_ += term.high;
  magnitude_ += std::max(-term.low, term.high);
  rises_ += std::max(term.high, 0.0);
  falls_ += std::max(-term.low, 0.0);
  ++terms_;
  whole_ = whole_ && term.low == term.high && std::floor(term.low) == term.low;
  nonnegative_ = nonnegative_ && term.low >= 0;
}

void RangeSum::add_product(const Range& a, const Range& b) {
  if (!a.is_finite() || !b.is_finite()) {
    add(map_ranges(ScalarOp::mul, f32, f32, std::array{a, b}));
    return;
  }
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  add({.low = low, .high = high});
}

Range RangeSum::result() const {
  Range finite{.low = low_, .high = high_};
  if (!whole_ || magnitude_ > 0x1p24) {
    // Long sums are blocked, so the error stops growing with their length.
    const auto terms = static_cast<double>(terms_);
    finite = widened(finite, 0, (4 + std::min(terms, 64.0)) * kUlp * magnitude_ + terms * kTiny);
    if (nonnegative_) finite.low = std::max(finite.low, 0.0);
  }
  // In some order the terms of one sign come first. If they overflow, so does the whole sum, and it
  // is NaN if those of the other sign overflow too, in a partial sum of their own.
  if (rises_ > kLargest) finite.high = kInfinity;
  if (falls_ > kLargest) finite.low = -kInfinity;
  finite.nan = rises_ > kLargest && falls_ > kLargest;
  if (special_.is_finite()) return finite;
  return map_ranges(ScalarOp::add, f32, f32, std::array{special_, finite});
}

}  // namespace andon::test
