// The products of a matvec whose matrices are quantised.
#pragma once

#include "codegen/cpu/emit/quantized/product.hpp"

namespace andon::codegen::cpu {

class QuantizedMatvec {
 public:
  /// Rounds the row, which must be in scratch memory, if any product takes it as bytes.
  explicit QuantizedMatvec(FunctionBuilder& fn);

  /// Leaves a product's sums for a block of columns in the first row of `sums`.
  void sum(const ir::MatvecBody::Product& product, const Range& block, const Matrix& sums);

 private:
  void multiply_tile(const ir::MatvecBody::Product& product, const Reg& first_row,
                     const Matrix& sums);
  void sum_through_table(const ir::MatvecBody::Product& product, const TileTable& table,
                         const Range& block, const Matrix& sums);
  ir::ExprId weight_of(const ir::MatvecBody::Product& product) const;

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const MatvecChoices& choices_;
  ByteRows bytes_;
};

}  // namespace andon::codegen::cpu
