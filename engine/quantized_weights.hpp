// Weights that are bound to quantised tensors: how the compiler learns of them, and what the device
// is given in their place.
#pragma once

#include <span>
#include <vector>

#include "andon/target.hpp"
#include "ir/graph/graph.hpp"

namespace andon::engine {

/// Gives each weight whose tensor is quantised the layout that suits the target. `weights` are in
/// the graph's order, and may be undefined.
void choose_packed_layouts(ir::Graph& graph, std::span<const Tensor> weights, const Target& target);
/// The same for the values that the graph holds itself.
ir::Graph with_packed_layouts(ir::Graph graph, const Target& target);

/// `weights`, with each quantised one that the graph reads repacked onto the device.
std::vector<Tensor> repack_weights(const ir::Graph& graph, std::vector<Tensor> weights, int device,
                                   int threads);

}  // namespace andon::engine
