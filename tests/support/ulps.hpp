// Errors in units in the last place of an f32.
#pragma once

#include <cstdint>

#include "andon/tensor.hpp"

namespace andon::test {

/// Infinite when a NaN, an infinity or the sign of a zero is wrong.
double ulps(float actual, double exact);

struct WorstError {
  double ulps = 0;
  float at = 0;
  void include(const Tensor& x, const Tensor& y, double (*exact)(double));
};

/// The floats whose bits are first, first + step, and so on.
Tensor floats_by_bits(std::uint32_t first, std::uint32_t step, std::int64_t count);

}  // namespace andon::test
