// How an attention kernel runs on a GPU. Its Tiling has queries for m, keys for n, and for k the
// depth that is staged at once.
#pragma once

#include "codegen/planner/gpu_product.hpp"

namespace andon::planner {

struct AttentionChoices : ProductChoices {
  /// The slot of `extras` for where the splits' softmax states start in the workspace, in chunks.
  static constexpr int kStatesAt = 2;

  StagedTile q;
  StagedTile k;
  StagedTile v;
  /// Where these start in shared memory. With matrix units, Q and K start at 0, and so does V when
  /// K and V don't both fit. Without them, Q and V start at 0.
  int k_start = 0;
  int v_start = 0;
  int signal = 0;  ///< The chunk in which subgroups say that a score has passed its row's top.
  int places_start = 0;  ///< Of the matrices from which elements learn their places.
  int scratch_start = 0;
  int scratch_chunks = 0;   ///< For each subgroup.
  bool nv_matrix2 = false;  ///< Rows are reduced, and sums made operands, in registers.
};

bool has_loads(const ir::Expr& expr, const ir::Hook& hook);

}  // namespace andon::planner
