// When a concat, or one of its parts, is better stored than inlined.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"
#include "codegen/fusion/memory_order.hpp"

namespace andon::codegen {

/// When parts are joined along their contiguous axis, as an image's channels are, each lane of a
/// vector has a predicate of its own. A part that gathers would find its indices for each.
bool gathers_in_each_lane(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                          const MemoryOrder& order, ir::NodeId concat, ir::NodeId part);

/// An inlined concat looks at every part for each element. Only a map kernel avoids that, by
/// running piece by piece (see codegen/pieces.hpp), so a concat of many parts gets one.
/// The parts of an inlined concat among its own count too.
bool has_too_many_parts(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                        ir::NodeId concat);

/// For each node, whether it is a concat whose only user is a concat along the same axis. That one
/// then decides for both.
std::vector<bool> find_inner_concats(const ir::Graph& graph, const std::vector<int>& uses);

}  // namespace andon::codegen
