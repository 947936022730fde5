// The exact value of each scalar op, for constant folding and for the reference interpreter.
#include <algorithm>
#include <cmath>

#include "ir/graph/scalar_op.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

double real_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

double real_floor_div(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return whole == 0 ? std::copysign(0.0, a / b) : std::round(whole);
}

double round_half_even(double x) {
  return std::abs(x - std::trunc(x)) == 0.5 ? 2 * std::round(x / 2) : std::round(x);
}

std::uint64_t integer_pow(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1U) != 0) result *= square;
    square *= square;
  }
  return result;
}

/// Whether C++'s division, which rounds toward 0, gives one more than the floor.
bool rounds_up(std::int64_t a, std::int64_t b) { return a % b != 0 && (a < 0) != (b < 0); }

// These two treat -1 apart, since dividing the lowest integer by it would overflow.
std::uint64_t integer_floor_div(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  return static_cast<std::uint64_t>(a / b - (rounds_up(a, b) ? 1 : 0));
}

std::uint64_t integer_mod(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return 0;
  return static_cast<std::uint64_t>(a % b + (rounds_up(a, b) ? b : 0));
}

}  // namespace

Number evaluate(ScalarOp op, DType operand, DType result, std::span<const Number> operands) {
  const bool floats = is_float(operand);
  const double a = operands.front().real;
  const double b = operands.back().real;
  const std::int64_t i = operands.front().integer;
  const std::int64_t j = operands.back().integer;
  // Integer arithmetic is done unsigned, where overflow wraps.
  const auto x = static_cast<std::uint64_t>(i);
  const auto y = static_cast<std::uint64_t>(j);

  const auto width = static_cast<std::uint64_t>(size_of(operand)) * 8;
  const auto real = [](double value) { return Number{.real = value}; };
  const auto flag = [](bool value) { return Number{.integer = value ? 1 : 0}; };
  const auto integer = [&](std::uint64_t value) {
    return convert({.integer = static_cast<std::int64_t>(value)}, i64, result);
  };

  using enum ScalarOp;
  switch (op) {
    case add: return floats ? real(a + b) : integer(x + y);
    case sub: return floats ? real(a - b) : integer(x - y);
    case mul: return floats ? real(a * b) : integer(x * y);
    case div: return real(a / b);
    case floor_div: return floats ? real(real_floor_div(a, b)) : integer(integer_floor_div(i, j));
    case mod: return floats ? real(real_mod(a, b)) : integer(integer_mod(i, j));
    case pow: return floats ? real(std::pow(a, b)) : integer(integer_pow(i, j));
    case maximum: return floats ? real(std::isnan(a) || a > b ? a : b) : integer(i > j ? x : y);
    case minimum: return floats ? real(std::isnan(a) || a < b ? a : b) : integer(i < j ? x : y);
    case neg: return floats ? real(-a) : integer(0 - x);
    case abs: return floats ? real(std::abs(a)) : integer(i < 0 ? 0 - x : x);
    case floor: return real(std::floor(a));
    case ceil: return real(std::ceil(a));
    case trunc: return real(std::trunc(a));
    case round: return real(round_half_even(a));
    case bitwise_and: return integer(x & y);
    case bitwise_or: return integer(x | y);
    case bitwise_xor: return integer(x ^ y);
    case shift_left: return integer(y < width ? x << y : 0);
    case shift_right:
      return integer(static_cast<std::uint64_t>(i >> std::min<std::uint64_t>(y, 63)));
    case exp: return real(std::exp(a));
    case log: return real(std::log(a));
    case sqrt: return real(std::sqrt(a));
    case rsqrt: return real(1 / std::sqrt(a));
    case tanh: return real(std::tanh(a));
    case erf: return real(std::erf(a));
    case sin: return real(std::sin(a));
    case cos: return real(std::cos(a));
    case eq: return flag(floats ? a == b : i == j);
    case ne: return flag(floats ? a != b : i != j);
    case lt: return flag(floats ? a < b : i < j);
    case le: return flag(floats ? a <= b : i <= j);
    case gt: return flag(floats ? a > b : i > j);
    case ge: return flag(floats ? a >= b : i >= j);
    case logical_and: return flag(i != 0 && j != 0);
    case logical_or: return flag(i != 0 || j != 0);
    case logical_not: return flag(i == 0);
    case isnan: return flag(std::isnan(a));
    case isinf: return flag(std::isinf(a));
    case where: return operands[i != 0 ? 1 : 2];
    case cast: return convert(operands[0], operand, result);
    case bitcast:
      return floats ? integer(to_f32(a)) : real(from_f32(static_cast<std::uint32_t>(x)));
    case fma:
    case quotient: fail(ErrorKind::internal, "internal error: a graph can't hold ", info(op).name);
  }
  unhandled_enumerator();
}

}  // namespace andon::ir
