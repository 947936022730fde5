#include "codegen/cpu/emit/amx/tile_registers.hpp"

#include "codegen/cpu/emit/arithmetic.hpp"
#include "codegen/cpu/emit/processors.hpp"

namespace andon::codegen::cpu {
namespace {

constexpr int kTileRegisters = 8;
constexpr Type kRowOfWords{Kind::i32, kAmxRows};

/// The operand of LDTILECFG: the palette, then from byte 16 each register's bytes in a row, and
/// from byte 48 its rows.
Reg configuration(IrBuilder& b) {
  Reg bytes = b.as(0, {Kind::i8, kCacheLine});
  const auto set = [&](int place, int value) {
    bytes = insert_lane(bytes, place, b.as(value, {Kind::i8}));
  };
  set(0, 1);
  for (int tile = 0; tile < kTileRegisters; ++tile) {
    set(16 + 2 * tile, kCacheLine);
    set(48 + tile, kAmxRows);
  }
  return bytes;
}

/// Takes the bits of f32, and gives the f32 with any subnormal turned to zero.
Reg flushed(const Reg& bits) {
  return bitcast(select(equal(bits & 0x7f800000, 0), bits & 0x80000000, bits), Kind::f32);
}

Reg flushed_sum(const Reg& a, const Reg& b) { return flushed(bitcast(a + b, Kind::i32)); }

}  // namespace

void with_amx(IrBuilder& b, const IrBuilder::Block& body) {
  if (!has_amx_instructions(b.target())) return body();
  const Reg earlier = b.stack_array(kCacheLine);
  const Reg own = b.stack_array(kCacheLine);
  store(own, configuration(b));
  b.intrinsic("llvm.x86.sttilecfg", {}, {earlier});
  b.intrinsic("llvm.x86.ldtilecfg", {}, {own});
  body();
  // Once the registers are released, a context switch needn't save their 8 KiB.
  b.if_then(
      equal(load(earlier, {Kind::i8}), 0), [&] { b.intrinsic("llvm.x86.tilerelease", {}, {}); },
      [&] { b.intrinsic("llvm.x86.ldtilecfg", {}, {earlier}); });
}

TileRegisters::TileRegisters(IrBuilder& builder) : b_(builder) {
  if (has_amx_instructions(builder.target())) return;
  memory_ = builder.stack_array(kCacheLine * kAmxRows * kTileRegisters);
}

Matrix TileRegisters::emulated(int tile) const {
  return Matrix{memory_.value_or(0), kAmxRows}.from(std::int64_t{tile} * kAmxRows, 0);
}

void TileRegisters::copy_rows(const Matrix& from, const Matrix& to) const {
  b_.loop(0, kAmxRows, 1,
          [&](const Reg& row) { store(to.at(row, 0), load(from.at(row, 0), kRowOfWords)); });
}

void TileRegisters::clear(int tile) const {
  if (!memory_) {
    b_.intrinsic("llvm.x86.tilezero", {}, {number(tile)});
    return;
  }
  b_.loop(0, kAmxRows, 1,
          [&](const Reg& row) { store(emulated(tile).at(row, 0), b_.as(0, kRowOfWords)); });
}

void TileRegisters::load_tile(int tile, const Matrix& from, bool streams) const {
  if (memory_) return copy_rows(from, emulated(tile));
  b_.intrinsic(streams ? "llvm.x86.tileloaddt164" : "llvm.x86.tileloadd64", {},
               {number(tile), from.data, b_.as(from.row * 4, {})});
}

void TileRegisters::store_tile(int tile, const Matrix& to) const {
  if (memory_) return copy_rows(emulated(tile), to);
  b_.intrinsic("llvm.x86.tilestored64", {}, {number(tile), to.data, b_.as(to.row * 4, {})});
}

void TileRegisters::multiply(int sums, int a, int b, Words operands) const {
  if (memory_) return emulate_product(sums, a, b, operands);
  const char* name = operands == Words::bf16_pairs ? "llvm.x86.tdpbf16ps" : "llvm.x86.tdpbsud";
  b_.intrinsic(name, {}, {number(sums), number(a), number(b)});
}

void TileRegisters::emulate_product(int sums, int a, int b, Words operands) const {
  b_.loop(0, kAmxRows, 1, [&](const Reg& row) {
    const Reg address = emulated(sums).at(row, 0);
    const auto for_words = [&](const auto& body) {
      b_.loop(0, kAmxRows, 1, [&](const Reg& k) {
        body(load(emulated(a).at(row, k), {Kind::i32}), load(emulated(b).at(k, 0), kRowOfWords));
      });
    };
    if (operands == Words::bf16_pairs) {
      // The instruction sums the even and the odd positions apart, each from zero.
      const Variable even(b_, b_.real(0, {Kind::f32, kAmxRows}));
      const Variable odd(b_, b_.real(0, {Kind::f32, kAmxRows}));
      for_words([&](const Reg& left, const Reg& right) {
        const auto add = [&](const Variable& sum, int shift) {
          const auto half = [&](const Reg& pair) { return flushed((pair << shift) & 0xffff0000); };
          const Reg factor = half(left);
          sum.set(flushed(bitcast(multiply_add(half(right), factor, sum.get()), Kind::i32)));
        };
        add(even, 16);
        add(odd, 0);
      });
      const Reg earlier = flushed(load(address, kRowOfWords));
      store(address, flushed_sum(earlier, flushed_sum(even.get(), odd.get())));
      return;
    }
    const Variable sum(b_, load(address, kRowOfWords));
    for_words([&](const Reg& left, const Reg& right) {
      for (const int shift : {24, 16, 8, 0}) {
        const Reg code = (right >> (24 - shift)) & 0xff;
        const Reg product = code * ((left << shift) >> 24);
        sum.set(sum.get() + product);
      }
    });
    store(address, sum.get());
  });
}

}  // namespace andon::codegen::cpu
