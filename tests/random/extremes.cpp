#include "tests/random/extremes.hpp"

#include <cmath>

namespace andon::test {
namespace {

ir::Number small_number(Random& random, DType dtype) {
  if (dtype == boolean) return {.integer = random.integer(0, 1)};
  if (is_integer(dtype)) return {.integer = random.integer(-9, 9)};
  const double real = random.real(-4, 4);
  return {.real = random.chance(0.3) ? std::round(real) : real};
}

}  // namespace

ir::Number extreme_number(Random& random, DType dtype) {
  if (dtype == boolean) return small_number(random, dtype);
  if (is_float(dtype)) {
    const auto magnitude = random.pick<double>(
        {kNan, kInf, 0, 0.5, 1, 2.5, 88, 65504, 0x1p24, 0x1p31, 0x1p63, 1e30, 1e-30});
    return {.real = ir::round_to(dtype, random.chance(0.5) ? magnitude : -magnitude)};
  }
  std::uint64_t bits = random.bits();
  if (random.chance(0.75)) {
    const int sign_bit = 8 * size_of(dtype) - 1;
    bits = std::uint64_t{1} << random.pick({sign_bit, sign_bit, sign_bit, 31, 24, 16, 15});
    if (random.chance(0.5)) bits = 0 - bits;
    bits += static_cast<std::uint64_t>(random.pick({0, 0, -1, 1}));
  }
  return ir::convert({.integer = static_cast<std::int64_t>(bits)}, i64, dtype);
}

Tensor tensor_with_extremes(Random& random, DType dtype, const Dims& shape,
                            const std::function<double(std::int64_t)>& share) {
  Tensor tensor = Tensor::empty(dtype, shape);
  auto* data = static_cast<std::byte*>(tensor.data());
  for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const bool extreme = random.chance(share(i));
    ir::store_number(data + i * size_of(dtype), dtype,
                     extreme ? extreme_number(random, dtype) : small_number(random, dtype));
  }
  return tensor;
}

}  // namespace andon::test
