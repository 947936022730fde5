// Integers with a scale and a zero point for each group, as ONNX has them.
#include "ir/types/block_format.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

constexpr std::int64_t kScaleAndZeroBytes = 5;
constexpr std::int64_t kLargestGroup = std::int64_t{1} << 30;

void unpack_integers(const BlockFormat& format, const std::uint8_t* block,
                     const UnpackedBlock& to) {
  to.copy_field(0, block, 4);
  to.copy_field(1, block + 4, 1);
  const std::uint8_t* codes = block + kScaleAndZeroBytes;
  if (format.code_bits == 8) {
    std::memcpy(to.codes, codes, format.block_size);
    return;
  }
  for (std::int64_t i = 0; i < format.block_size; ++i) to.codes[i] = codes[i / 2] >> i % 2 * 4 & 15;
}

}  // namespace

BlockFormatPtr integer_format(int bits, std::int64_t group) {
  if ((bits != 4 && bits != 8) || group < 1 || group > kLargestGroup) return nullptr;
  return std::make_shared<const BlockFormat>(
      BlockFormat{.name = cat('u', bits, "_g", group),
                  .block_size = group,
                  .block_bytes = kScaleAndZeroBytes + (group * bits + 7) / 8,
                  .code_bits = bits,
                  .fields = {{"scale", FieldType::f32, group}, {"zero", FieldType::u8, group}},
                  .scale = {0},
                  .zero_field = 1,
                  .unpack = unpack_integers,
                  .has_partial_blocks = true});
}

}  // namespace andon::ir
