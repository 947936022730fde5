// The type and shape rule of each primitive.
#pragma once

#include <optional>
#include <string>

#include "andon/error.hpp"
#include "ir/graph/graph.hpp"

namespace andon::ir {

struct NodeFault {
  std::string message;
  ErrorKind kind = ErrorKind::input;
};

/// What is wrong with `node` as the graph's node number `id`, if anything.
std::optional<NodeFault> check_node(const Graph& graph, const Node& node, NodeId id);

/// Throws "FILE:LINE: op: message", from the graph's source number `source`.
[[noreturn]] void refuse(const Graph& graph, std::int32_t source, std::string_view message,
                         ErrorKind kind = ErrorKind::input);

}  // namespace andon::ir
