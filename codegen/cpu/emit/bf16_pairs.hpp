// Packs a product's operands as bf16, for AMX and for the vector units' dot product. Two neighbours
// along the depth share a word, the first in its low half. Zeros follow the depth's end, up to a
// multiple of kDepthMultiple.
#pragma once

#include "codegen/cpu/emit/expr_emitter.hpp"

namespace andon::codegen::cpu {

/// Rounds two vectors of f32, and gives their pairs. A subnormal number may become zero.
Reg round_to_pairs(const Reg& low, const Reg& high);

/// The layout of A: `to` gets a row of pairs for each of `rows`. It must have room for a multiple
/// of four rows.
void pack_pairs_as_a(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                     const Range& rows, const Range& depth, const Matrix& to);

/// The layout of B: `to` gets a row for each pair, which is padded to a whole vector.
void pack_pairs_as_b(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                     const Range& depth, const Range& columns, const Matrix& to);

/// Turns rows of f32 into the layout of A, in place.
void round_rows_to_pairs(FunctionBuilder& fn, const Matrix& matrix, const Reg& rows,
                         const Range& depth);

/// Stores the rows of zeros that follow `depth` in the layout of B.
void pad_pairs_of_b(FunctionBuilder& fn, const Matrix& to, const Range& depth, const Reg& columns);

}  // namespace andon::codegen::cpu
