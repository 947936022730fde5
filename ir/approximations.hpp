// The functions that no target has as an instruction, each written once as an Expr.
#pragma once

#include "ir/expr.hpp"

namespace andon::ir {

/// The definition of `op` on operands of `type`, or null where the emitters spell it themselves.
/// There is one for exp, log, tanh, erf, sin, cos, pow, floor_div and mod on f32, and for pow on
/// i32 and i64. It holds only constants, its arguments (as `result`s) and scalar ops, which may be
/// others of these, and its value is its last instruction. It is right with `fma` fused or not.
/// Both exps need their arithmetic kept as it is written, which a GPU driver doesn't promise.
const Expr* approximation(ScalarOp op, Type type);

/// exp(x) for x <= 0 or NaN, as after a row's max is subtracted. It is cheaper than the whole exp,
/// gives exactly 1 for 0 and 0 for -Inf, and gives 0 for results below 2^-126.5.
/// Its relative error is under (4 - x) * 2^-24, of which the rounding of x itself explains the -x.
const Expr& exp_of_nonpositive();

}  // namespace andon::ir
