// How a map kernel runs on a GPU.
#pragma once

#include <vector>

#include "codegen/planner/gpu_choices.hpp"

namespace andon::planner {

struct GpuMapChoices : GpuChoices {
  int threads = 1;
  int lanes = 1;  ///< Consecutive positions along the last axis that a thread takes at once.
  /// Loads that run ahead of the rest of the body: for all of a thread's chunks, or a whole tile.
  std::vector<ir::ExprId> early_loads;

  int chunks = 1;  ///< Runs of `lanes` for each thread, when there is no tile.

  /// The axis along which the early loads are consecutive, when they pass through a tile; else -1.
  int tile_axis = -1;
  int tile_lanes = 1;  ///< As `lanes`, along that axis.
  int tile_rows = 1;   ///< Along that axis.
  int tile_columns = 1;
};

}  // namespace andon::planner
