// Text utilities for generating GLSL: safe identifiers and comments, a small preprocessor, and a
// library of definitions that are printed only when they are used.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace andon::codegen::vulkan {

using Numbers = std::map<std::string, std::int64_t, std::less<>>;
using Substitutions = std::initializer_list<std::pair<std::string_view, std::string>>;
using Names = std::set<std::string, std::less<>>;

/// An identifier made from a user's label, or from `fallback` when the label has no usable
/// characters. It ends in `_<suffix>`. A suffix that ends in a digit keeps it distinct from GLSL's
/// keywords and from the skeletons' own names.
std::string identifier(std::string_view label, std::string_view fallback, std::string_view suffix);
/// A user's text, made safe for a line comment.
std::string comment_text(std::string_view text);
std::string indented(std::string_view lines);
std::string upper_case(std::string_view word);
/// Replaces each `$` and the letters after it by the text given for that name.
std::string substitute(std::string_view glsl, Substitutions substitutions);
/// Adds the identifiers that occur in `glsl` outside comments.
void collect_names(std::string_view glsl, Names& names);
/// Resolves `#if`, `#elif`, `#else` and `#endif`. A condition is one name, which may follow `!`.
/// A name that is not in `numbers` is an internal error, even inside a branch that is not taken.
std::string resolve_conditionals(std::string_view glsl, const Numbers& numbers);

/// A list of named definitions, each of which may use only earlier ones.
class Library {
 public:
  bool has(std::string_view name) const;
  void add(std::string name, std::string text);
  /// Adds each paragraph of a file under the name that it defines.
  void add_paragraphs(std::string_view glsl);
  /// The definitions that `used` needs, in order. The names that they use are added to `used`.
  std::string select(Names& used) const;

 private:
  struct Definition {
    std::string name;
    std::string text;
  };
  std::vector<Definition> definitions_;
};

}  // namespace andon::codegen::vulkan
