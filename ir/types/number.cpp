#include "ir/types/number.hpp"

#include <bit>
#include <cmath>
#include <cstring>

namespace andon::ir {
namespace {

constexpr std::uint32_t kInfBits = 0x7f800000;
constexpr std::uint32_t kSignBit = 0x80000000;
constexpr std::uint32_t kMantissaBits = 0x007fffff;
/// How many more bits a double's mantissa has than an f32's.
constexpr int kExtraMantissa = 29;

template <typename T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

/// `bits >> shift`, rounded to nearest with ties to even.
std::uint32_t shift_rounded(std::uint32_t bits, std::uint32_t shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1U)) >> shift;
}

std::int64_t saturate(double value, const DTypeTraits& type) {
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(type.min_integer)) return type.min_integer;
  if (value >= static_cast<double>(type.max_integer)) return type.max_integer;
  return static_cast<std::int64_t>(value);
}

/// Keeps the low bits that `type` has room for, and extends them by its sign or with zeros.
std::int64_t wrap(std::int64_t value, const DTypeTraits& type) {
  const int spare = 64 - 8 * type.bytes;
  const std::uint64_t high = static_cast<std::uint64_t>(value) << spare;
  return type.is_signed ? static_cast<std::int64_t>(high) >> spare
                        : static_cast<std::int64_t>(high >> spare);
}

}  // namespace

float from_f16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  std::uint32_t wide = (magnitude << 13) + (112U << 23);
  if (magnitude >= 0x7c00) wide |= kInfBits;
  if (magnitude < 0x400) {
    wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(sign | wide);
}

float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::uint16_t to_f16(float value) {
  constexpr std::uint32_t kOverflowBits = 0x477ff000;  // 65520, halfway past the largest f16.
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & ~kSignBit;
  const std::uint32_t exponent = magnitude >> 23;
  std::uint32_t narrow = 0;
  if (magnitude > kInfBits) {
    narrow = 0x7e00;
  } else if (magnitude >= kOverflowBits) {
    narrow = 0x7c00;
  } else if (exponent > 112) {
    narrow = shift_rounded(magnitude - (112U << 23), 13);
  } else if (exponent > 101) {
    narrow = shift_rounded((magnitude & 0x7fffffU) | 0x800000U, 126 - exponent);
  }
  return static_cast<std::uint16_t>((bits & kSignBit) >> 16 | narrow);
}

std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool nan = (bits & ~kSignBit) > kInfBits;
  return static_cast<std::uint16_t>(nan ? bits >> 16 | 0x40U : shift_rounded(bits, 16));
}

double from_f32(std::uint32_t bits) {
  if ((bits & ~kSignBit) <= kInfBits) return std::bit_cast<float>(bits);
  return std::bit_cast<double>(std::uint64_t{bits & kSignBit} << 32 | std::uint64_t{0x7ff} << 52 |
                               std::uint64_t{bits & kMantissaBits} << kExtraMantissa);
}

std::uint32_t to_f32(double value) {
  const auto wide = std::bit_cast<std::uint64_t>(value);
  const auto payload = static_cast<std::uint32_t>(wide >> kExtraMantissa) & kMantissaBits;
  if (!std::isnan(value) || payload == 0) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  }
  return (static_cast<std::uint32_t>(wide >> 32) & kSignBit) | kInfBits | payload;
}

double round_to(DType type, double value) {
  const auto single = static_cast<float>(value);
  switch (type) {
    case f16: return from_f16(to_f16(single));
    case bf16: return from_bf16(to_bf16(single));
    case f32:
    case i32:
    case i64:
    case i8:
    case u8:
    case boolean: break;
  }
  return std::isnan(value) ? value : single;
}

std::uint32_t overflow_bits(DType type) {
  return is_float(type) ? traits(type).overflow_bits : kInfBits;
}

Number load_number(const void* address, DType type) {
  switch (type) {
    case f32: return {.real = from_f32(read<std::uint32_t>(address))};
    case f16: return {.real = from_f16(read<std::uint16_t>(address))};
    case bf16: return {.real = from_bf16(read<std::uint16_t>(address))};
    case i32: return {.integer = read<std::int32_t>(address)};
    case i64: return {.integer = read<std::int64_t>(address)};
    case i8: return {.integer = read<std::int8_t>(address)};
    case u8: return {.integer = read<std::uint8_t>(address)};
    case boolean: break;
  }
  return {.integer = read<std::uint8_t>(address) != 0 ? 1 : 0};
}

void store_number(void* address, DType type, Number value) {
  switch (type) {
    case f32: write(address, to_f32(value.real)); break;
    case f16: write(address, to_f16(static_cast<float>(value.real))); break;
    case bf16: write(address, to_bf16(static_cast<float>(value.real))); break;
    case i32: write(address, static_cast<std::int32_t>(value.integer)); break;
    case i64: write(address, value.integer); break;
    case i8:
    case u8: write(address, static_cast<std::uint8_t>(value.integer)); break;
    case boolean: write<std::uint8_t>(address, value.integer != 0 ? 1 : 0); break;
  }
}

Number convert(Number value, DType from, DType to) {
  if (is_float(to)) {
    // An i64 goes straight to f32: by way of a double it would be rounded twice.
    return {.real = round_to(to, is_float(from) ? value.real : static_cast<float>(value.integer))};
  }
  if (to == boolean) return {.integer = as_real(value, from) != 0 ? 1 : 0};
  if (is_float(from)) return {.integer = saturate(value.real, traits(to))};
  return {.integer = wrap(value.integer, traits(to))};
}

}  // namespace andon::ir
