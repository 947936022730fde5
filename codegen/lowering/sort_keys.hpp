// Between a sort's elements and its keys, which are signed integers.
#pragma once

#include "codegen/lowering/kernel_builder.hpp"

namespace andon::codegen {

/// A key that ascends as the sort orders `x`. It is equal for 0 and -0, and takes NaN as largest.
ir::ExprId sort_key(KernelBuilder& builder, ir::ExprId x, DType dtype, bool descending);

/// The element, an f32 or an i32, that has this i32 key.
ir::ExprId element_of_key(KernelBuilder& builder, ir::ExprId key, ir::Type type, bool descending);

/// Whether `element_of_key` would not give back the bits of the f32 `x`: it is -0 or a NaN.
ir::ExprId has_ambiguous_key(KernelBuilder& builder, ir::ExprId x);

}  // namespace andon::codegen
