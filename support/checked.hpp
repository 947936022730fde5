// 64-bit arithmetic on sizes that reports overflow.
#pragma once

#include <cstdint>
#include <span>

namespace andon::inline support {

[[noreturn]] void size_overflow();

inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) size_overflow();
  return sum;
}

inline std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) size_overflow();
  return product;
}

inline std::int64_t checked_product(std::span<const std::int64_t> sizes) {
  std::int64_t product = 1;
  for (const std::int64_t size : sizes) product = checked_mul(product, size);
  return product;
}

/// The quotient, rounded up. Requires a >= 0 and b > 0. Neither this nor `round_up` checks for
/// overflow.
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace andon::inline support
