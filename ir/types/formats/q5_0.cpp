// GGUF's Q5_0: an f16 scale, the fifth bits of 32 codes, and their low 4 bits.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::q5_0 {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  to.copy_field(0, block, 2);
  take_halves(block + 6, 16, to.codes);
  take_fifth_bits(block + 2, to.codes);
}

const FormatRegistration kFormat({.name = "q5_0",
                                  .block_size = 32,
                                  .block_bytes = 22,
                                  .code_bits = 5,
                                  .fields = {{"scale", FieldType::f16, 32}},
                                  .scale = {0},
                                  .zero = 16,
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::q5_0
