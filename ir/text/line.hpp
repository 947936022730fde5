// The lexer of the text format, which works on one line at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "andon/error.hpp"
#include "support/strings.hpp"

namespace andon::ir::text {

enum class TokenKind : std::uint8_t { end, word, quoted, number, symbol };

struct Token {
  TokenKind kind = TokenKind::end;
  std::string_view text;  ///< As it is written. A number has no sign.

  bool is_name() const { return kind == TokenKind::word || kind == TokenKind::quoted; }
  /// The name, with any quotes and escapes removed.
  std::string name() const;
};

/// A cursor over a line's tokens. A copy advances on its own, which is how the parser looks ahead.
class Line {
 public:
  Line(std::string_view text, std::string_view file, int number);

  int number() const { return number_; }
  const Token& peek() const { return token_; }
  /// The token after `peek()`.
  Token second() const;
  Token next();

  bool at_end() const { return token_.kind == TokenKind::end; }
  bool at(std::string_view text) const { return token_.text == text; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  /// Takes a word or a quoted name. `what` is for the error.
  Token name(std::string_view what);
  /// Takes one of `words`, and gives its position.
  std::size_t choice(std::string_view what, std::span<const std::string_view> words);

  /// Reads items between `open` and `close`, with commas between them and perhaps one after.
  template <typename ReadItem>
  void list(std::string_view open, std::string_view close, const ReadItem& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!at(close) && !accept(",")) expected(cat("',' or '", close, "'"));
    }
  }

  /// Throws "FILE:LINE:COLUMN: message". Columns count characters, from 1.
  [[noreturn]] void raise(const Token& at, ErrorKind kind, std::string_view message) const;
  template <typename... Parts>
  [[noreturn]] void fail(const Token& at, const Parts&... parts) const {
    raise(at, ErrorKind::input, cat(parts...));
  }
  /// Throws "expected WHAT, found ...", followed by `hint`.
  [[noreturn]] void expected(std::string_view what, std::string_view hint = {}) const;

 private:
  Token scan(std::string_view rest) const;
  std::size_t number_length(std::string_view rest) const;
  std::size_t quoted_length(std::string_view rest) const;
  [[noreturn]] void stray(std::string_view rest) const;

  std::string_view text_;
  std::string_view file_;
  int number_;
  Token token_;
};

/// A token as errors show it: in quotes, and cut short if it is long.
std::string shown(const Token& token);

}  // namespace andon::ir::text
