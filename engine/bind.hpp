// Checks a call's tensors against a graph's ports, and finds its named sizes and layouts.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "codegen/lowering/layout.hpp"
#include "ir/graph/graph.hpp"

namespace andon::engine {

/// Checks a tensor's type, rank, constant dimensions and device against its port, which is a
/// declared input, weight or output. `what` says which of those, for the error. `device` is the
/// number of the Vulkan device that runs the graph, or -1 for the host.
void check_tensor(std::string_view what, const Port& port, const Tensor& tensor, int device);

/// Returns `given`, plus a value for each named size that a tensor's dimension declares as `name`
/// or `name + constant`. It then checks every dimension and the graph's requirements. If the inputs
/// are left out, the weights bind what they can, and those checks are skipped.
SizeValues bind_sizes(const ir::Graph& graph, std::span<const Tensor> inputs,
                      std::span<const Tensor> weights, const SizeValues& given);

std::set<std::string> size_names(const ir::Graph& graph);
/// Refuses a name that the graph lacks, and a negative value.
void check_given_sizes(const ir::Graph& graph, const SizeValues& given);
/// A name that the graph uses and that `sizes` lacks, or nothing.
std::string unbound_name(const ir::Graph& graph, const SizeValues& sizes);

/// The layout of the tensor at `port`, which counts the inputs and then the outputs. Unless the
/// tensor is row-major, each stride other than 0 or 1 is added to `sizes` as a named size.
codegen::Layout layout_of(const Tensor& tensor, int port, SizeValues& sizes);
/// Whether kernels may treat the tensor as aligned to 16 bytes. CPU kernels accept any address, so
/// this is false only for a tensor on a device.
bool is_aligned(const Tensor& tensor);

}  // namespace andon::engine
