// How names are spelled in the text format and in size expressions.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace andon::inline support {

struct CodePoint {
  char32_t value = 0;
  std::size_t length = 0;  ///< In bytes; 0 when they are not UTF-8.
};
CodePoint first_code_point(std::string_view text);

/// The length in bytes of the identifier that `text` starts with, or 0 if there is none. Letters of
/// any script count.
std::size_t identifier_length(std::string_view text);
inline bool is_identifier(std::string_view name) {
  return !name.empty() && identifier_length(name) == name.size();
}

/// `name` in double quotes, escaped so that it is valid UTF-8 and stays on one line.
std::string in_quotes(std::string_view name);
/// `name` as the text format writes it: unchanged if it is an identifier, and otherwise quoted.
std::string spelled(std::string_view name);

/// Reads the quoted name that starts at `text[position]`, and moves `position` past it. For an
/// unknown escape or a missing last quote it gives nothing, with `position` at the fault.
std::optional<std::string> read_quoted(std::string_view text, std::size_t& position);

}  // namespace andon::inline support
