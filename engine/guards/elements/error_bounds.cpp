#include "engine/guards/elements/error_bounds.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "engine/reference/numerics.hpp"
#include "ir/types/dtype.hpp"
#include "support/strings.hpp"

namespace andon::engine::guards {
namespace {

using ir::ScalarOp;
using reference::ErrorScale;
using reference::Singularity;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
constexpr double kSmallestNormal = std::numeric_limits<float>::min();

double distance(double a, double b) {
  if (a == b) return 0;
  const double gap = std::abs(a - b);
  return std::isnan(gap) ? kUnbounded : gap;
}

/// Whether the operands' error intervals contain a jump or a pole of the op. Evaluating the op at
/// the ends of the intervals would not reveal one.
bool spans_jump(ScalarOp op, std::span<const BoundedValue> operands) {
  const auto may_be_zero = [](const BoundedValue& x) {
    return x.error > 0 && x.error >= std::abs(x.number.real);
  };
  const BoundedValue& a = operands.front();
  const BoundedValue& b = operands.back();
  switch (reference::numerics(op).singularity) {
    case Singularity::none: return false;
    case Singularity::equal_operands:
      return may_be_zero({{.real = a.number.real - b.number.real}, a.error + b.error});
    case Singularity::zero_divisor: return may_be_zero(b);
    case Singularity::zero_base: return b.number.real < 0 && may_be_zero(a);
    case Singularity::period: return a.error > 1;
  }
  unhandled_enumerator();
}

/// What the op itself may add to the error, in units of epsilon.
double own_error(ScalarOp op, std::span<const BoundedValue> operands, double result) {
  const double magnitude = std::abs(result);
  switch (reference::numerics(op).error) {
    case ErrorScale::result: return magnitude;
    case ErrorScale::exponential:
      return magnitude * (1 + std::abs(std::log(magnitude + kSmallestNormal)) / 16);
    case ErrorScale::absolute_near_zero: return std::max(magnitude, 0.1);
    case ErrorScale::argument: return std::max(1.0, std::abs(operands[0].number.real) / 64);
    case ErrorScale::terms:
      return std::abs(operands[0].number.real) + std::abs(operands[1].number.real);
  }
  unhandled_enumerator();
}

}  // namespace

double rounding_error(DType dtype, double value) {
  if (!is_float(dtype) || !std::isfinite(value)) return 0;
  const double relative = std::abs(value) * ir::traits(dtype).epsilon;
  // The subnormals of f16 begin far above those of f32, and a device may flush them too.
  return dtype == f16 ? std::max(relative, 0x1p-14) : relative + kSmallestNormal;
}

double map_error(const ir::Node& map, const reference::MapEvaluator& evaluator,
                 std::span<const BoundedValue> operands, ir::Number result, double epsilon) {
  if (map.op == ScalarOp::where) {
    if (operands[0].error > 0) return kUnbounded;
    return operands[operands[0].number.integer != 0 ? 1 : 2].error;
  }
  if (map.op == ScalarOp::bitcast) {
    // A device is free to choose the sign of some zeros, and the bits of a NaN that it computes.
    const bool is_ambiguous = is_integer(map.dtype) && !(std::abs(operands[0].number.real) > 0);
    return operands[0].error > 0 || is_ambiguous ? kUnbounded : 0;
  }
  if (spans_jump(map.op, operands)) return kUnbounded;

  std::array<ir::Number, 2> shifted{operands.front().number, operands.back().number};
  const double value = ir::as_real(result, map.dtype);
  double error = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].error == 0) continue;
    if (std::isinf(operands[i].error)) return kUnbounded;
    double worst = 0;
    for (const double shift : {-operands[i].error, operands[i].error}) {
      shifted[i].real = operands[i].number.real + shift;
      const ir::Number moved = evaluator(std::span(shifted).first(operands.size()));
      worst = std::max(worst, distance(ir::as_real(moved, map.dtype), value));
    }
    shifted[i] = operands[i].number;
    error += worst;
  }
  if (!is_float(map.dtype)) return error > 0 ? kUnbounded : 0;
  if (!std::isfinite(value)) return error;
  if (map.op == ScalarOp::cast) return error + rounding_error(map.dtype, value);
  return error + epsilon * own_error(map.op, operands, value) + rounding_error(f32, value);
}

BoundedValue product(const BoundedValue& a, const BoundedValue& b, DType dtype) {
  // A matrix unit rounds an operand that the kernel computed. An operand that was loaded has no
  // error, and already has that type.
  const auto error_of = [&](const BoundedValue& x) {
    return x.error > 0 ? x.error + rounding_error(dtype, x.number.real) : 0;
  };
  const double x = a.number.real;
  const double y = b.number.real;
  const double x_error = error_of(a);
  const double y_error = error_of(b);
  return {{.real = x * y}, std::abs(x) * y_error + (std::abs(y) + y_error) * x_error};
}

BoundedAccumulator::BoundedAccumulator(ir::Reduction reduction, DType dtype, double epsilon)
    : value_(reduction, dtype),
      lowest_(value_),
      highest_(value_),
      epsilon_(epsilon),
      sums_(reduction == ir::Reduction::sum),
      is_float_(is_float(dtype)) {}

void BoundedAccumulator::add(const BoundedValue& term) {
  value_.add(term.number);
  lowest_.add({.real = term.number.real - term.error});
  highest_.add({.real = term.number.real + term.error});
  magnitude_ += std::abs(term.number.real);
  uncertain_ |= term.error > 0;
}

BoundedValue BoundedAccumulator::result() const {
  const ir::Number number = value_.result();
  if (!is_float_) return {number, uncertain_ ? kUnbounded : 0};
  const double inherited = std::max(distance(lowest_.result().real, number.real),
                                    distance(highest_.result().real, number.real));
  if (!sums_ || !std::isfinite(number.real)) return {number, inherited};
  // A kernel sums in another order, in which a partial sum may overflow.
  if (magnitude_ > std::numeric_limits<float>::max()) return {number, kUnbounded};
  return {number, inherited + epsilon_ * magnitude_ + rounding_error(f32, magnitude_)};
}

}  // namespace andon::engine::guards
