#include "support/digest.hpp"

#include <cstdint>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace andon::inline support {

std::string digest(std::string_view seed, std::string_view bytes) {
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(bytes.data(), bytes.size(), XXH3_64bits(seed.data(), seed.size()));
  std::string digits;
  for (const std::uint64_t half : {hash.high64, hash.low64}) {
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(half >> shift) & 15];
  }
  return digits;
}

}  // namespace andon::inline support
