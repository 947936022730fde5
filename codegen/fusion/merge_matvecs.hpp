#pragma once

#include "codegen/fusion/fusion.hpp"

namespace andon::codegen {

/// Turns each product of one row into a matvec group, and merges into it what would otherwise be
/// small kernels around it: the other products of that row, the norm that makes the row, and maps
/// that read the products at other positions, such as a rotation.
void merge_matvecs(const ir::Graph& graph, Fusion& fusion);

}  // namespace andon::codegen
