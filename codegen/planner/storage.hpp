// Which of a group's values go to memory when a later kernel wants them, and in what layout.
#pragma once

#include <vector>

#include "codegen/planner/fuse.hpp"

namespace andon::planner {

/// Sets the pace of a node that has just been tied, and whether it is a transparent view.
void choose_storage(const ir::Graph& graph, std::vector<Home>& homes, ir::NodeId id);

/// Makes transparent the cheap values whose operands are stored anyway.
void choose_transparent(const ir::Graph& graph, Fusion& fusion);

/// Dense strides for the buffer of a node, in the order of its pace.
Shape scratch_strides(const Shape& shape, const Home& home);

}  // namespace andon::planner
