// Prints and parses size expressions.
#include <charconv>

#include "andon/size.hpp"
#include "ir/types/size_terms.hpp"
#include "support/limits.hpp"
#include "support/names.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

using Kind = SizeAtom::Kind;

std::string grouped(const Size& size) {
  const auto terms = SizeAccess::terms(size);
  const bool bare = size.is_constant()
                        ? size.value() >= 0
                        : terms.size() == 1 && SizeAccess::constant(size) == 0 &&
                              terms[0].coefficient == 1 && terms[0].factors.size() == 1 &&
                              terms[0].factors[0]->kind != Kind::floor_div;
  return bare ? size.to_string() : cat('(', size, ')');
}

std::string atom_text(const SizeAtom& atom, bool alone) {
  if (atom.kind == Kind::name) return spelled(atom.name);
  if (atom.kind != Kind::floor_div) {
    return cat(atom.kind == Kind::min ? "min(" : "max(", atom.left, ", ", atom.right, ')');
  }
  const std::string text = cat(grouped(atom.left), " // ", grouped(atom.right));
  return alone ? text : cat('(', text, ')');
}

void append_term(std::string& text, const SizeTerm& term) {
  // The magnitude of INT64_MIN doesn't fit the parser's integers, so write it as two terms.
  if (term.coefficient == INT64_MIN) {
    append_term(text, {INT64_MIN + 1, term.factors});
    append_term(text, {-1, term.factors});
    return;
  }
  const bool negative = term.coefficient < 0;
  const bool signed_first = negative && text.empty();
  if (!text.empty()) text += negative ? " - " : " + ";
  if (signed_first) text += '-';
  std::string product = cat(term.coefficient).substr(negative ? 1 : 0);
  if (product == "1" && !term.factors.empty()) product.clear();
  const bool alone = product.empty() && term.factors.size() == 1 && !signed_first;
  for (const auto& atom : term.factors) {
    product += cat(product.empty() ? "" : " * ", atom_text(*atom, alone));
  }
  text += product;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Size whole() {
    Size size = sum();
    if (peek() != '\0' || at_ < text_.size()) expected("an operator");
    return size;
  }

 private:
  char peek() {
    while (at_ < text_.size() && (text_[at_] == ' ' || text_[at_] == '\t')) ++at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool take(std::string_view token) {
    peek();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void need(std::string_view token) {
    if (!take(token)) expected(cat('\'', token, '\''));
  }

  [[noreturn]] void expected(std::string_view what) const {
    fail(ErrorKind::input, "in the size '", text_.substr(0, 200), "': expected ", what,
         " at column ", at_ + 1);
  }

  Size sum() {
    Size total = product();
    while (peek() == '+' || peek() == '-') {
      const bool adds = text_[at_++] == '+';
      total = adds ? total + product() : total - product();
    }
    return total;
  }

  Size product() {
    Size total = factor();
    while (true) {
      if (take("*")) {
        total = total * factor();
      } else if (take("//")) {
        total = floor_div(total, factor());
      } else {
        return total;
      }
    }
  }

  Size factor() {
    if (++depth_ > kMaxNesting) {
      fail(ErrorKind::limit, "a size expression nests past the limit of ", kMaxNesting, " levels");
    }
    Size size = take("-") ? -factor() : primary();
    --depth_;
    return size;
  }

  Size primary() {
    if (take("(")) {
      Size inner = sum();
      need(")");
      return inner;
    }
    if (peek() == '"') {
      auto name = read_quoted(text_, at_);
      if (!name) expected("the end of the quoted name");
      return Size::named(std::move(*name));
    }
    if (peek() >= '0' && peek() <= '9') {
      std::int64_t value = 0;
      const auto [end, error] = std::from_chars(text_.begin() + at_, text_.end(), value);
      if (error != std::errc()) expected("a 64-bit integer");
      at_ = static_cast<std::size_t>(end - text_.begin());
      return value;
    }
    const std::string_view word = text_.substr(at_, identifier_length(text_.substr(at_)));
    if (word.empty()) expected("a number or a name");
    at_ += word.size();
    if ((word != "min" && word != "max") || !take("(")) return Size::named(std::string(word));
    const Size left = sum();
    need(",");
    const Size right = sum();
    need(")");
    return word == "min" ? min(left, right) : max(left, right);
  }

  std::string_view text_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace
}  // namespace andon::ir

namespace andon {

Size::Size(const std::string& expression) : Size(ir::Parser(expression).whole()) {}

std::string Size::to_string() const {
  std::string text;
  for (const ir::SizeTerm& term : ir::SizeAccess::terms(*this)) ir::append_term(text, term);
  if (constant_ != 0 || text.empty()) ir::append_term(text, {constant_, {}});
  return text;
}

}  // namespace andon
