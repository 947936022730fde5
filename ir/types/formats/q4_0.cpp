// GGUF's Q4_0: an f16 scale, and 32 codes of 4 bits.
#include <algorithm>
#include <cmath>

#include "ir/types/formats/bits.hpp"
#include "ir/types/number.hpp"

namespace andon::ir::formats::q4_0 {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  to.copy_field(0, block, 2);
  take_halves(block + 2, 16, to.codes);
}

/// The value of the largest magnitude gets the code 0, so that the range's longer side is used.
void quantize(const float* values, std::uint8_t* block) {
  const float extreme =
      *std::ranges::max_element(values, values + 32, {}, [](float x) { return std::abs(x); });
  const float scale = extreme / -8;
  const std::uint16_t stored = to_f16(scale);
  std::memcpy(block, &stored, 2);
  const float inverse = inverse_scale(scale);
  const auto code = [&](int i) {
    return std::min(static_cast<int>(values[i] * inverse + 8.5F), 15);
  };
  for (int i = 0; i < 16; ++i) block[2 + i] = code(i) | code(16 + i) << 4;
}

const FormatRegistration kFormat({.name = "q4_0",
                                  .block_size = 32,
                                  .block_bytes = 18,
                                  .code_bits = 4,
                                  .fields = {{"scale", FieldType::f16, 32}},
                                  .scale = {0},
                                  .zero = 8,
                                  .unpack = unpack,
                                  .quantize = quantize});

}  // namespace
}  // namespace andon::ir::formats::q4_0
