// Single elements of any type: loading, storing, rounding and converting them on the host.
#pragma once

#include <cstdint>

#include "ir/types/dtype.hpp"

namespace andon::ir {

/// A float type's value is in `real`; an integer's or a bool's (0 or 1) is in `integer`.
struct Number {
  double real = 0;
  std::int64_t integer = 0;
};

float from_f16(std::uint16_t bits);
float from_bf16(std::uint16_t bits);
/// These round to nearest, ties to even.
std::uint16_t to_f16(float value);
std::uint16_t to_bf16(float value);

/// Between an f32's bits and a double. Unlike C++'s conversions, these leave every NaN as it is.
double from_f32(std::uint32_t bits);
std::uint32_t to_f32(double value);

/// `value` rounded to the float type `type`.
double round_to(DType type, double value);
/// The bits of the smallest positive f32 that becomes infinite when it is rounded to `type`.
std::uint32_t overflow_bits(DType type);

Number load_number(const void* address, DType type);
void store_number(void* address, DType type, Number value);
/// Converts as the `cast` op does. A float becomes an integer by truncation and saturation, with
/// NaN giving 0. An integer that is too wide for `to` wraps.
Number convert(Number value, DType from, DType to);
inline double as_real(Number value, DType type) {
  return is_float(type) ? value.real : static_cast<double>(value.integer);
}

}  // namespace andon::ir
