// GLSL as text: names that are safe to print, conditionals, and definitions kept only when used.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace andon::codegen {

using Numbers = std::map<std::string, std::int64_t, std::less<>>;
using Fillings = std::initializer_list<std::pair<std::string_view, std::string>>;
using Names = std::set<std::string, std::less<>>;

/// An identifier made from a user's label, or from `fallback` when nothing of that is left. It ends
/// in `_suffix`; a suffix that ends in a digit keeps it apart from keywords and skeletons' names.
std::string identifier(std::string_view label, std::string_view fallback, std::string_view suffix);
/// A user's text, made safe for a line comment.
std::string comment_text(std::string_view text);
std::string indented(std::string_view lines);
std::string capitals(std::string_view word);
/// Replaces each `$` and the letters after it by their filling.
std::string filled(std::string_view glsl, Fillings fillings);
/// Adds the identifiers of `glsl`, comments aside.
void collect_names(std::string_view glsl, Names& names);
/// Resolves each `#if` whose condition is one of `numbers`, maybe after `!`.
std::string resolve_conditionals(std::string_view glsl, const Numbers& numbers);

/// Definitions, each of which uses only earlier ones.
class Library {
 public:
  bool has(std::string_view name) const;
  void add(std::string name, std::string text);
  /// Adds each paragraph of a file under the name that it defines.
  void add_paragraphs(std::string_view glsl);
  /// The definitions that `used` needs, in order. It gains the names that they use.
  std::string select(Names& used) const;

 private:
  struct Definition {
    std::string name;
    std::string text;
  };
  std::vector<Definition> definitions_;
};

}  // namespace andon::codegen
