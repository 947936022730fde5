// What fusion needs to know of the `window` primitive and of those that read it.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"

namespace andon::codegen {

/// Whether a window node may read an element of its operand more than once.
bool overlaps(const ir::Node& window);

/// Marks each node whose windows are the left operand of a product, and whose last axis is no
/// window's. That axis is the innermost of the product's sum, so it should be contiguous.
std::vector<bool> find_unfolded_by_products(const ir::Graph& graph);

/// Marks the reshape that makes each convolution's filters a matrix, unless they are quantised, or
/// are weights and `packs_weights` says that the backend will rearrange those once.
std::vector<bool> find_filters(const ir::Graph& graph, bool packs_weights);

/// The number of terms of a reduction over inlined windows, if they are few enough to unroll.
/// Otherwise 0.
int stencil_taps(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                 const ir::Node& reduce);

}  // namespace andon::codegen
