// `@(op=softmax, name=probs, file="model.py", line=9)` and `@same`: where a statement came from.
#pragma once

#include <string>
#include <string_view>

#include "andon/graph.hpp"
#include "ir/text/line.hpp"

namespace andon::ir::text {

inline constexpr int kFormatVersion = 1;

/// `_12` is only a label within the text, and gives its op no name.
bool is_temporary(std::string_view name);
/// Words that are numbers, and so must be quoted to be names.
bool is_literal_word(std::string_view name);

/// `source` with whatever the annotation, if there is one, sets.
Source read_annotation(Line& line, Source source, const Source& previous);
/// The annotation that gives `source` to a statement whose own op and name are those of `implied`.
void append_annotation(std::string& text, const Source& source, const Source& implied,
                       const Source& previous);

}  // namespace andon::ir::text
