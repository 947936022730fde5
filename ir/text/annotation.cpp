#include "ir/text/annotation.hpp"

#include <array>
#include <climits>

#include "ir/text/literals.hpp"
#include "support/names.hpp"

namespace andon::ir::text {

bool is_temporary(std::string_view name) {
  return name.size() > 1 && name[0] == '_' &&
         name.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

bool is_literal_word(std::string_view name) {
  return name == "inf" || name == "nan" || name == "true" || name == "false";
}

Source read_annotation(Line& line, Source source, const Source& previous) {
  if (!line.accept("@")) return source;
  if (line.accept("same")) return previous;
  if (!line.at("(")) line.expected("'(' or 'same' after '@'", "; a product is matmul(a, b)");
  constexpr std::array<std::string_view, 4> kFields{"op", "name", "file", "line"};
  bool has_line = false;
  line.list("(", ")", [&] {
    const std::string_view field = kFields[line.choice("a field", kFields)];
    line.expect("=");
    if (field == "line") {
      source.line = static_cast<int>(read_integer(line, INT_MIN, INT_MAX));
      has_line = true;
    } else if (field == "file") {
      source.file = line.name("a file's name").name();
      if (!has_line) source.line = 0;
    } else {
      (field == "op" ? source.op : source.name) = line.name("a name").name();
    }
  });
  return source;
}

void append_annotation(std::string& text, const Source& source, const Source& implied,
                       const Source& previous) {
  if (source == previous) {
    text += "  @same";
    return;
  }
  text += "  @(";
  if (source.op != implied.op) text += cat("op=", spelled(source.op), ", ");
  if (source.name != implied.name) text += cat("name=", spelled(source.name), ", ");
  text += cat("file=", in_quotes(source.file));
  if (source.line != 0) text += cat(", line=", source.line);
  text += ')';
}

}  // namespace andon::ir::text
