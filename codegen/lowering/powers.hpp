// Strength reduction of `pow` with a constant exponent.
#pragma once

#include "codegen/lowering/kernel_builder.hpp"

namespace andon::codegen {

/// Emits x ^ exponent as a few products, divisions and roots, where those round at most three
/// times. Otherwise gives kNoExpr. Zeros, infinities and negative numbers give what C's `pow` does,
/// and no step overflows unless the result does.
ir::ExprId reduced_power(KernelBuilder& builder, ir::ExprId x, ir::ExprId exponent);

}  // namespace andon::codegen
