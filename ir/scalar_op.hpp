// The one table of scalar ops, for Graph's `map` nodes and for Expr.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/number.hpp"

namespace andon::ir {

/// Floats follow IEEE 754 and integers wrap. Beyond that:
/// - `floor_div` and `mod` round toward -Inf, as NumPy's do. An integer divisor of 0 gives 0.
/// - `pow` is C's for floats. For integers a negative exponent gives 0, unless the base is 1 or -1.
/// - `maximum` and `minimum` propagate NaN. `round` takes halves to even.
/// - `ne` is true, and the other comparisons are false, when an operand is NaN.
/// - `cast` is as `convert` says. Anything but zero, NaN included, becomes true.
enum class ScalarOp : std::uint8_t {
  // clang-format off
  add, sub, mul, div, floor_div, mod, pow, maximum, minimum, neg, abs, floor, ceil, trunc, round,
  bitwise_and, bitwise_or, bitwise_xor,
  exp, log, sqrt, rsqrt, tanh, erf, sin, cos,
  eq, ne, lt, le, gt, ge, logical_and, logical_or, logical_not, isnan, isinf, where, cast,
  // Only in Expr.
  fma,          ///< a * b + c, fused where the target can.
  quotient,     ///< Of indices that are known to be >= 0 and > 0.
  shift_left,   ///< By 0 to the width - 1.
  shift_right,  ///< Arithmetic.
  bitcast,      ///< Between f32 and i32.
  // clang-format on
};

/// The operand types that an op takes. All operands have one type, but for `where`'s condition.
enum class Domain : std::uint8_t { floats, integers, numbers, booleans, any };

struct ScalarOpInfo {
  ScalarOp op;
  std::string_view name;
  int arity;
  Domain domain;
  bool gives_bool;
  int cost;  ///< Roughly in vector instructions.
};

/// The ops that a graph may hold.
std::span<const ScalarOpInfo> graph_scalar_ops();
const ScalarOpInfo& info(ScalarOp op);
bool accepts(Domain domain, DType type);

/// One of the graph's ops on operands of type `operand`. A float result is the exact one in double
/// precision: only `cast` rounds it.
Number evaluate(ScalarOp op, DType operand, DType result, std::span<const Number> operands);

}  // namespace andon::ir
