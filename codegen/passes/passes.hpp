// The passes from Graph to Graph that come before guards are placed. codegen/pipeline.cpp runs them
// in order.
#pragma once

#include <optional>
#include <vector>

#include "andon/options.hpp"
#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Casts the operands of every f32 product to the type that `precision` names.
ir::Graph apply_precision(const ir::Graph& graph, Precision precision);
/// Sets `byte_operand` on each product that has one quantised operand.
ir::Graph allow_byte_operands(ir::Graph graph, Precision precision);
/// Marks the casts that only round an operand of a product. Such a cast carries the product's name
/// and source line, but usually runs in an earlier kernel. Reports leave it out, or the product
/// would seem to run in both kernels.
std::vector<bool> find_roundings(const ir::Graph& graph);

/// Folds constants, composes views, merges equal nodes and drops dead ones. The users of a guard
/// node are redirected to its operand. Only the guards that the user wrote remain in the graph,
/// and only with `keep_guards`.
ir::Graph simplify(const ir::Graph& graph, bool keep_guards);

/// The constant that `node` computes, if its operands are small constants of `graph`. A node that
/// makes a NaN or an infinity is not folded, so that a guard can still name it as the origin.
std::optional<ir::Node> fold_constant(const ir::Graph& graph, const ir::Node& node);

}  // namespace andon::codegen
