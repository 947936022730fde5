// Finds the score matrices that are better computed again by each of their users than stored, as
// those of attention's gradients are. Each user then runs on the attention skeleton.
#pragma once

#include <vector>

#include "codegen/fusion/match_attention.hpp"

namespace andon::codegen {

/// Adds a match for each such user to those of softmaxes in `matches`. Unlike those, these may
/// share their inner nodes with each other.
void match_recomputed_scores(const ir::Graph& graph, const std::vector<int>& uses,
                             AttentionMatches& matches);

}  // namespace andon::codegen
