// How a scan runs on a GPU. A split row takes two passes: the parts' totals, then the sums.
#include <algorithm>

#include "codegen/planner/gpu_teams.hpp"
#include "ir/checked.hpp"

namespace andon::planner {
namespace {

/// Consecutive elements that a thread sums by itself, between two meetings of its team.
constexpr int kRun = 4;
/// Teams grow by this factor with the row's length, which keeps the variants few.
constexpr int kTeamGrowth = 4;
/// Across rows, this many threads read side by side.
constexpr int kSlotsAcross = 32;
/// The most totals that are added one after another. It bounds the rounding error.
constexpr int kLongestChain = 256;
/// Loop iterations for each block, generously: over the run, and over the steps of the team's scan.
constexpr int kLoopsPerBlock = 64;

}  // namespace

Schedule schedule_gpu_scan(const ScheduleRequest& request) {
  const GpuTarget& target = request.target.gpu;
  auto teams = std::make_shared<GpuTeams>();
  teams->across = axis_across_rows(request.kernel, Traffic(request.kernel));
  (teams->across < 0 ? teams->lanes : teams->chunks) = kRun;
  teams->threads = std::min(kUsualThreads, most_threads(target));
  constexpr std::int64_t kSharedPerThread = std::int64_t{2} * GpuTeams::kCellBytes;
  while (teams->threads * kSharedPerThread > target.shared_bytes) {
    if (teams->threads == 1) refuse_shared_memory(target, kSharedPerThread);
    teams->threads /= 2;
  }

  const std::int64_t rows = count_rows(request);
  const std::int64_t length = row_length(request);
  // Rows too few to stand side by side leave the whole workgroup to each.
  const bool side_by_side = teams->across >= 0 && rows >= kSlotsAcross / kTeamGrowth;
  const int largest = std::max(teams->threads / (side_by_side ? kSlotsAcross : 1), 1);
  while (teams->team < largest && teams->block() < length) {
    teams->team = std::min(teams->team * kTeamGrowth, largest);
  }

  const std::int64_t groups = ir::ceil_div(rows, teams->slots_in_workgroup());
  const std::int64_t splits = choose_splits(
      target, *teams, groups, ir::ceil_div(length, teams->block()), kLongestChain, kLoopsPerBlock);
  teams->extras = {splits};
  teams->passes.assign(splits > 1 ? 2 : 1, {.workgroups = ir::checked_mul(groups, splits)});
  return {.method = splits > 1 ? "rows split, totals first" : "rows in blocks",
          .tiling = tiling_of(target, *teams),
          .wide_offsets = request.wide_offsets,
          .workspace_bytes = splits > 1 ? ir::checked_mul(rows, splits * GpuTeams::kCellBytes) : 0,
          .variant = variant_of(*teams, request.wide_offsets),
          .gpu = teams};
}

}  // namespace andon::planner
