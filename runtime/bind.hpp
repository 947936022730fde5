// Checks a call's tensors against a graph's ports, and finds its named sizes and layouts.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "codegen/planner/planner.hpp"

namespace andon::runtime {

/// `what` is "input", "weight" or "output". `device` is the Vulkan device that runs it, or -1.
void check_tensor(std::string_view what, const Port& port, const Tensor& tensor, int device);

/// Binds each name from a dimension that is `name` or `name + constant`, beside those in `given`,
/// and checks every dimension. With `inputs` empty, the weights alone bind what they can.
SizeValues bind_sizes(const ir::Graph& graph, std::span<const Tensor> inputs,
                      std::span<const Tensor> weights, const SizeValues& given);

std::set<std::string> size_names(const ir::Graph& graph);
/// Refuses a name that the graph lacks, and a negative value.
void check_given_sizes(const ir::Graph& graph, const SizeValues& given);
/// A name that the graph uses and that `sizes` lacks, or nothing.
std::string unbound_name(const ir::Graph& graph, const SizeValues& sizes);

/// The layout of the tensor at `port`. Its strides of class `other` are added to `sizes`.
planner::Layout layout_of(const Tensor& tensor, int port, SizeValues& sizes);
/// The CPU takes any address, so only a device's tensor can be unaligned.
bool is_aligned(const Tensor& tensor);

}  // namespace andon::runtime
