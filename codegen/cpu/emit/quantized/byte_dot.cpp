#include "codegen/cpu/emit/quantized/byte_dot.hpp"

#include <llvm/Config/llvm-config.h>

#include <algorithm>

#include "codegen/cpu/emit/processors.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {

ByteDot::Instruction ByteDot::instruction_of(const CpuTarget& target) {
  // A Target may claim what its features lack, as in a test of wide vectors on a narrow processor.
  const auto features = features_of(target);
  const auto has = [&](std::string_view name) { return std::ranges::count(features, name) > 0; };
  if (target.arch != "x86-64") {
    const bool has_sdot = target.integer_dot && target.vector_bytes == 16 && has("dotprod");
    return has_sdot ? Instruction::sdot : Instruction::portable;
  }
  const bool is_512 = target.vector_bytes == 64;
  if (target.integer_dot && has(is_512 ? "avx512vnni" : "avxvnni")) return Instruction::vnni;
  const char* needed = is_512 ? "avx512bw" : target.vector_bytes == 32 ? "avx2" : "ssse3";
  return has(needed) ? Instruction::pmaddubsw : Instruction::portable;
}

// SDOT takes signed codes, and a sum of two products in 16 bits has no room for a code's eighth
// bit.
ByteDot::ByteDot(IrBuilder& builder, int bits)
    : b_(builder),
      instruction_(instruction_of(builder.target())),
      splits_(bits == 8 && instruction_ != Instruction::vnni),
      most_narrow_terms_(INT16_MAX / (2 * 128 * ((1 << (splits_ ? 4 : bits)) - 1))) {}

bool ByteDot::accumulates() const {
  return instruction_ == Instruction::vnni || instruction_ == Instruction::sdot;
}

Regs ByteDot::cut(const Reg& quad) const {
  if (!splits_) return {quad};
  return {quad & 0x0f0f0f0f, (quad >> 4) & 0x0f0f0f0f};
}

Reg ByteDot::accumulate(const Reg& sum, const Reg& codes, const Reg& bytes) const {
  const Type type = codes.type;
  Regs operands{b_.as(sum, type), bitcast(codes, Kind::i8), bitcast(bytes, Kind::i8)};
  if (instruction_ == Instruction::sdot) {
    return b_.intrinsic("llvm.aarch64.neon.sdot", {type, operands[1].type}, operands, type);
  }
#if LLVM_VERSION_MAJOR < 22
  operands = {operands[0], codes, bytes};
#endif
  return b_.intrinsic(cat("llvm.x86.avx512.vpdpbusd.", 32 * type.lanes), {}, operands, type);
}

/// In each 16-bit lane, the sum of two products.
Reg ByteDot::multiply_pairs(const Reg& codes, const Reg& bytes) const {
  const Reg left = bitcast(codes, Kind::i16);
  if (instruction_ == Instruction::portable) {
    const Reg right = bitcast(bytes, Kind::i16);
    return (left & 0xff) * ((right << 8) >> 8) + ((left >> 8) & 0xff) * (right >> 8);
  }
  const char* name = codes.type.lanes == 16  ? "llvm.x86.avx512.pmaddubs.w.512"
                     : codes.type.lanes == 8 ? "llvm.x86.avx2.pmadd.ub.sw"
                                             : "llvm.x86.ssse3.pmadd.ub.sw.128";
  return b_.intrinsic(name, {}, {bitcast(codes, Kind::i8), bitcast(bytes, Kind::i8)}, left.type);
}

Reg ByteDot::multiply_halves(const Reg& a, const Reg& b) const {
  const Reg words = bitcast(a, Kind::i32);
  if (instruction_ == Instruction::portable) {
    const Reg others = bitcast(b, Kind::i32);
    return ((words << 16) >> 16) * ((others << 16) >> 16) + (words >> 16) * (others >> 16);
  }
  const char* name = words.type.lanes == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                     : words.type.lanes == 8 ? "llvm.x86.avx2.pmadd.wd"
                                             : "llvm.x86.sse2.pmadd.wd";
  return b_.intrinsic(name, {}, {bitcast(a, Kind::i16), bitcast(b, Kind::i16)}, words.type);
}

void ByteDot::Sum::add(const Regs& parts, const Reg& bytes) {
  if (dot_->accumulates()) {
    for (std::size_t i = 0; i < parts.size(); ++i)
      wide_[i] = dot_->accumulate(wide_[i], parts[i], bytes);
    return;
  }
  for (std::size_t i = 0; i < parts.size(); ++i)
    narrow_[i] = narrow_[i] + dot_->multiply_pairs(parts[i], bytes);
  if (++narrow_terms_ == dot_->most_narrow_terms_) widen();
}

void ByteDot::Sum::widen() {
  if (narrow_terms_ == 0) return;
  for (int i = 0; i < dot_->parts(); ++i)
    wide_[0] =
        wide_[0] + dot_->multiply_halves(narrow_[i], dot_->b_.as(i == 0 ? 1 : 16, narrow_[i].type));
  narrow_ = Regs(2);
  narrow_terms_ = 0;
}

Reg ByteDot::Sum::total() {
  widen();
  return wide_[0] + wide_[1] * 16;
}

}  // namespace andon::codegen::cpu
