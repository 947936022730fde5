#include "tests/support/quantized.hpp"

#include <algorithm>
#include <cmath>

#include "ir/types/block_format.hpp"
#include "support/checked.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

/// Draws bytes until they make a block of moderate values, which needs no knowledge of the format.
std::vector<std::uint8_t> random_block(const ir::BlockFormat& format, Random& random) {
  std::vector<std::uint8_t> block(format.block_bytes);
  std::vector<float> values(format.block_size);
  ir::BlockReader reader(format, format.block_size);
  while (true) {
    for (std::uint8_t& byte : block) byte = static_cast<std::uint8_t>(random.bits());
    reader.read_row(block.data());
    reader.values(values);
    if (!std::ranges::all_of(values, [](float x) { return std::abs(x) <= 1; })) continue;
    const auto [low, high] = std::ranges::minmax(values);
    if (format.block_size == 1 || high - low > 0.05) return block;
  }
}

}  // namespace

std::vector<std::string> tested_formats() {
  std::vector<std::string> formats = quantization_formats();
  formats.insert(formats.end(), {"u4_g16", "u8_g128", "u8_g1000", "u4_g48", "u4_g7"});
  return formats;
}

Tensor random_quantized(const std::string& format, const Dims& shape, std::uint64_t seed) {
  const ir::BlockFormatPtr described = ir::find_block_format(format);
  Random random(seed);
  std::vector<std::vector<std::uint8_t>> pool(13);
  for (auto& block : pool) block = random_block(*described, random);
  const std::int64_t rows = checked_product(std::span(shape).first(shape.size() - 1));
  const std::int64_t size = rows * described->row_bytes(shape.back());
  const auto bytes = std::make_shared<std::vector<std::uint8_t>>();
  while (std::ssize(*bytes) < size) {
    const std::vector<std::uint8_t>& block = pool[random.bits() % pool.size()];
    bytes->insert(bytes->end(), block.begin(), block.end());
  }
  bytes->shrink_to_fit();
  return from_blocks(std::as_bytes(std::span(*bytes)), format, shape, bytes);
}

Tensor random_byte_multiples(const Dims& shape, std::uint64_t seed) {
  Random random(seed);
  double unit = 0;
  return tabulate(f32, shape, [&](std::int64_t i) {
    const std::int64_t position = i % shape.back();
    if (position % 32 == 0) unit = std::ldexp(1, static_cast<int>(random.integer(-9, -6)));
    return unit * static_cast<double>(position % 4 == 0 ? random.pick({-127, 127})
                                                        : random.integer(-127, 127));
  });
}

}  // namespace andon::test
