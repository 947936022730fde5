// Reads and writes `prim.NAME(...)`: exactly one node, with no broadcasting and no defaults.
#pragma once

#include <functional>
#include <string>

#include "ir/graph/graph.hpp"
#include "ir/text/line.hpp"

namespace andon::ir::text {

/// The word after "prim.", for any node but an input, a weight or a constant.
std::string_view primitive_word(const Node& node);
/// Appends "prim.NAME(operands, attributes)".
void append_primitive(std::string& text, const Node& node,
                      const std::function<std::string(NodeId)>& spelling);

/// Reads what `append_primitive` writes. The node's type and shape are left to the caller.
Node read_primitive(Line& line, const std::function<NodeId()>& read_operand);

}  // namespace andon::ir::text
