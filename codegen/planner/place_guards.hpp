#pragma once

#include "andon/options.hpp"
#include "ir/graph.hpp"

namespace andon::planner {

/// Appends the guard nodes that `mode` needs to a simplified graph, in which no guard has a user.
ir::Graph place_guards(ir::Graph graph, GuardMode mode);

}  // namespace andon::planner
