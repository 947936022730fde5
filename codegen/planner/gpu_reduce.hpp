// How a row program runs on a GPU.
#pragma once

#include "codegen/planner/gpu_sweeps.hpp"
#include "codegen/planner/gpu_teams.hpp"

namespace andon::planner {

/// A split row takes two passes for each sweep that reduces, one for the parts and one to merge
/// them, and then one for `per_element` with a workgroup for each block.
struct GpuReduceChoices : GpuTeams {
  bool streamed = false;  ///< Otherwise the row is one block, which stays in registers.
  /// Whether a team combines its values by subgroup shuffles, or else in a tree in shared memory.
  bool shuffles = false;
  bool aligned = false;  ///< Its code is that of `assume_aligned`.
  Sweeps sweeps;
};

}  // namespace andon::planner
