// Decides which values are checked for NaN, Inf and bad indices. docs/guards.md has the promises
// that the placement must keep.
#pragma once

#include "andon/options.hpp"
#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Appends the guard nodes that `mode` needs to a simplified graph, in which no guard has a user.
ir::Graph place_guards(ir::Graph graph, GuardMode mode);

}  // namespace andon::codegen
