#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace andon::inline support {

inline constexpr std::size_t kDigestDigits = 32;
/// A 128-bit hash of `seed` and `bytes`, in hexadecimal. It is not cryptographic: it detects
/// accidental damage, but not forgery.
std::string digest(std::string_view seed, std::string_view bytes);

}  // namespace andon::inline support
