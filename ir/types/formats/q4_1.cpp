// GGUF's Q4_1: an f16 scale, an f16 minimum, and 32 codes of 4 bits.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::q4_1 {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  to.copy_field(0, block, 2);
  to.copy_field(1, block + 2, 2);
  take_halves(block + 4, 16, to.codes);
}

const FormatRegistration kFormat({.name = "q4_1",
                                  .block_size = 32,
                                  .block_bytes = 20,
                                  .code_bits = 4,
                                  .fields = {{"scale", FieldType::f16, 32},
                                             {"minimum", FieldType::f16, 32}},
                                  .scale = {0},
                                  .bias = {1},
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::q4_1
