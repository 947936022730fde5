// Recognises a causal mask in a score's instructions, however it is written.
#pragma once

#include <optional>

#include "codegen/planner/evaluator.hpp"

namespace andon::planner {

struct CausalScore {
  ir::ExprId score = ir::kNoExpr;  ///< Without the mask.
  Size offset;                     ///< Keys past query + offset are hidden.
};

/// Nothing unless the score is -Inf for every key past the query, plus some offset.
std::optional<CausalScore> split_causal(ir::ExprId score, const Affine& query, const Affine& key,
                                        const Evaluator& evaluator, KernelBuilder& builder);

}  // namespace andon::planner
