// The functions that no target has as an instruction, each written once as an Expr.
#pragma once

#include "ir/kernel/expr.hpp"

namespace andon::ir {

/// The definition of `op` on operands of `type`, or null if the emitters implement it themselves.
/// There is one for exp, log, tanh, erf, sin, cos, pow, floor_div and mod on f32, and for pow on
/// i32 and i64. A definition holds only constants, its arguments (as `result` instructions) and
/// scalar ops, which may have definitions in turn. Its value is its last instruction. It is
/// accurate whether or not `fma` is fused. The two exps break if their arithmetic is reassociated,
/// which a GPU driver may do.
const Expr* approximation(ScalarOp op, Type type);

/// exp(x) for x <= 0 or NaN, as after a row's max is subtracted. It is cheaper than the whole exp,
/// gives exactly 1 for 0 and 0 for -Inf, and gives 0 for results below 2^-126.5.
/// Its relative error is under (4 - x) * 2^-24, where the -x is no more than x's own rounding adds.
const Expr& exp_of_nonpositive();

inline constexpr double kSmallAngle = 8192;
/// For sin and cos, a cheaper definition that holds for arguments of a magnitude below kSmallAngle.
/// Null for any other op.
const Expr* of_small_angle(ScalarOp op);

}  // namespace andon::ir
