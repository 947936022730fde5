// AMX's eight tile registers. Each holds up to 16 rows of 16 words, and one instruction adds the
// product of two of them to a third. A word is a pair of bf16 or four bytes, which are neighbours
// along the depth, so a row of B's tile holds two or four rows of the matrix.
//
// Where the target lacks the instructions, the tiles are arrays on the stack, and each operation is
// a plain loop with the same result.
#pragma once

#include "codegen/cpu/emit/function_builder.hpp"

namespace andon::codegen::cpu {

/// What the words of the two operands hold. A's bytes are always signed.
enum class AmxOperands : std::uint8_t { bf16_pairs, unsigned_b, signed_b };

/// Emits `body` with the registers configured for products over `depth` words. Afterwards the
/// thread has the configuration that it had before: some libraries set theirs only once a thread.
void with_amx(IrBuilder& b, int depth, const IrBuilder::Block& body);

/// The registers, within one function that runs under `with_amx` of the same depth.
class TileRegisters {
 public:
  /// The first of the four registers for sums, of the two for A, and of the two for B.
  static constexpr int kSums = 0;
  static constexpr int kA = 4;
  static constexpr int kB = 6;

  TileRegisters(IrBuilder& builder, int depth);

  void clear(int tile) const;
  /// With `streams`, the tile's lines make way in L1 before others do.
  void load_tile(int tile, const Matrix& from, bool streams = false) const;
  void store_tile(int tile, const Matrix& to) const;
  /// sums += a * b. With bf16, subnormal operands and sums count as zero.
  void multiply(int sums, int a, int b, AmxOperands operands) const;

 private:
  Reg number(int tile) const { return b_.as(tile, {Kind::i8}); }
  Matrix emulated(int tile) const;
  void copy_rows(int tile, const Matrix& from, const Matrix& to) const;
  void emulate_product(int sums, int a, int b, AmxOperands operands) const;

  IrBuilder& b_;
  int depth_;
  std::optional<Reg> memory_;  // Set when the registers are emulated.
};

}  // namespace andon::codegen::cpu
