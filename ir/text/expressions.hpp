// Parses the right side of an assignment: names, numbers, sizes and nested calls of the op table.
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
  /// Fails if the name is already defined, or is a literal.
  void check_new(const Line& line, const Token& name) const;
  void define(const Line& line, const Token& name, Value value);
  /// Reads a name from the line, and returns its value.
  Value read_value(Line& line) const;
  const Value* find(const std::string& name) const;

  /// A callback for `read_size` that records each name as a size's.
  NameCheck note_sizes();
  bool is_size(const std::string& name) const { return sizes_.contains(name); }
  /// A hint of the form "; did you mean ...?", from the sizes and, with `values`, the values too.
  std::string similar(std::string_view name, bool values) const;

 private:
  struct Definition {
    Value value;
    int line = 0;
  };
  std::unordered_map<std::string, Definition> values_;
  std::set<std::string> sizes_;
};

/// Adds the ops of one expression to `graph`. The outermost one gets `source`'s op and name.
Operand read_expression(Line& line, Scope& scope, andon::Graph& graph, const Source& source);

}  // namespace andon::ir::text
