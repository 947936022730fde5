// GGUF's Q3_K: the top bits of 256 codes, their low 2 bits, a signed scale of 6 bits for each 16 of
// them, and the f16 unit in which those scales count.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::q3_k {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  take_quarters(block + 32, to.codes);
  for (int bit = 0; bit < 8; ++bit) {
    take_bits(block, 32, bit, 1, 2, to.codes + std::int64_t{32} * bit);
  }
  // Eight bytes hold the scales' low 4 bits and four more their top 2. Each is stored plus 32.
  std::uint8_t* scales = to.fields[1];
  take_halves(block + 96, 8, scales);
  for (int i = 0; i < 16; ++i) scales[i] += (block[104 + i % 4] >> i / 4 * 2 & 3) * 16 - 32;
  to.copy_field(0, block + 108, 2);
}

const FormatRegistration kFormat({.name = "q3_k",
                                  .block_size = 256,
                                  .block_bytes = 110,
                                  .code_bits = 3,
                                  .fields = {{"scale_unit", FieldType::f16, 256},
                                             {"scale", FieldType::i8, 16}},
                                  .scale = {0, 1},
                                  .zero = 4,
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::q3_k
