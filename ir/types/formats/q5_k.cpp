// GGUF's Q5_K: as Q4_K, with 32 more bytes that hold the codes' fifth bits.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::q5_k {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  to.copy_field(0, block, 2);
  to.copy_field(1, block + 2, 2);
  take_six_bit_scales(block + 4, to.fields[2], to.fields[3]);
  for (std::int64_t i = 0; i < 4; ++i) take_halves(block + 48 + 32 * i, 32, to.codes + 64 * i);
  for (int bit = 0; bit < 8; ++bit)
    take_bits(block + 16, 32, bit, 1, 4, to.codes + std::int64_t{32} * bit);
}

const FormatRegistration kFormat({.name = "q5_k",
                                  .block_size = 256,
                                  .block_bytes = 176,
                                  .code_bits = 5,
                                  .fields = {{"scale_unit", FieldType::f16, 256},
                                             {"minimum_unit", FieldType::f16, 256},
                                             {"scale", FieldType::u8, 32},
                                             {"minimum", FieldType::u8, 32}},
                                  .scale = {0, 2},
                                  .bias = {1, 3},
                                  .subtracts_bias = true,
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::q5_k
