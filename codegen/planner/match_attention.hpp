// Finds the online softmax between two products, by its algebra and whatever its spelling.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "ir/graph.hpp"
#include "ir/kernel.hpp"

namespace andon::planner {

/// root = softmax(score) * v, where `score` is elementwise in product = q * k. From the product to
/// the root, only the batch axes are ever reshaped.
struct AttentionMatch {
  ir::NodeId root = ir::kNoNode;
  ir::NodeId product = ir::kNoNode;
  ir::NodeId score = ir::kNoNode;
  ir::NodeId v = ir::kNoNode;
  ir::BadRows bad_rows = ir::BadRows::nan;
  std::vector<ir::NodeId> scoring;  ///< From the product to the score, both included.
  std::vector<ir::NodeId> inner;    ///< All that lies between the product and the root.
};

struct AttentionMatches {
  std::vector<AttentionMatch> found;
  /// Products with softmax weights that can't be fused, and why.
  std::vector<std::pair<ir::NodeId, std::string_view>> refused;
};

/// `uses` counts each node's readers and outputs, but not its guards.
AttentionMatches match_attention(const ir::Graph& graph, const std::vector<int>& uses);

}  // namespace andon::planner
