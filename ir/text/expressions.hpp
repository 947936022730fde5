// The right side of an assignment: names, numbers, sizes and nested calls of the op table.
#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "andon/graph.hpp"
#include "andon/op_table.hpp"
#include "ir/text/line.hpp"
#include "ir/text/literals.hpp"

namespace andon::ir::text {

/// The names that the text has defined so far. Values and sizes may share a name.
class Scope {
 public:
  /// Refuses a name that is taken.
  void check_new(const Line& line, const Token& name) const;
  void define(const Line& line, const Token& name, Value value);
  /// Takes a name from the line.
  Value read_value(Line& line) const;
  const Value* find(const std::string& name) const;

  /// For `read_size`: notes each name as that of a size.
  NameCheck note_sizes();
  bool is_size(const std::string& name) const { return sizes_.contains(name); }
  /// "; did you mean ...?", from the sizes, the bools and perhaps the values.
  std::string similar(std::string_view name, bool values) const;

 private:
  struct Definition {
    Value value;
    int line = 0;
  };
  std::unordered_map<std::string, Definition> values_;
  std::set<std::string> sizes_;
};

/// Adds the ops of one expression to `graph`. The outermost has the op and the name of `source`.
Operand read_expression(Line& line, Scope& scope, andon::Graph& graph, const Source& source);

}  // namespace andon::ir::text
