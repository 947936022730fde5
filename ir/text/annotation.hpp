// Source annotations, which say where a statement came from:
// `@(op=softmax, name=probs, file="model.py", line=9)` and `@same`.
#pragma once

#include <string>
#include <string_view>

#include "andon/graph.hpp"
#include "ir/text/line.hpp"

namespace andon::ir::text {

inline constexpr int kFormatVersion = 1;

/// Whether a name is like `_12`, which is only a label in the text and doesn't name its op.
bool is_temporary(std::string_view name);
/// Whether a word is a literal, such as `inf` or `true`, and so must be quoted to be a name.
bool is_literal_word(std::string_view name);

/// Reads an annotation if there is one, and returns `source` with the fields that it overrides.
Source read_annotation(Line& line, Source source, const Source& previous);
/// Appends the annotation for `source`. It leaves out an op or a name that equals `implied`'s,
/// which the statement itself already gives.
void append_annotation(std::string& text, const Source& source, const Source& implied,
                       const Source& previous);

}  // namespace andon::ir::text
