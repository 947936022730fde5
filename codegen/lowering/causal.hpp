// Recognises a causal mask in the instructions that compute attention's scores, so that the
// skeleton can skip the masked keys.
#pragma once

#include <optional>

#include "codegen/lowering/element_emitter.hpp"

namespace andon::codegen {

struct CausalScore {
  ir::ExprId score = ir::kNoExpr;  ///< The score with the mask taken out.
  Size offset;                     ///< Keys past query + offset are masked.
};

/// Splits a score into a causal mask and the rest. Returns nothing unless the score is provably
/// `hidden`, which is -Inf or 0, for every key past query + offset, for some offset.
std::optional<CausalScore> split_causal(ir::ExprId score, const Affine& query, const Affine& key,
                                        double hidden, const ElementEmitter& elements,
                                        KernelBuilder& builder);

}  // namespace andon::codegen
