// Decides which nodes share a kernel.
#pragma once

#include <string_view>
#include <vector>

#include "codegen/planner/match_attention.hpp"
#include "ir/graph.hpp"

namespace andon::planner {

enum class Skeleton : std::uint8_t { map, reduce, scan, matmul, attention };

/// How a value's elements line up with its group's domain. In order 0 they are the domain's, or the
/// rows', in row-major order; so a reshape keeps the frame.
struct Frame {
  int order = 0;  ///< One more than an index into Group::reorders.
  bool per_row = false;
  bool operator==(const Frame&) const = default;
};

/// The order `parent`, seen in `shape` and then permuted.
struct Reorder {
  int parent = 0;
  Shape shape;
  std::vector<int> axes;
  bool operator==(const Reorder&) const = default;
};

/// A value that must be seen whole: to be stored in an output, or to be tested by a user's guard.
struct Sink {
  ir::NodeId value = ir::kNoNode;
  Frame value_frame;
  /// `value`, or the view of it that the output is.
  Frame frame;
  int output = -1;
  ir::NodeId guard = ir::kNoNode;
};

/// What becomes one kernel.
struct Group {
  Skeleton skeleton = Skeleton::map;
  Shape domain;             ///< The shape of what is reduced, or else of the result.
  std::vector<int> axes{};  ///< Those reduced or scanned.
  int match = -1;           ///< For attention, in Fusion::matches.
  /// In order: the reductions or the product, and what is computed from their results.
  std::vector<ir::NodeId> tied{};
  /// Values that need nothing of the skeleton, and that this group stores if others want them.
  std::vector<ir::NodeId> adopted{};
  std::vector<Sink> sinks{};
  std::vector<Reorder> reorders{};
  int weight = 0;  ///< Roughly the nodes that it computes.
};

/// Where a node is computed. One with no group floats: each kernel that needs it computes it.
struct Home {
  int group = -1;
  Frame frame{};
  bool tied = false;
  /// Later kernels compute it again from its operands, as they do a view, and never load it.
  bool transparent = false;
  /// Roughly each axis's stride as the group computes it. Its buffer keeps that order of axes.
  std::vector<double> pace{};
  std::string_view why_apart{};  ///< Why its users don't compute it, when the skeletons don't say.
};

struct Fusion {
  std::vector<Group> groups;  ///< Each reads only the earlier ones.
  std::vector<Home> homes;    ///< For each node.
  AttentionMatches matches;
};

/// Takes time linear in the graph, and recurses only within one kernel, whose size is bounded.
Fusion fuse(const ir::Graph& graph);

}  // namespace andon::planner
