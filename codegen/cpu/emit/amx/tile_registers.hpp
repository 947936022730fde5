// AMX's eight tile registers. Each holds 16 rows of 16 words, and one instruction adds the
// product of two of them to a third. A word is a pair of bf16 or four bytes, which are neighbours
// along the depth, so a row of B's tile holds two or four rows of the matrix.
//
// Where the target lacks the instructions, the tiles are arrays on the stack, and each operation is
// a plain loop with the same result.
#pragma once

#include "codegen/cpu/emit/function_builder.hpp"

namespace andon::codegen::cpu {

/// Emits `body` with the registers configured. Afterwards the
/// thread has the configuration that it had before: some libraries set theirs only once a thread.
void with_amx(IrBuilder& b, const IrBuilder::Block& body);

/// The registers, within one function that runs under `with_amx`.
class TileRegisters {
 public:
  /// The first of the four registers for sums, of the two for A, and of the two for B.
  static constexpr int kSums = 0;
  static constexpr int kA = 4;
  static constexpr int kB = 6;

  explicit TileRegisters(IrBuilder& builder);

  void clear(int tile) const;
  /// With `streams`, the tile's lines make way in L1 before others do.
  void load_tile(int tile, const Matrix& from, bool streams = false) const;
  void store_tile(int tile, const Matrix& to) const;
  /// sums += a * b, of `bf16_pairs` or `bytes`. With bf16, subnormal operands and sums count as
  /// zero.
  void multiply(int sums, int a, int b, Words operands) const;

 private:
  Reg number(int tile) const { return b_.as(tile, {Kind::i8}); }
  Matrix emulated(int tile) const;
  void copy_rows(const Matrix& from, const Matrix& to) const;
  void emulate_product(int sums, int a, int b, Words operands) const;

  IrBuilder& b_;
  std::optional<Reg> memory_;  // Set when the registers are emulated.
};

}  // namespace andon::codegen::cpu
