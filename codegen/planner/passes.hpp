// The passes from Graph to Graph, but for the guards'. pipeline.cpp lists them in order.
#pragma once

#include <optional>

#include "andon/options.hpp"
#include "ir/graph.hpp"

namespace andon::planner {

/// Rounds the operands of every f32 product to the type that `precision` names.
ir::Graph apply_precision(const ir::Graph& graph, Precision precision);
/// For each node, whether it only rounds an operand of a product. Such a node carries the product's
/// source but mostly runs in another kernel, so showing it would misplace the product.
std::vector<bool> find_roundings(const ir::Graph& graph);

/// Folds constants, composes views, merges equal nodes and drops dead ones. Guards lose their
/// users; only the user's own stay, and only when `keep_guards`.
ir::Graph simplify(const ir::Graph& graph, bool keep_guards);

/// The constant that `node` computes, when its operands are small constants of `graph` and no
/// special value arises that a guard should trace to it.
std::optional<ir::Node> fold_constant(const ir::Graph& graph, const ir::Node& node);

/// The value of a constant of one element, or of a broadcast of one.
std::optional<ir::Number> splat_value(const ir::Graph& graph, ir::NodeId id);
bool is_splat(const ir::Graph& graph, ir::NodeId id, double value);

}  // namespace andon::planner
