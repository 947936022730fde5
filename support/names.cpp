#include "support/names.hpp"

#include <charconv>

namespace andon::inline support {
namespace {

constexpr std::string_view kEscaped = "\"\\\n\r\t";
constexpr std::string_view kEscapes = "\"\\nrt";

// Beyond ASCII, every character counts as a letter except the spaces, quotes, dashes and operators
// that word processors and web pages put in place of plain ones. Those should be reported as
// mistakes, and not silently become part of a name.
bool is_letter(char32_t c) {
  const auto within = [c](char32_t first, char32_t last) { return c >= first && c <= last; };
  if (c < 0x80) return within('a', 'z') || within('A', 'Z') || c == '_';
  if (c < 0xC0) return c == 0xB5;  // The micro sign.
  return c != 0xD7 && c != 0xF7 && c != 0xFEFF && !within(0x2000, 0x206F) &&
         !within(0x2190, 0x22FF) && !within(0x3000, 0x3003) && !within(0xFF01, 0xFF20);
}

}  // namespace

CodePoint first_code_point(std::string_view text) {
  if (text.empty()) return {};
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {};
  const std::size_t length = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < length) return {};
  char32_t value = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0U) != 0x80) return {};
    value = value << 6U | (next & 0x3FU);
  }
  const bool overlong = (length == 3 && value < 0x800) || (length == 4 && value < 0x10000);
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (overlong || surrogate || value > 0x10FFFF) return {};
  return {value, length};
}

std::size_t identifier_length(std::string_view text) {
  std::size_t length = 0;
  while (true) {
    const CodePoint next = first_code_point(text.substr(length));
    const bool digit = next.value >= '0' && next.value <= '9';
    if (!is_letter(next.value) && (!digit || length == 0)) return length;
    length += next.length;
  }
}

std::string in_quotes(std::string_view name) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string text = "\"";
  while (!name.empty()) {
    const CodePoint next = first_code_point(name);
    if (const std::size_t escape = kEscaped.find(name[0]); escape != std::string_view::npos) {
      text += {'\\', kEscapes[escape]};
    } else if (next.value < ' ' || next.value == 0x7F) {
      const auto byte = static_cast<unsigned char>(name[0]);
      text += {'\\', 'x', kHex[byte >> 4U], kHex[byte & 15U]};
    } else {
      text += name.substr(0, next.length);
    }
    name.remove_prefix(next.length == 0 ? 1 : next.length);
  }
  return text += '"';
}

std::string spelled(std::string_view name) {
  return is_identifier(name) ? std::string(name) : in_quotes(name);
}

std::optional<std::string> read_quoted(std::string_view text, std::size_t& position) {
  std::string name;
  for (++position; position < text.size(); ++position) {
    if (text[position] == '"') {
      ++position;
      return name;
    }
    if (text[position] != '\\') {
      name += text[position];
      continue;
    }
    const std::string_view rest = text.substr(position + 1);
    if (rest.empty()) return {};
    unsigned char byte = 0;
    if (const std::size_t escape = kEscapes.find(rest[0]); escape != std::string_view::npos) {
      name += kEscaped[escape];
      position += 1;
    } else if (rest[0] == 'x' && rest.size() >= 3 &&
               std::from_chars(&rest[1], &rest[2] + 1, byte, 16).ptr == &rest[2] + 1) {
      name += static_cast<char>(byte);
      position += 3;
    } else {
      return {};
    }
  }
  return {};
}

}  // namespace andon::inline support
