// The reference: a scalar interpreter of the Graph that computes in double. It is the oracle for
// tests and for strict guards, and shares no code with the generators. The reference device runs it
// on the simplified graph, so the rewrite rules have tests of their own.
#pragma once

#include <span>
#include <vector>

#include "andon/tensor.hpp"
#include "ir/graph.hpp"

namespace andon::runtime {

/// Fills `outputs`. All tensors are on the host, checked, in the graph's order, with any strides.
/// Guard nodes are passed over, and an index out of range is an index error.
void interpret(const ir::Graph& graph, const SizeValues& sizes, std::span<const Tensor> inputs,
               std::span<const Tensor> weights, std::span<const Tensor> outputs);

/// The values of `nodes`, row-major. Floats of every type come as f32.
std::vector<Tensor> interpret_nodes(const ir::Graph& graph, const SizeValues& sizes,
                                    std::span<const Tensor> inputs, std::span<const Tensor> weights,
                                    std::span<const ir::NodeId> nodes);

}  // namespace andon::runtime
