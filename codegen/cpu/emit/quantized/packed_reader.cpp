#include "codegen/cpu/emit/quantized/packed_reader.hpp"

#include <bit>

#include "codegen/cpu/emit/arithmetic.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

Reg scaled(const Reg& centred, const BlockTerms& terms) {
  return terms.bias ? multiply_add(centred, terms.scale, *terms.bias) : centred * terms.scale;
}

/// `value` as an i64, so that a large matrix's offsets don't wrap.
Reg widened(const Reg& value) { return value.is_literal() ? value : convert(value, Kind::i64); }

}  // namespace

PackedReader::PackedReader(const ir::PackedBlocks& layout, const Reg& matrix, const Reg& row,
                           const Reg& span, int lanes, Reg mask)
    : layout_(layout),
      b_(*matrix.builder),
      row_in_tile_(widened(row) % layout.tile_rows),
      lanes_(lanes),
      mask_(mask) {
  const Reg tile = gep(matrix, Kind::i8, (widened(row) - row_in_tile_) * layout.row_bytes());
  start_ = gep(tile, Kind::i8, widened(span) * (layout.span_bytes * layout.tile_rows));
}

Reg PackedReader::unit(const ir::PackedBlocks::Plane& plane, const Reg& index, Kind kind) const {
  // The part that loops don't change comes first, and the constant part last.
  const Reg row = gep(start_, kind, row_in_tile_);
  const Reg address = gep(gep(row, kind, widened(index) * layout_.tile_rows), Kind::i8,
                          plane.offset * layout_.tile_rows);
  if (address.type.lanes > 1) return load_masked(address, {kind, lanes_}, mask_);
  return load_invariant(address, {kind, lanes_});
}

Reg PackedReader::field(int number, const Reg& position) const {
  const ir::PackedBlocks::Plane& plane = layout_.fields[number];
  const Reg index = plane.unit_elements == layout_.span ? 0 : position / plane.unit_elements;
  switch (layout_.format->fields[number].type) {
    case ir::FieldType::u8:
      return convert(zero_extend(unit(plane, index, Kind::i8), Kind::i32), Kind::f32);
    case ir::FieldType::i8:
      return convert(sign_extend(unit(plane, index, Kind::i8), Kind::i32), Kind::f32);
    case ir::FieldType::f16: return from_stored(unit(plane, index, Kind::i16), f16);
    case ir::FieldType::f32: return unit(plane, index, Kind::f32);
  }
  unhandled_enumerator();
}

Reg PackedReader::product(const std::vector<int>& fields, const Reg& position) const {
  Reg result = 1;
  for (const int number : fields) result = result * field(number, position);
  return result;
}

BlockTerms PackedReader::terms(const Reg& position) const {
  const ir::BlockFormat& format = *layout_.format;
  BlockTerms terms{product(format.scale, position), {}, {}};
  if (format.zero != 0) terms.zero = b_.real(format.zero, terms.scale.type);
  if (format.zero_field >= 0) terms.zero = field(format.zero_field, position);
  if (!format.bias.empty()) {
    const Reg bias = product(format.bias, position);
    terms.bias = format.subtracts_bias ? negate(bias) : bias;
  }
  return terms;
}

Reg PackedReader::value(const Reg& position) const {
  Reg code = 0;
  for (const ir::PackedBlocks::Plane& plane : layout_.codes) {
    const Reg word = unit(plane, position / plane.unit_elements, Kind::i32);
    const Reg shift = position % 4 * 8 + position % plane.unit_elements / 4 * plane.bits;
    const Reg bits = word >> (shift.is_literal() ? shift : convert(shift, Kind::i32));
    code = code + ((bits & ((1 << plane.bits) - 1)) << plane.first_bit);
  }
  const BlockTerms shared = terms(position);
  const Reg real = convert(code, Kind::f32);
  return scaled(shared.zero ? real - *shared.zero : real, shared);
}

Reg PackedReader::quad(const Reg& step, int number) const {
  std::optional<Reg> codes;
  for (ir::PackedBlocks::Plane plane : layout_.codes) {
    const int in_word = 8 / plane.bits;
    plane.offset += std::int64_t{4} * (number / in_word);
    Reg bits = unit(plane, step / plane.unit_elements, Kind::i32);
    if (plane.bits == 8) return bits;
    const int shift = number % in_word * plane.bits - plane.first_bit;
    if (shift != 0) bits = shift > 0 ? bits >> shift : bits << -shift;
    bits = bits & (std::int64_t{0x01010101} * ((1 << plane.bits) - 1) << plane.first_bit);
    codes = codes ? *codes | bits : bits;
  }
  return codes.value_or(0);
}

Reg value_of_byte(const Reg& quad, int byte, const BlockTerms& terms) {
  // A byte that is ORed into the mantissa of the right power of two adds its value to that power.
  // So one subtraction both converts the code and takes off its zero.
  const float power = byte % 2 == 0 ? 0x1p23F : 0x1p15F;
  const Reg half = byte < 2 ? quad : quad >> 16;
  const Reg raised = (half & (byte % 2 == 0 ? 0xff : 0xff00)) | std::bit_cast<std::int32_t>(power);
  const Reg offset = quad.builder->real(power, terms.scale.type);
  return scaled(bitcast(raised, Kind::f32) - (terms.zero ? offset + *terms.zero : offset), terms);
}

}  // namespace andon::codegen::cpu
