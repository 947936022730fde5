#include "runtime/guards/estimate.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace andon::runtime::guards {
namespace {

using ir::ScalarOp;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
constexpr double kSmallestNormal = std::numeric_limits<float>::min();

double distance(double a, double b) {
  if (a == b) return 0;
  const double gap = std::abs(a - b);
  return std::isnan(gap) ? kUnbounded : gap;
}

/// Whether the error of the operands spans a jump or a pole, which their extremes need not show.
bool spans_jump(ScalarOp op, std::span<const Estimate> operands) {
  const auto may_be_zero = [](const Estimate& x) {
    return x.error > 0 && x.error >= std::abs(x.number.real);
  };
  const Estimate& a = operands.front();
  const Estimate& b = operands.back();
  if (op >= ScalarOp::eq && op <= ScalarOp::ge) {
    return may_be_zero({{.real = a.number.real - b.number.real}, a.error + b.error});
  }
  switch (op) {
    case ScalarOp::div:
    case ScalarOp::floor_div:
    case ScalarOp::mod: return may_be_zero(b);
    case ScalarOp::pow: return b.number.real < 0 && may_be_zero(a);
    case ScalarOp::sin:
    case ScalarOp::cos: return a.error > 1;
    default: return false;
  }
}

/// What the op itself may add to the error, in units of epsilon.
double own_error(ScalarOp op, std::span<const Estimate> operands, double result) {
  const double magnitude = std::abs(result);
  switch (op) {
    // These go through a power of two, whose exponent's error becomes a relative one.
    case ScalarOp::exp:
    case ScalarOp::pow:
      return magnitude * (1 + std::abs(std::log(magnitude + kSmallestNormal)) / 16);
    // Near their zeros these have an absolute error.
    case ScalarOp::log:
    case ScalarOp::tanh:
    case ScalarOp::erf: return std::max(magnitude, 0.1);
    case ScalarOp::sin:
    case ScalarOp::cos: return std::max(1.0, std::abs(operands[0].number.real) / 64);
    // A kernel may reassociate, or cancel, so these scale with their terms.
    case ScalarOp::add:
    case ScalarOp::mod:
      return std::abs(operands[0].number.real) + std::abs(operands[1].number.real);
    default: return magnitude;
  }
}

}  // namespace

double rounding_error(DType dtype, double value) {
  if (!is_float(dtype) || !std::isfinite(value)) return 0;
  if (dtype == f16) return std::max(std::abs(value) * 0x1p-10, 0x1p-14);
  return std::abs(value) * (dtype == bf16 ? 0x1p-7 : 0x1p-23) + kSmallestNormal;
}

double map_error(const ir::Node& map, const reference::Mapper& mapper,
                 std::span<const Estimate> operands, ir::Number result, double epsilon) {
  if (map.op == ScalarOp::where) {
    if (operands[0].error > 0) return kUnbounded;
    return operands[operands[0].number.integer != 0 ? 1 : 2].error;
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
      const ir::Number moved = mapper(std::span(shifted).first(operands.size()));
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

Estimate product(const Estimate& a, const Estimate& b, DType dtype) {
  // A matrix unit rounds an operand that the kernel computed. One from memory is exact.
  const auto error_of = [&](const Estimate& x) {
    return x.error > 0 ? x.error + rounding_error(dtype, x.number.real) : 0;
  };
  const double x = a.number.real;
  const double y = b.number.real;
  const double x_error = error_of(a);
  const double y_error = error_of(b);
  return {{.real = x * y}, std::abs(x) * y_error + (std::abs(y) + y_error) * x_error};
}

Fold::Fold(ir::Reduction reduction, DType dtype, double epsilon)
    : value_(reduction, dtype),
      lowest_(value_),
      highest_(value_),
      epsilon_(epsilon),
      sums_(reduction == ir::Reduction::sum),
      floats_(is_float(dtype)) {}

void Fold::add(const Estimate& term) {
  value_.add(term.number);
  lowest_.add({.real = term.number.real - term.error});
  highest_.add({.real = term.number.real + term.error});
  magnitude_ += std::abs(term.number.real);
  uncertain_ |= term.error > 0;
}

Estimate Fold::result() const {
  const ir::Number number = value_.result();
  if (!floats_) return {number, uncertain_ ? kUnbounded : 0};
  const double inherited = std::max(distance(lowest_.result().real, number.real),
                                    distance(highest_.result().real, number.real));
  if (!sums_ || !std::isfinite(number.real)) return {number, inherited};
  // In another order, a partial sum may overflow.
  if (magnitude_ > std::numeric_limits<float>::max()) return {number, kUnbounded};
  return {number, inherited + epsilon_ * magnitude_ + rounding_error(f32, magnitude_)};
}

}  // namespace andon::runtime::guards
