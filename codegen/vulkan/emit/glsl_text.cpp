#include "codegen/vulkan/emit/glsl_text.hpp"

#include <algorithm>

#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_letter(char c) { return is_upper(c) || (c >= 'a' && c <= 'z'); }
bool is_alphanumeric(char c) { return is_digit(c) || is_letter(c); }
bool is_name_part(char c) { return is_alphanumeric(c) || c == '_'; }

// Removes the text up to the next `separator` from `rest`, and gives it.
std::string_view take_until(std::string_view& rest, std::string_view separator) {
  const std::size_t end = std::min(rest.find(separator), rest.size());
  const std::string_view part = rest.substr(0, end);
  rest.remove_prefix(std::min(end + separator.size(), rest.size()));
  return part;
}

std::string_view leading(std::string_view text, bool (*belongs)(char)) {
  return {text.begin(), std::ranges::find_if_not(text, belongs)};
}

std::string_view leading_name(std::string_view text) { return leading(text, is_name_part); }

// The macro, buffer type or function that a paragraph defines; empty when it is only comments.
std::string_view defined_name(std::string_view paragraph) {
  while (paragraph.starts_with("//")) take_until(paragraph, "\n");
  for (const std::string_view marker : {"#define ", " buffer "}) {
    if (const std::size_t at = paragraph.find(marker); at != std::string_view::npos) {
      return leading_name(paragraph.substr(at + marker.size()));
    }
  }
  take_until(paragraph, " ");  // Skips a function's return type.
  return leading_name(paragraph);
}

// The value of the condition on an `#if` or `#elif` line.
bool condition_value(std::string_view line, const Numbers& numbers) {
  std::string_view condition = line;
  const std::string_view directive = take_until(condition, " ");
  const bool negated = condition.starts_with('!');
  const auto found = numbers.find(condition.substr(negated ? 1 : 0));
  ensure((directive == "#if" || directive == "#elif") && found != numbers.end(),
         "a shader's condition has no value: ", line);
  return (found->second != 0) != negated;
}

}  // namespace

std::string identifier(std::string_view label, std::string_view fallback, std::string_view suffix) {
  // The end of a long name, such as "encoder.layer.0.query.weight", says the most.
  constexpr std::size_t kLongest = 24;
  if (label.size() > kLongest) label.remove_prefix(label.size() - kLongest);
  std::string name;
  for (const char c : label) {
    if (is_alphanumeric(c)) {
      name += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.empty()) name = fallback;
  if (name.back() != '_') name += '_';
  if (is_digit(name.front()) || name.starts_with("gl_")) name.insert(0, "v");
  return cat(name, suffix);
}

std::string comment_text(std::string_view text) {
  constexpr std::size_t kLongest = 90;
  std::string safe(text.substr(0, kLongest));
  // A backslash would continue the comment onto the next line.
  std::ranges::replace_if(safe, [](char c) { return c < ' ' || c > '~' || c == '\\'; }, '?');
  return safe;
}

std::string indented(std::string_view lines) {
  std::string text;
  while (!lines.empty()) text += cat("  ", take_until(lines, "\n"), '\n');
  return text;
}

std::string upper_case(std::string_view word) {
  std::string text(word);
  for (char& c : text) {
    if (c >= 'a' && c <= 'z') c = static_cast<char>(c - 'a' + 'A');
  }
  return text;
}

std::string substitute(std::string_view glsl, Substitutions substitutions) {
  std::string text(take_until(glsl, "$"));
  while (!glsl.empty()) {
    const std::string_view name = leading(glsl, is_letter);
    const auto* found = std::ranges::find(substitutions, name, &Substitutions::value_type::first);
    ensure(found != substitutions.end(), "a shader's $", name, " has no value");
    glsl.remove_prefix(name.size());
    text += cat(found->second, take_until(glsl, "$"));
  }
  return text;
}

void collect_names(std::string_view glsl, Names& names) {
  while (!glsl.empty()) {
    if (glsl.starts_with("//")) {
      take_until(glsl, "\n");
      continue;
    }
    const std::string_view name = leading_name(glsl);
    if (!name.empty() && !names.contains(name)) names.emplace(name);
    glsl.remove_prefix(std::max<std::size_t>(name.size(), 1));
  }
}

std::string resolve_conditionals(std::string_view glsl, const Numbers& numbers) {
  struct Level {
    bool active;  // The current branch is the one that is kept.
    bool taken;   // This branch or an earlier one is.
  };
  std::vector<Level> levels;
  std::string text;
  while (!glsl.empty()) {
    const std::string_view line = take_until(glsl, "\n");
    if (line.starts_with("#if")) {
      const bool value = condition_value(line, numbers);
      levels.push_back({value, value});
    } else if (line.starts_with("#elif") || line.starts_with("#else")) {
      ensure(!levels.empty(), "a shader has no #if before its ", line);
      const bool value = line.starts_with("#else") || condition_value(line, numbers);
      Level& level = levels.back();
      level.active = value && !level.taken;
      level.taken = level.taken || value;
    } else if (line.starts_with("#endif")) {
      ensure(!levels.empty(), "a shader has no #if before its ", line);
      levels.pop_back();
    } else if (std::ranges::all_of(levels, &Level::active)) {
      // A dropped branch must not leave two blank lines in a row.
      if (!line.empty() || !text.ends_with("\n\n")) text += cat(line, '\n');
    }
  }
  ensure(levels.empty(), "a shader's #if has no #endif");
  return text;
}

bool Library::has(std::string_view name) const {
  return std::ranges::find(definitions_, name, &Definition::name) != definitions_.end();
}

void Library::add(std::string name, std::string text) {
  definitions_.push_back({std::move(name), std::move(text)});
}

void Library::add_paragraphs(std::string_view glsl) {
  while (!glsl.empty()) {
    const std::string_view paragraph = take_until(glsl, "\n\n");
    const std::string_view name = defined_name(paragraph);
    if (name.empty()) continue;
    add(std::string(name), cat(paragraph, paragraph.ends_with('\n') ? "" : "\n"));
  }
}

std::string Library::select(Names& used) const {
  std::string text;
  bool next_is_one_line = false;
  for (std::size_t i = definitions_.size(); i-- > 0;) {
    const Definition& definition = definitions_[i];
    if (!used.contains(definition.name)) continue;
    collect_names(definition.text, used);
    const bool one_line = std::ranges::count(definition.text, '\n') == 1;
    text.insert(0, cat(definition.text, one_line && next_is_one_line ? "" : "\n"));
    next_is_one_line = one_line;
  }
  return text;
}

}  // namespace andon::codegen::vulkan
