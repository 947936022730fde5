// Emits the reads of a quantised matrix, in the layout of ir/types/packed_blocks.hpp.
#pragma once

#include <optional>

#include "codegen/cpu/emit/ir_builder.hpp"
#include "ir/types/packed_blocks.hpp"

namespace andon::codegen::cpu {

/// What a group of elements shares: their values are scale * (code - zero) + bias.
struct BlockTerms {
  Reg scale;
  std::optional<Reg> zero;  ///< Absent when it is 0.
  std::optional<Reg> bias;
};

/// Reads one span, in one row of the matrix for each lane. Positions count from the span's start.
class PackedReader {
 public:
  /// If `row` and `span` are scalars, the lanes are that row and those after it in its tile.
  /// Otherwise each lane is gathered from a place of its own, where `mask` is true.
  PackedReader(const ir::PackedBlocks& layout, const Reg& matrix, const Reg& row, const Reg& span,
               int lanes, Reg mask = 1);

  /// The terms at `position`.
  BlockTerms terms(const Reg& position) const;
  /// The value at `position`.
  Reg value(const Reg& position) const;
  /// The four codes from `step + 4 * number` on, a byte each. `step` is a multiple of kStep.
  Reg quad(const Reg& step, int number) const;

 private:
  Reg unit(const ir::PackedBlocks::Plane& plane, const Reg& index, Kind kind) const;
  Reg field(int number, const Reg& position) const;
  Reg product(const std::vector<int>& fields, const Reg& position) const;

  const ir::PackedBlocks& layout_;
  IrBuilder& b_;
  Reg start_;  // Of the span.
  Reg row_in_tile_;
  int lanes_;
  Reg mask_;
};

/// The value of the code in byte `byte` of each lane of `quad`.
Reg value_of_byte(const Reg& quad, int byte, const BlockTerms& terms);

}  // namespace andon::codegen::cpu
