// The inner loops of a product with a quantised weight, which matmul and matvec share.
//
// The vectors lie across the result's columns, which are the weight's rows. For each step along the
// depth, their codes are unpacked into registers once, and then meet every row of the other
// operand.
#pragma once

#include "codegen/cpu/emit/quantized/byte_rows.hpp"

namespace andon::codegen::cpu {

struct QuantizedProduct {
  ir::ExprId weight = ir::kNoExpr;  ///< Its `dequantize` instruction.
  /// For each vector of columns, its first row in the weight, which is a multiple of the lanes.
  Regs weight_rows{};
  Reg rows{};
  /// The other operand: as bytes if those are set, else as f32 that `pad_row` has padded.
  std::optional<ByteRows> bytes{};
  Matrix values{};
  Matrix sums{};  ///< Receives the result, with the vectors side by side.
  /// The weight is prefetched this far ahead, in the order of its memory.
  std::int64_t prefetch_bytes = 0;
};

void multiply_quantized(FunctionBuilder& fn, const QuantizedProduct& product);

}  // namespace andon::codegen::cpu
