// How a workgroup's threads share the rows of a row program or a scan.
//
// A *team* of threads serves one *slot*: one row, or a few neighbouring rows where the elements of
// a row lie far apart. A team covers its rows a *block* at a time. When rows are too few to fill
// the device they are *split* between workgroups, which meet in the workspace.
#pragma once

#include <cstdint>

#include "codegen/planner/gpu_choices.hpp"
#include "codegen/planner/gpu_traffic.hpp"

namespace andon::planner {

struct GpuTeams : GpuChoices {
  /// Extra 0 is the number of parts into which each row is split.
  static constexpr int kSplits = 0;
  /// Extra 1 is the base-2 logarithm of `team`, when that varies.
  static constexpr int kTeamBits = 1;
  /// The workspace holds values of any type in cells of this size.
  static constexpr int kCellBytes = 8;

  /// The row axis along which memory is consecutive, so that neighbouring threads take neighbouring
  /// slots; or -1 when they take neighbouring elements of one row.
  int across = -1;
  int lanes = 1;   ///< Consecutive positions in one chunk: across the rows, or else along one.
  int chunks = 1;  ///< For each thread in one block.
  int team = 1;
  bool team_varies = false;  ///< Within one variant. Only along rows.
  int threads = 1;

  bool alone() const { return team == 1 && !team_varies; }
  int rows_in_slot() const { return across < 0 ? 1 : lanes; }
  int slots_in_workgroup() const { return threads / team; }
  /// Elements of each row.
  std::int64_t block() const { return std::int64_t{team} * chunks * (across < 0 ? lanes : 1); }
};

/// What GpuTeams::across should be.
int axis_across_rows(const ir::Kernel& kernel, const Traffic& traffic);

std::int64_t count_rows(const ScheduleRequest& request);
inline std::int64_t row_length(const ScheduleRequest& request) {
  return request.kernel.extents.back().in(request.parameters);
}
/// The smallest power of two that is at least `count`, or `most` if that is less.
int power_of_two_for(std::int64_t count, int most);

/// Into how many parts to split each row, for `groups` workgroups that each have `blocks` to cover.
/// A thread makes `loops` loop iterations for each block, and may take `most_blocks` at most.
std::int64_t choose_splits(const GpuTarget& target, const GpuTeams& teams, std::int64_t groups,
                           std::int64_t blocks, std::int64_t most_blocks, std::int64_t loops);

/// The levels of tiles that teams amount to.
Tiling tiling_of(const GpuTarget& target, const GpuTeams& teams);
/// All of `teams` that its code depends on.
std::string variant_of(const GpuTeams& teams, bool wide_offsets);

/// The limit error for a kernel that needs `bytes` of shared memory even with a single thread.
[[noreturn]] void refuse_shared_memory(const GpuTarget& target, std::int64_t bytes);

}  // namespace andon::planner
