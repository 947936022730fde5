#include "codegen/planner/gpu_teams.hpp"

#include <algorithm>
#include <bit>

#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

/// With their chunks, this many threads on each compute unit keep memory busy.
constexpr std::int64_t kThreadsToFillAUnit = 1024;
/// A split costs a dispatch or two, which take as long as one workgroup needs for this many blocks.
constexpr std::int64_t kFewestBlocksToSplit = 8;

}  // namespace

int axis_across_rows(const ir::Kernel& kernel, const Traffic& traffic) {
  const int along = kernel.rank() - 1;
  int across = -1;
  double most = traffic.consecutive_bytes(along);
  for (int axis = 0; axis < along; ++axis) {
    if (const double bytes = traffic.consecutive_bytes(axis); bytes > most) {
      most = bytes;
      across = axis;
    }
  }
  return across;
}

std::int64_t count_rows(const ScheduleRequest& request) {
  std::int64_t rows = 1;
  const std::span<const ir::Dim> extents = request.kernel.extents;
  for (const ir::Dim& extent : extents.first(extents.size() - 1)) {
    rows = ir::checked_mul(rows, extent.in(request.parameters));
  }
  return rows;
}

int power_of_two_for(std::int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most))));
}

std::int64_t choose_splits(const GpuTarget& target, const GpuTeams& teams, std::int64_t groups,
                           std::int64_t blocks, std::int64_t most_blocks, std::int64_t loops) {
  // Half of the limit is left for the loops outside the walk along the row.
  const std::int64_t iterations = target.max_loop_iterations / 2;
  const bool limited = target.max_loop_iterations > 0;
  if (limited) most_blocks = std::clamp<std::int64_t>(iterations / loops, 1, most_blocks);
  std::int64_t splits = ir::ceil_div(blocks, most_blocks);
  if (blocks >= kFewestBlocksToSplit) {
    const std::int64_t workgroups = target.compute_units * kThreadsToFillAUnit / teams.threads;
    splits = std::max(splits, std::min(workgroups / std::max<std::int64_t>(groups, 1), blocks));
  }
  if (splits <= 1) return 1;
  splits = ir::ceil_div(blocks, ir::ceil_div(blocks, splits));  // So that no part is left empty.
  if (limited && ir::ceil_div(splits, teams.team) * (1 + teams.rows_in_slot()) > iterations) {
    ir::fail(ErrorKind::limit, "a row of about ", blocks * teams.block(),
             " elements needs longer loops than the device's limit (max_loop_iterations) of ",
             target.max_loop_iterations);
  }
  return splits;
}

Tiling tiling_of(const GpuTarget& target, const GpuTeams& teams) {
  const std::int64_t rows = teams.rows_in_slot();
  const std::int64_t per_thread = teams.block() / teams.team;
  const int subgroup = std::min(target.subgroup_size, teams.threads);
  const int members = teams.across < 0 ? std::min(teams.team, subgroup)
                                       : std::max(subgroup / teams.slots_in_workgroup(), 1);
  return {{rows * teams.slots_in_workgroup(), teams.block(), 1},
          {rows * (subgroup / members), per_thread * members, 1},
          {rows, per_thread, 1}};
}

std::string variant_of(const GpuTeams& teams, bool wide_offsets) {
  return ir::cat(teams.team_varies ? "some" : ir::cat(teams.team), " of ", teams.threads,
                 " threads, ", teams.chunks, 'x', teams.lanes, wide_offsets ? " wide" : "");
}

void refuse_shared_memory(const GpuTarget& target, std::int64_t bytes) {
  ir::fail(ErrorKind::limit, "a kernel needs ", bytes,
           " bytes of shared memory, and the device's limit (shared_bytes) is ",
           target.shared_bytes);
}

}  // namespace andon::planner
