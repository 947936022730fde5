#include "ir/scalar_op.hpp"

#include <array>
#include <cmath>

#include "ir/strings.hpp"

namespace andon::ir {
namespace {

using enum ScalarOp;
using enum Domain;

constexpr auto kOps = std::to_array<ScalarOpInfo>({
    {add, "add", 2, numbers, false, 1},
    {sub, "sub", 2, numbers, false, 1},
    {mul, "mul", 2, numbers, false, 1},
    {div, "div", 2, floats, false, 4},
    {floor_div, "floor_div", 2, numbers, false, 20},
    {mod, "mod", 2, numbers, false, 20},
    {pow, "pow", 2, numbers, false, 50},
    {maximum, "maximum", 2, numbers, false, 2},
    {minimum, "minimum", 2, numbers, false, 2},
    {neg, "neg", 1, numbers, false, 1},
    {abs, "abs", 1, numbers, false, 1},
    {floor, "floor", 1, floats, false, 1},
    {ceil, "ceil", 1, floats, false, 1},
    {trunc, "trunc", 1, floats, false, 1},
    {round, "round", 1, floats, false, 1},
    {bitwise_and, "bitwise_and", 2, integers, false, 1},
    {bitwise_or, "bitwise_or", 2, integers, false, 1},
    {bitwise_xor, "bitwise_xor", 2, integers, false, 1},
    {exp, "exp", 1, floats, false, 14},
    {log, "log", 1, floats, false, 20},
    {sqrt, "sqrt", 1, floats, false, 6},
    {rsqrt, "rsqrt", 1, floats, false, 10},
    {tanh, "tanh", 1, floats, false, 20},
    {erf, "erf", 1, floats, false, 24},
    {sin, "sin", 1, floats, false, 40},
    {cos, "cos", 1, floats, false, 40},
    {eq, "eq", 2, any, true, 1},
    {ne, "ne", 2, any, true, 1},
    {lt, "lt", 2, numbers, true, 1},
    {le, "le", 2, numbers, true, 1},
    {gt, "gt", 2, numbers, true, 1},
    {ge, "ge", 2, numbers, true, 1},
    {logical_and, "logical_and", 2, booleans, true, 1},
    {logical_or, "logical_or", 2, booleans, true, 1},
    {logical_not, "logical_not", 1, booleans, true, 1},
    {isnan, "isnan", 1, floats, true, 1},
    {isinf, "isinf", 1, floats, true, 1},
    {where, "where", 3, any, false, 1},
    {cast, "cast", 1, any, false, 1},
    {fma, "fma", 3, floats, false, 1},
    {quotient, "quotient", 2, integers, false, 4},
    {shift_left, "shift_left", 2, integers, false, 1},
    {shift_right, "shift_right", 2, integers, false, 1},
    {bitcast, "bitcast", 1, numbers, false, 0},
});

constexpr bool in_enum_order() {
  for (std::size_t i = 0; i < kOps.size(); ++i) {
    if (static_cast<std::size_t>(kOps[i].op) != i) return false;
  }
  return true;
}
static_assert(in_enum_order());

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

double evaluate_real(ScalarOp op, double a, double b) {
  switch (op) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case div: return a / b;
    case floor_div: return real_floor_div(a, b);
    case mod: return real_mod(a, b);
    case pow: return std::pow(a, b);
    case maximum: return std::isnan(a) || a > b ? a : b;
    case minimum: return std::isnan(a) || a < b ? a : b;
    case neg: return -a;
    case abs: return std::abs(a);
    case floor: return std::floor(a);
    case ceil: return std::ceil(a);
    case trunc: return std::trunc(a);
    case round: return round_half_even(a);
    case exp: return std::exp(a);
    case log: return std::log(a);
    case sqrt: return std::sqrt(a);
    case rsqrt: return 1 / std::sqrt(a);
    case tanh: return std::tanh(a);
    case erf: return std::erf(a);
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    default: fail(ErrorKind::internal, "internal error: ", info(op).name, " on floats");
  }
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

/// Unsigned, so that it wraps.
std::uint64_t evaluate_integer(ScalarOp op, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool divides = b != 0 && b != -1;
  const auto rounds_down = [&] { return a % b != 0 && (a < 0) != (b < 0); };
  switch (op) {
    case add: return x + y;
    case sub: return x - y;
    case mul: return x * y;
    case floor_div:
      return divides ? static_cast<std::uint64_t>(a / b - (rounds_down() ? 1 : 0)) : x * y;
    case mod: return divides ? static_cast<std::uint64_t>(a % b + (rounds_down() ? b : 0)) : 0;
    case pow: return integer_pow(a, b);
    case maximum: return a > b ? x : y;
    case minimum: return a < b ? x : y;
    case neg: return 0 - x;
    case abs: return a < 0 ? 0 - x : x;
    case bitwise_and: return x & y;
    case bitwise_or: return x | y;
    case bitwise_xor: return x ^ y;
    default: fail(ErrorKind::internal, "internal error: ", info(op).name, " on integers");
  }
}

template <typename T>
bool evaluate_test(ScalarOp op, T a, T b) {
  switch (op) {
    case eq: return a == b;
    case ne: return a != b;
    case lt: return a < b;
    case le: return a <= b;
    case gt: return a > b;
    case ge: return a >= b;
    case logical_and: return a != 0 && b != 0;
    case logical_or: return a != 0 || b != 0;
    case logical_not: return a == 0;
    case isnan: return std::isnan(a);
    default: return std::isinf(a);
  }
}

}  // namespace

std::span<const ScalarOpInfo> graph_scalar_ops() {
  return std::span(kOps).first(static_cast<std::size_t>(cast) + 1);
}

const ScalarOpInfo& info(ScalarOp op) { return kOps[static_cast<std::size_t>(op)]; }

bool accepts(Domain domain, DType type) {
  switch (domain) {
    case floats: return is_float(type);
    case integers: return is_integer(type);
    case numbers: return type != boolean;
    case booleans: return type == boolean;
    case any: break;
  }
  return true;
}

Number evaluate(ScalarOp op, DType operand, DType result, std::span<const Number> operands) {
  if (op == cast) return convert(operands[0], operand, result);
  if (op == where) return operands[operands[0].integer != 0 ? 1 : 2];
  const Number a = operands.front();
  const Number b = operands.back();
  if (info(op).gives_bool) {
    const bool holds = is_float(operand) ? evaluate_test(op, a.real, b.real)
                                         : evaluate_test(op, a.integer, b.integer);
    return {.integer = holds ? 1 : 0};
  }
  if (is_float(operand)) return {.real = evaluate_real(op, a.real, b.real)};
  const auto wide = static_cast<std::int64_t>(evaluate_integer(op, a.integer, b.integer));
  return convert({.integer = wide}, i64, result);
}

}  // namespace andon::ir
