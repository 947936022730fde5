// Brings the spellings of attention's scaling to one form, so that none runs slower than another.
#pragma once

#include "codegen/lowering/kernel_builder.hpp"

namespace andon::codegen {

/// Rewrites the hooks of a softmax's attention. Constant factors leave K, which every tile of
/// queries reads again. Those on the product become one, and the product is not rounded to the type
/// of its operands on the way. If Q and K were only widened from `value_type`, which is that of V,
/// both products take that type.
void normalise_scores(ir::AttentionBody& body, DType value_type, KernelBuilder& builder);

}  // namespace andon::codegen
