// GGUF's Q2_K: 256 codes of 2 bits. Each 16 of them have a scale and a negated minimum of 4 bits,
// which count in the block's two f16 units.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::q2_k {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  take_bits(block, 16, 0, 4, 0, to.fields[2]);
  take_bits(block, 16, 4, 4, 0, to.fields[3]);
  take_quarters(block + 16, to.codes);
  to.copy_field(0, block + 80, 2);
  to.copy_field(1, block + 82, 2);
}

const FormatRegistration kFormat({.name = "q2_k",
                                  .block_size = 256,
                                  .block_bytes = 84,
                                  .code_bits = 2,
                                  .fields = {{"scale_unit", FieldType::f16, 256},
                                             {"minimum_unit", FieldType::f16, 256},
                                             {"scale", FieldType::u8, 16},
                                             {"minimum", FieldType::u8, 16}},
                                  .scale = {0, 2},
                                  .bias = {1, 3},
                                  .subtracts_bias = true,
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::q2_k
