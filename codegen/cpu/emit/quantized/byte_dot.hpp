// Integer dot products: in each 32-bit lane, four unsigned codes times four signed bytes.
#pragma once

#include <optional>
#include <vector>

#include "codegen/cpu/emit/ir_builder.hpp"

namespace andon::codegen::cpu {

/// The target's way to take such products without overflow, for codes of `bits`. Those of 7 bits
/// may also be 128.
class ByteDot {
 public:
  ByteDot(IrBuilder& builder, int bits);

  /// Codes that are too wide for the instruction are cut into two halves of four bits, each of
  /// which has a register of its own. This is how many there are: 1 or 2.
  int parts() const { return splits_ ? 2 : 1; }
  Regs cut(const Reg& quad) const;
  /// Whether one instruction multiplies and accumulates, so that a sum is a long chain of
  /// latencies.
  bool accumulates() const;

  /// In each 32-bit lane, the dot product of two pairs of i16. Only x86 has an instruction for it.
  Reg multiply_halves(const Reg& a, const Reg& b) const;

  /// A sum that is under way.
  class Sum {
   public:
    explicit Sum(const ByteDot& dot, const Reg& initial = 0) : dot_(&dot), wide_{initial, 0} {}
    /// Adds the products of a quad that was cut with the bytes of a vector of i32.
    void add(const Regs& parts, const Reg& bytes);
    /// The sum, as a vector of i32.
    Reg total();

   private:
    void widen();

    const ByteDot* dot_;
    Regs wide_;              // Sums in i32, for each part.
    Regs narrow_ = Regs(2);  // Sums in i16, which `widen` adds to those before they can overflow.
    int narrow_terms_ = 0;
  };

 private:
  enum class Instruction : std::uint8_t { vnni, sdot, pmaddubsw, portable };
  static Instruction instruction_of(const CpuTarget& target);

  Reg accumulate(const Reg& sum, const Reg& codes, const Reg& bytes) const;
  Reg multiply_pairs(const Reg& codes, const Reg& bytes) const;

  IrBuilder& b_;
  Instruction instruction_;
  bool splits_;
  int most_narrow_terms_;
};

}  // namespace andon::codegen::cpu
