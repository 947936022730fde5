// Decides which gathers a product reads in place, through its indices, and which are copied first.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"

namespace andon::codegen {

/// The inlined gather behind a product's `operand`, if the product should read through it, and
/// otherwise kNoNode. `reuse` is the extent of the other operand's free axis: how many times each
/// element of this one is multiplied.
ir::NodeId gather_read_in_place(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                                ir::NodeId operand, const Size& reuse);

}  // namespace andon::codegen
