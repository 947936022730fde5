// GGUF's Q6_K: the low 4 bits of 256 codes, their top 2 bits, a signed byte that scales each 16 of
// them, and the f16 unit in which those scales count.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::q6_k {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  for (std::int64_t half = 0; half < 2; ++half) {
    std::uint8_t* codes = to.codes + 128 * half;
    take_halves(block + 64 * half, 64, codes);
    for (int pair = 0; pair < 4; ++pair) {
      take_bits(block + 128 + 32 * half, 32, 2 * pair, 2, 4, codes + std::int64_t{32} * pair);
    }
  }
  to.copy_field(1, block + 192, 16);
  to.copy_field(0, block + 208, 2);
}

const FormatRegistration kFormat({.name = "q6_k",
                                  .block_size = 256,
                                  .block_bytes = 210,
                                  .code_bits = 6,
                                  .fields = {{"scale_unit", FieldType::f16, 256},
                                             {"scale", FieldType::i8, 16}},
                                  .scale = {0, 1},
                                  .zero = 32,
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::q6_k
