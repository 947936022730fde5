// How one kernel runs on one Target at given sizes. A kernel's key, its Target and its `variant`
// decide its code.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "andon/target.hpp"
#include "andon/tiles.hpp"
#include "ir/kernel.hpp"

namespace andon::planner {

/// What only one backend's generator and runtime need; each defines its own.
struct CpuChoices;
struct GpuChoices;

struct Schedule {
  std::string method;  ///< A few words for people: "packed", "rows in registers", "split K".
  /// For a map or a row program, m counts rows and n the elements along one.
  Tiling tiling{};
  /// Whether `index` values need 64 bits.
  bool wide_offsets = false;
  /// Memory in the plan's arena that the kernel uses while it runs, as for partial results.
  std::int64_t workspace_bytes = 0;
  /// All of this schedule that its code depends on. Over any sweep of a named size it takes at
  /// most eight values for one kernel.
  std::string variant;
  std::shared_ptr<const CpuChoices> cpu;
  std::shared_ptr<const GpuChoices> gpu;
};

struct ScheduleRequest {
  const Target& target;
  const ir::Kernel& kernel;
  ir::Parameters parameters;
  bool wide_offsets = false;
  int threads = 1;
  std::optional<Tiling> forced;  ///< For a matmul kernel, these tiles or an error.
};

/// Both are pure and quick: they run for every step at every new size. What can't fit the Target
/// is a limit error that names the limit.
Schedule schedule_for_cpu(const ScheduleRequest& request);
Schedule schedule_for_gpu(const ScheduleRequest& request);

/// Each backend's side of the public tile calculator. `check` is given levels that nest, and
/// throws an input error that names what doesn't fit.
Tiling choose_cpu_tiling(const CpuTarget& target, const TileProblem& problem);
Tiling choose_gpu_tiling(const GpuTarget& target, const TileProblem& problem);
void check_cpu_tiling(const CpuTarget& target, const TileProblem& problem, const Tiling& tiling);
void check_gpu_tiling(const GpuTarget& target, const TileProblem& problem, const Tiling& tiling);

}  // namespace andon::planner
