// The arrangements of bits that several of GGUF's formats share.
#pragma once

#include <bit>
#include <cmath>

#include "ir/types/block_format.hpp"

namespace andon::ir::formats {

static_assert(std::endian::native == std::endian::little);

/// For each i below `count`, a multiple of 8: takes `bits` bits of `bytes[i]` from bit `from` on,
/// and puts them in `codes[i]` from bit `to` on. A `to` of 0 starts the code, and any other adds to
/// it.
inline void take_bits(const std::uint8_t* bytes, int count, int from, int bits, int to,
                      std::uint8_t* codes) {
  const std::uint64_t mask = 0x0101010101010101U * ((1U << bits) - 1);
  for (int i = 0; i < count; i += 8) {
    std::uint64_t source = 0;
    std::uint64_t lower = 0;
    std::memcpy(&source, bytes + i, 8);
    if (to > 0) std::memcpy(&lower, codes + i, 8);
    const std::uint64_t merged = lower | (source >> from & mask) << to;
    std::memcpy(codes + i, &merged, 8);
  }
}

/// The low halves of `count` bytes are the first codes, and their high halves the next.
inline void take_halves(const std::uint8_t* bytes, int count, std::uint8_t* codes) {
  take_bits(bytes, count, 0, 4, 0, codes);
  take_bits(bytes, count, 4, 4, 0, codes + count);
}

/// Two runs of 32 bytes hold 256 codes of 2 bits. A run's lowest bits are its first 32 codes.
inline void take_quarters(const std::uint8_t* bytes, std::uint8_t* codes) {
  for (std::int64_t i = 0; i < 8; ++i) {
    take_bits(bytes + i / 4 * 32, 32, static_cast<int>(i % 4 * 2), 2, 0, codes + 32 * i);
  }
}

/// Bit i of these four bytes is bit 4 of code i.
inline void take_fifth_bits(const std::uint8_t* bytes, std::uint8_t* codes) {
  for (int i = 0; i < 32; ++i) codes[i] |= (bytes[i / 8] >> i % 8 & 1) << 4;
}

/// Twelve bytes hold eight scales and eight minima, of six bits each. The first four of each kind
/// have a byte of their own, whose two spare bits are the top of one of the other four.
inline void take_six_bit_scales(const std::uint8_t* bytes, std::uint8_t* scales,
                                std::uint8_t* minima) {
  for (int i = 0; i < 4; ++i) {
    scales[i] = bytes[i] & 63;
    minima[i] = bytes[4 + i] & 63;
    scales[4 + i] = (bytes[8 + i] & 15) | (bytes[i] >> 6) << 4;
    minima[4 + i] = bytes[8 + i] >> 4 | (bytes[4 + i] >> 6) << 4;
  }
}

/// What a value is multiplied by to give its code. A scale with no inverse is stored as zero
/// anyway.
inline float inverse_scale(float scale) { return std::isfinite(1 / scale) ? 1 / scale : 0; }

}  // namespace andon::ir::formats
