// Decides which values are checked for NaN, Inf and bad indices. docs/guards.md has the promises
// that the placement must keep.
#pragma once

#include <string>

#include "andon/options.hpp"
#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Appends the guard nodes that `mode` needs to a simplified graph, in which no guard has a user.
ir::Graph place_guards(ir::Graph graph, GuardMode mode);

/// The name by which users know an output. For a hidden one it is that of the updated input.
const std::string& output_name(const ir::Graph& graph, int output);
/// An output in messages: "output 'y'", or "the update of 'cache'".
std::string output_text(const ir::Graph& graph, int output);

}  // namespace andon::codegen
