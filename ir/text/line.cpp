#include "ir/text/line.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/names.hpp"

namespace andon::ir::text {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xC0U) == 0x80; }

// Includes the invisible spaces and byte-order marks of text that was pasted from a web page, or
// joined from several files.
bool is_space(char32_t c) {
  return c == ' ' || c == '\t' || c == '\f' || c == 0xA0 || (c >= 0x2000 && c <= 0x200B) ||
         c == 0x202F || c == 0x3000 || c == 0xFEFF;
}

// The hint for a character that is often typed in place of one that the format uses.
std::string_view plain_form(char32_t c) {
  if (c == '\'' || (c >= 0x2018 && c <= 0x201F)) return "; names go in plain double quotes";
  if ((c >= 0x2010 && c <= 0x2015) || c == 0x2212) return "; did you mean '-'?";
  if (c == 0xD7) return "; sizes are separated by ',' and multiplied by '*'";
  if (c == ';') return "; write one statement a line, and separate operands with ','";
  return "";
}

}  // namespace

std::string Token::name() const {
  if (kind != TokenKind::quoted) return std::string(text);
  std::size_t position = 0;
  return read_quoted(text, position).value_or("");
}

std::string shown(const Token& token) {
  constexpr std::size_t kLongest = 120;
  if (token.kind == TokenKind::end) return "the end of the line";
  std::size_t length = std::min(token.text.size(), kLongest);
  while (length < token.text.size() && continues_character(token.text[length])) ++length;
  const std::string text =
      cat(token.text.substr(0, length), length < token.text.size() ? "..." : "");
  return token.kind == TokenKind::quoted ? text : cat('\'', text, '\'');
}

Line::Line(std::string_view text, std::string_view file, int number)
    : text_(text), file_(file), number_(number), token_(scan(text)) {}

Token Line::second() const {
  if (at_end()) return token_;
  return scan({token_.text.end(), text_.end()});
}

Token Line::next() {
  const Token taken = token_;
  token_ = second();
  return taken;
}

bool Line::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Line::expect(std::string_view text) {
  if (!accept(text)) expected(cat('\'', text, '\''));
}

Token Line::name(std::string_view what) {
  if (!token_.is_name()) expected(what);
  const std::string_view rest(token_.text.end(), text_.end());
  if (token_.kind == TokenKind::word && (rest.starts_with('.') || rest.starts_with('/'))) {
    fail(token_, "a name with '", rest[0], "' in it goes in double quotes");
  }
  return next();
}

std::size_t Line::choice(std::string_view what, std::span<const std::string_view> words) {
  const auto found = std::ranges::find(words, token_.text);
  if (found == words.end()) {
    std::string choices;
    for (const std::string_view word : words) choices += cat(choices.empty() ? "" : ", ", word);
    expected(cat(what, " (", choices, ')'), at_end() ? "" : suggestion(token_.text, words));
  }
  next();
  return static_cast<std::size_t>(found - words.begin());
}

void Line::raise(const Token& at, ErrorKind kind, std::string_view message) const {
  const std::string_view before(text_.begin(), at.text.begin());
  const auto column = std::ssize(before) - std::ranges::count_if(before, continues_character) + 1;
  support::fail(kind, file_, ':', number_, ':', column, ": ", message);
}

void Line::expected(std::string_view what, std::string_view hint) const {
  fail(token_, "expected ", what, ", found ", shown(token_), hint);
}

Token Line::scan(std::string_view rest) const {
  for (CodePoint c = first_code_point(rest); is_space(c.value); c = first_code_point(rest)) {
    rest.remove_prefix(c.length);
  }
  const auto token = [rest](TokenKind kind, std::size_t length) {
    return Token{kind, rest.substr(0, length)};
  };
  if (rest.empty() || rest[0] == '#') return token(TokenKind::end, 0);
  if (rest[0] == '"') return token(TokenKind::quoted, quoted_length(rest));
  if (const std::size_t length = identifier_length(rest)) return token(TokenKind::word, length);
  if (const std::size_t length = number_length(rest)) return token(TokenKind::number, length);
  for (const std::string_view pair : {"==", "<=", ">=", "//"}) {
    if (rest.starts_with(pair)) return token(TokenKind::symbol, 2);
  }
  if (std::string_view("()[],:=@.+-*/<>").find(rest[0]) == std::string_view::npos) stray(rest);
  return token(TokenKind::symbol, 1);
}

std::size_t Line::number_length(std::string_view rest) const {
  const auto at = [rest](std::size_t i) { return i < rest.size() ? rest[i] : '\0'; };
  const auto past_digits = [&](std::size_t i) {
    while (is_digit(at(i))) ++i;
    return i;
  };
  if (!is_digit(at(0)) && !(at(0) == '.' && is_digit(at(1)))) return 0;
  std::size_t length = past_digits(0);
  if (at(length) == '.') length = past_digits(length + 1);
  if (at(length) == 'e' || at(length) == 'E') {
    const std::size_t exponent = length + (at(length + 1) == '+' || at(length + 1) == '-' ? 2 : 1);
    if (is_digit(at(exponent))) length = past_digits(exponent);
  }
  if (const std::size_t suffix = identifier_length(rest.substr(length))) {
    const Token whole{TokenKind::number, rest.substr(0, length + suffix)};
    fail(whole, shown(whole), " is not a number, and a name that starts with a digit goes in ",
         "double quotes");
  }
  return length;
}

std::size_t Line::quoted_length(std::string_view rest) const {
  std::size_t length = 0;
  if (!read_quoted(rest, length)) {
    if (length >= rest.size()) fail({TokenKind::quoted, rest}, "this quote is never closed");
    fail({TokenKind::quoted, rest.substr(length)},
         R"(unknown escape; the escapes are \" \\ \n \r \t and \xNN)");
  }
  for (std::string_view inside = rest.substr(0, length); !inside.empty();) {
    const CodePoint c = first_code_point(inside);
    if (c.length == 0 || (c.value < ' ' && c.value != '\t')) stray(inside);
    inside.remove_prefix(c.length);
  }
  return length;
}

void Line::stray(std::string_view rest) const {
  const CodePoint c = first_code_point(rest);
  const Token token{TokenKind::symbol, rest.substr(0, c.length)};
  if (c.length == 0) fail(token, "this is not UTF-8; save the file as UTF-8");
  if (c.value > ' ' && c.value < 0x7F)
    fail(token, "unexpected ", shown(token), plain_form(c.value));
  std::array<char, 8> digits{};
  std::string code(digits.data(),
                   std::to_chars(digits.begin(), digits.end(), std::uint32_t{c.value}, 16).ptr);
  code.insert(0, 4 - std::min<std::size_t>(code.size(), 4), '0');
  fail(token, "unexpected character U+", code, plain_form(c.value));
}

}  // namespace andon::ir::text
