// The scalar ops, which a Graph's `map` nodes and an Expr's instructions both apply: their traits,
// and their exact values.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/types/number.hpp"

namespace andon::ir {

/// Floats follow IEEE 754 and integers wrap. Beyond that:
/// - `floor_div` and `mod` round toward -Inf, as NumPy's do. An integer divisor of 0 gives 0.
/// - `pow` is C's for floats. For integers a negative exponent gives 0, unless the base is 1 or -1.
/// - `maximum` and `minimum` propagate NaN. `round` takes halves to even.
/// - `ne` is true, and the other comparisons are false, when an operand is NaN.
/// - `shift_right` keeps the sign of a signed type. In a Graph a count outside [0, width) shifts
///   every bit out, and in an Expr the count is always within that range.
/// - `cast` is `convert` of number.hpp. Anything but zero, NaN included, becomes true.
/// - `bitcast` is between f32 and i32. The op of that name builds the other pairs from it.
enum class ScalarOp : std::uint8_t {
  // clang-format off
  add, sub, mul, div, floor_div, mod, pow, maximum, minimum, neg, abs, floor, ceil, trunc, round,
  bitwise_and, bitwise_or, bitwise_xor, shift_left, shift_right,
  exp, log, sqrt, rsqrt, tanh, erf, sin, cos,
  eq, ne, lt, le, gt, ge, logical_and, logical_or, logical_not, isnan, isinf, where, cast,
  bitcast,
  // Only in Expr.
  fma,          ///< a * b + c, fused where the target can.
  quotient,     ///< a / b for indices, where a >= 0 and b > 0 are known.
  // clang-format on
};

/// How `reduce` combines elements. Over an empty axis they give their identities: 0, the type's
/// lowest value (-Inf for floats) and its highest. Max and min propagate NaN.
enum class Reduction : std::uint8_t { sum, max, min };
std::string_view to_string(Reduction reduction);

/// The operand types that an op takes. All operands have one type, but for `where`'s condition.
enum class Domain : std::uint8_t { floats, integers, numbers, booleans, any };
/// For a message: "floats", "bools" and so on.
std::string_view to_string(Domain domain);

enum class ScalarOpClass : std::uint8_t {
  arithmetic,  ///< The result has the operands' type.
  equality,    ///< `eq` and `ne`.
  ordering,    ///< `lt`, `le`, `gt` and `ge`.
  predicate,   ///< Any other op with a bool result: the logical ops, `isnan` and `isinf`.
  select,      ///< `where`.
  conversion,  ///< The result's type is given separately: `cast` and `bitcast`.
};

struct ScalarOpInfo {
  ScalarOp op = ScalarOp::add;
  std::string_view name{};
  int arity = 0;
  Domain domain = Domain::any;
  ScalarOpClass op_class = ScalarOpClass::arithmetic;
  int cost = 0;             ///< Roughly in vector instructions.
  std::string_view doc{};   ///< For the manual and for Python's docstring.
  bool in_graph = true;     ///< Whether a Graph may hold it. The others appear only in an Expr.
  bool gives_bool = false;  ///< Derived from `op_class`.
};

const ScalarOpInfo& info(ScalarOp op);
/// The ops that a Graph may hold.
std::span<const ScalarOpInfo> graph_scalar_ops();
bool accepts(Domain domain, DType type);

inline bool is_ordering(ScalarOp op) { return info(op).op_class == ScalarOpClass::ordering; }
inline bool is_comparison(ScalarOp op) {
  return is_ordering(op) || info(op).op_class == ScalarOpClass::equality;
}

/// Evaluates an op that a Graph may hold, on operands of type `operand`. A float result is computed
/// in double precision, and only `cast` rounds it to its type.
Number evaluate(ScalarOp op, DType operand, DType result, std::span<const Number> operands);

/// The op with which a reduction combines two terms.
ScalarOp combining_op(Reduction reduction);

}  // namespace andon::ir
