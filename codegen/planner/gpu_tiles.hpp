// The tiles of a general product on a GPU: which are worth trying, what fits, and what each costs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/planner/gpu_product.hpp"

namespace andon::planner {

/// The listed shape that is a tiling's micro tile. Without one, the micro tile is a thread's block.
std::optional<MatrixShape> fragment_of(const GpuTarget& target, DType operand,
                                       const Tiling& tiling);
std::int64_t thread_count(const GpuTarget& target, DType operand, const Tiling& tiling);

/// Tilings that fit the Target: at most five, smallest first. With `all`, for a kernel that will
/// only ever have one size, more may follow.
std::vector<Tiling> candidate_tilings(const GpuTarget& target, const TileProblem& problem,
                                      bool all);

struct TiledCost {
  std::int64_t splits = 1;  ///< The best number of splits of K.
  double clocks = 0;
};
/// A rough model, good only for comparing tilings.
TiledCost tiled_cost(const GpuTarget& target, const TileProblem& problem, const Tiling& tiling);
Tiling cheapest_tiling(const GpuTarget& target, const TileProblem& problem,
                       const std::vector<Tiling>& tilings);

}  // namespace andon::planner
