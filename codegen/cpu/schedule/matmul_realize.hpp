// From a matmul's candidate to its schedule: the tasks, the scratch memory and the prefetching.
#pragma once

#include "codegen/cpu/schedule/candidates.hpp"
#include "codegen/cpu/schedule/orientation.hpp"

namespace andon::codegen::cpu {

/// A skinny task's columns are a multiple of this, so that only the last task has a tail.
inline constexpr std::int64_t kSkinnyColumnMultiple = 64;

Schedule realize_skinny_matmul(const SizedKernel& sized, const TileProblem& problem,
                               const MatmulCandidate& candidate);
Schedule realize_tiled_matmul(const SizedKernel& sized, const Orientation& way,
                              const MatmulCandidate& candidate);

}  // namespace andon::codegen::cpu
