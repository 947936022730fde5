#include "tests/support/ulps.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace andon::test {

double ulps(float actual, double exact) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) && std::isnan(exact) ? 0 : kWrong;
  }
  if (std::signbit(actual) != std::signbit(exact)) return kWrong;
  const auto nearest = static_cast<float>(exact);
  if (std::isinf(nearest) || exact == 0) return actual == nearest ? 0 : kWrong;
  const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(exact) & (0x7ffULL << 52));
  return std::abs(actual - exact) / (std::max(power, 0x1p-126) * 0x1p-23);
}

void WorstError::include(const Tensor& x, const Tensor& y, double (*exact)(double)) {
  const auto* arguments = static_cast<const float*>(x.data());
  const auto* results = static_cast<const float*>(y.data());
  for (std::int64_t i = 0, count = x.size(); i < count; ++i) {
    const double error = test::ulps(results[i], exact(arguments[i]));
    if (error > ulps) *this = {error, arguments[i]};
  }
}

Tensor floats_by_bits(std::uint32_t first, std::uint32_t step, std::int64_t count) {
  Tensor tensor = Tensor::empty(f32, {count});
  auto* values = static_cast<float*>(tensor.data());
  for (std::int64_t i = 0; i < count; ++i, first += step) values[i] = std::bit_cast<float>(first);
  return tensor;
}

}  // namespace andon::test
