// Small questions about a graph's nodes, which the passes, fusion and the diagnosis share.
#pragma once

#include <initializer_list>
#include <optional>

#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Whether `node` is a map of one of `ops`.
bool is_map_of(const ir::Node& node, std::initializer_list<ir::ScalarOp> ops);
/// Whether a node of this kind is a leaf whose elements are in memory: an input, a weight or a
/// constant.
bool is_stored_leaf(ir::NodeKind kind);

/// Whether `node` casts a float to a float.
bool casts_float(const ir::Graph& graph, const ir::Node& node);
/// Whether `node` is a reshape that leaves the last two axes as they are.
bool reshapes_batch(const ir::Graph& graph, const ir::Node& node);
/// Whether `node` swaps the last two axes, and keeps the batch in its order. Where one of the two
/// has size 1, the simplifier has made that a reshape.
bool transposes_matrices(const ir::Graph& graph, const ir::Node& node);
/// How many of its last axes a gather takes whole, with one index for all their elements.
int axes_gathered_whole(const ir::Graph& graph, const ir::Node& gather);

/// Follows views back from `id`, and returns the first node that is not one.
ir::NodeId behind_views(const ir::Graph& graph, ir::NodeId id);
/// Whether `id` is a quantised weight, seen through views and casts between floats.
bool is_quantized(const ir::Graph& graph, ir::NodeId id);
/// The constant node that `id` is, or is a broadcast of. Null for any other node.
const ir::Node* constant_behind(const ir::Graph& graph, ir::NodeId id);

/// The value of a splat: a constant of one element, or a broadcast of one.
std::optional<ir::Number> splat_value(const ir::Graph& graph, ir::NodeId id);
bool is_splat(const ir::Graph& graph, ir::NodeId id, double value);
/// The value of a float constant of one element, seen through any chain of views.
std::optional<double> uniform_value(const ir::Graph& graph, ir::NodeId id);
/// Whether an operand of `node` is +Inf everywhere, or -Inf everywhere.
bool has_infinite_operand(const ir::Graph& graph, const ir::Node& node);
/// Whether `test` holds for any element of a float constant.
bool any_element(const ir::Node& constant, bool (*test)(double));

}  // namespace andon::codegen
