// Decides which of a group's values are stored when a later kernel needs them, and in what layout.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"

namespace andon::codegen {

/// Sets the stride order of a node that has just been fused. A view is marked as rematerialised,
/// unless it is a reshape that is better stored.
void choose_storage(const ir::Graph& graph, std::vector<Assignment>& assignments, ir::NodeId id);

/// Marks as rematerialised each cheap map whose operands are stored anyway, which saves its buffer.
/// So too a widening, and what is only read for one element of each row.
void choose_rematerialised(const ir::Graph& graph, Fusion& fusion);

/// Dense strides for a node's buffer, with the axes in its stride order.
Shape scratch_strides(const Shape& shape, const Assignment& assignment);

}  // namespace andon::codegen
