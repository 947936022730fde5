// Builds strings from values, and throws errors with them. Nothing here depends on the locale.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "andon/error.hpp"

namespace andon::inline support {

void append(std::string& text, std::string_view part);
void append(std::string& text, char part);
/// The shortest digits that read back exactly; "inf", "-inf" and "nan".
void append(std::string& text, double part);
void append(std::string& text, float part);
void append(std::string& text, std::int64_t part);

template <std::integral T>
void append(std::string& text, T part) {
  append(text, static_cast<std::int64_t>(part));
}
/// An enumerator that has a name, such as a DType.
template <typename T>
  requires std::is_enum_v<T> && requires(T part) { to_string(part); }
void append(std::string& text, T part) {
  text += to_string(part);
}
/// Anything that prints itself, such as a Size.
template <typename T>
  requires requires(const T& part) { part.to_string(); }
void append(std::string& text, const T& part) {
  text += part.to_string();
}
/// A shape or an index: "[3, 17]".
template <typename List>
  requires(!std::convertible_to<List, std::string_view>) && requires(const List& l) { l.begin(); }
void append(std::string& text, const List& items) {
  text += '[';
  for (std::string_view separator; const auto& item : items) {
    text += std::exchange(separator, ", ");
    append(text, item);
  }
  text += ']';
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

/// Throws an internal error unless `holds`. Use it only for conditions that no user's input can
/// break.
template <typename... Parts>
void ensure(bool holds, const Parts&... parts) {
  if (!holds) fail(ErrorKind::internal, "internal error: ", parts...);
}

/// Ends a function whose `switch` has returned for every enumerator.
[[noreturn]] void unhandled_enumerator();

/// "; did you mean 'x'?" for the closest of `choices`, or nothing when none is close.
std::string suggestion(std::string_view word, std::span<const std::string_view> choices);

}  // namespace andon::inline support
