// Rows of a product's operand, held as signed bytes in scratch memory.
//
// A row is cut into *records* of four steps. A record has its 128 bytes, and then four arrays of an
// f32 for each step: the scale, and the sums of the bytes in the step's first half, its second half
// and all of it. The rows' records for the same steps lie together.
#pragma once

#include "codegen/cpu/emit/function_builder.hpp"

namespace andon::codegen::cpu {

class ByteRows {
 public:
  /// `capacity` is the most rows that `data` has room for.
  ByteRows(const Reg& data, const Reg& capacity) : data_(data), capacity_(capacity) {}

  /// Fills a row from `length` f32 at `values`, which zeros must follow up to a whole record.
  void fill(const Reg& row, const Reg& values, std::int64_t length, ir::ByteOperand operand) const;

  /// One step of every row.
  class Step {
   public:
    /// Each of these is broadcast to a vector.
    Reg quad(const Reg& row, int number) const;
    Reg scale(const Reg& row) const;
    /// The sum of `count` bytes from `first` on, which are a half of the step or all of it.
    Reg sum(const Reg& row, int first, int count) const;

   private:
    friend class ByteRows;
    Reg bytes_;
    Reg scale_;
  };
  /// The step that starts at `position`.
  Step step(const Reg& position) const;

 private:
  Reg record(const Reg& position, const Reg& row) const;

  Reg data_;
  Reg capacity_;
};

/// Stores zeros from `length` up to a whole record, in a row of f32 that has room for that.
void pad_row(const Reg& values, std::int64_t length);

}  // namespace andon::codegen::cpu
