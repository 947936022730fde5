// GGUF's Q8_0: an f16 scale, and 32 signed bytes.
#include <algorithm>
#include <cmath>

#include "ir/types/formats/bits.hpp"
#include "ir/types/number.hpp"

namespace andon::ir::formats::q8_0 {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  to.copy_field(0, block, 2);
  // Codes are unsigned, so each is its byte plus 128.
  for (int i = 0; i < 32; ++i) to.codes[i] = block[2 + i] ^ 128;
}

void quantize(const float* values, std::uint8_t* block) {
  float largest = 0;
  for (int i = 0; i < 32; ++i) largest = std::max(largest, std::abs(values[i]));
  const float scale = largest / 127;
  const std::uint16_t stored = to_f16(scale);
  std::memcpy(block, &stored, 2);
  const float inverse = inverse_scale(scale);
  for (int i = 0; i < 32; ++i) block[2 + i] = std::lround(values[i] * inverse) & 255;
}

const FormatRegistration kFormat({.name = "q8_0",
                                  .block_size = 32,
                                  .block_bytes = 34,
                                  .code_bits = 8,
                                  .fields = {{"scale", FieldType::f16, 32}},
                                  .scale = {0},
                                  .zero = 128,
                                  .unpack = unpack,
                                  .quantize = quantize});

}  // namespace
}  // namespace andon::ir::formats::q8_0
