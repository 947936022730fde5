#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace andon::runtime {

inline constexpr std::size_t kDigestDigits = 32;
/// A 128-bit hash in hexadecimal. It guards against accidents, and not against forgery.
std::string digest(std::string_view seed, std::string_view bytes);

}  // namespace andon::runtime
