// From groups of nodes to the plan's kernels and buffers.
#pragma once

#include <vector>

#include "codegen/planner/fuse.hpp"
#include "codegen/planner/planner.hpp"

namespace andon::planner {

ir::Plan lower(ir::Graph graph, const Fusion& fusion, const std::vector<Layout>& layouts);

}  // namespace andon::planner
