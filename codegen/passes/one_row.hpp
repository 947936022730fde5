// Products of one row with a matrix, as in each step of generating text. Their time is that of
// reading the matrix and of launching the kernel, so fusion treats them apart.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Whether a node is a product that the matvec skeleton takes: it has one row, constant sizes that
/// need no split, and a right operand whose memory is consecutive along k.
bool is_matvec(const ir::Graph& graph, ir::NodeId id);

/// For each product that only named sizes keep from being a matvec: those names, which must be 1.
std::set<std::set<std::string>> one_row_conditions(const ir::Graph& graph);

/// The graph with these named sizes replaced by their values, and with its nodes numbered as they
/// were. Nothing if that leaves a node with no elements, which only the simplifier can remove.
std::optional<ir::Graph> with_fixed_sizes(ir::Graph graph, const SizeValues& values);

}  // namespace andon::codegen
