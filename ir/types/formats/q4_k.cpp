// GGUF's Q4_K: 256 codes of 4 bits. Each 32 of them have a scale and a negated minimum of 6 bits,
// which count in the block's two f16 units.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::q4_k {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  to.copy_field(0, block, 2);
  to.copy_field(1, block + 2, 2);
  take_six_bit_scales(block + 4, to.fields[2], to.fields[3]);
  for (std::int64_t i = 0; i < 4; ++i) take_halves(block + 16 + 32 * i, 32, to.codes + 64 * i);
}

const FormatRegistration kFormat({.name = "q4_k",
                                  .block_size = 256,
                                  .block_bytes = 144,
                                  .code_bits = 4,
                                  .fields = {{"scale_unit", FieldType::f16, 256},
                                             {"minimum_unit", FieldType::f16, 256},
                                             {"scale", FieldType::u8, 32},
                                             {"minimum", FieldType::u8, 32}},
                                  .scale = {0, 2},
                                  .bias = {1, 3},
                                  .subtracts_bias = true,
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::q4_k
