// Building messages. Nothing here depends on the locale.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "andon/dtype.hpp"
#include "andon/error.hpp"
#include "andon/size.hpp"

namespace andon::ir {

void append(std::string& text, std::string_view part);
void append(std::string& text, char part);
/// The shortest digits that read back exactly; "inf", "-inf" and "nan".
void append(std::string& text, double part);
void append(std::string& text, float part);
void append(std::string& text, std::int64_t part);
void append(std::string& text, DType part);
/// "[3, 17]".
void append(std::string& text, std::span<const std::int64_t> part);
void append(std::string& text, std::span<const Size> part);
template <std::integral T>
void append(std::string& text, T part) {
  append(text, static_cast<std::int64_t>(part));
}
template <std::same_as<Size> T>
void append(std::string& text, const T& part) {
  text += part.to_string();
}

template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

[[noreturn]] void raise(ErrorKind kind, const std::string& message);

template <typename... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  raise(kind, cat(parts...));
}

/// For what can only be a fault of Andon's own.
template <typename... Parts>
void ensure(bool holds, const Parts&... parts) {
  if (!holds) fail(ErrorKind::internal, "internal error: ", parts...);
}

/// "; did you mean 'x'?" for the closest of `choices`, or nothing when none is close.
std::string suggestion(std::string_view word, std::span<const std::string_view> choices);

}  // namespace andon::ir
