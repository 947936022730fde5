// The reference interpreter: it evaluates a Graph node by node, in double precision, and shares no
// code with the emitters. The reference device runs it on the simplified graph. The tests' oracle
// runs it on the graph as it was written.
#pragma once

#include <span>
#include <vector>

#include "andon/tensor.hpp"
#include "ir/graph/graph.hpp"

namespace andon::engine {

/// Computes the graph's outputs into `outputs`. The tensors must be on the host, in the graph's
/// order and of the right types and shapes, and may have any strides. Guard nodes check nothing
/// here, but an index out of range is an index error.
void interpret(const ir::Graph& graph, const SizeValues& sizes, std::span<const Tensor> inputs,
               std::span<const Tensor> weights, std::span<const Tensor> outputs);

/// Computes the values of `nodes`, as row-major tensors. Floats of every type are returned as f32.
std::vector<Tensor> interpret_nodes(const ir::Graph& graph, const SizeValues& sizes,
                                    std::span<const Tensor> inputs, std::span<const Tensor> weights,
                                    std::span<const ir::NodeId> nodes);

}  // namespace andon::engine
