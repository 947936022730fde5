// A product of exact bytes with a weight whose rows have one scale and one zero point each. Its
// sums stay integers over the whole depth, so it runs on register tiles as a product of floats
// does.
#pragma once

#include "codegen/cpu/emit/quantized/packed_reader.hpp"
#include "codegen/cpu/emit/quantized/product.hpp"

namespace andon::codegen::cpu {

class WholeRowProduct {
 public:
  WholeRowProduct(FunctionBuilder& fn, ir::ExprId weight);

  /// Takes a row of the other operand from f32 that `pad_row` has padded.
  void fill(const Reg& row, const Reg& values) const;
  /// Multiplies the rows by one panel. It uses `weight_rows`, `rows` and `sums`.
  void multiply(const QuantizedProduct& product) const;

 private:
  void unpack(const PackedReader& reader, const Matrix& to) const;
  void scale_sums(const PackedReader& reader, const Reg& rows, const Matrix& sums) const;

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const MatmulChoices& choices_;
  const ir::PackedBlocks& layout_;
  Reg weight_;
  Matrix rows_;
  Reg row_sums_;
  Kind element_;  // Of a word.
};

}  // namespace andon::codegen::cpu
