// How a workgroup's threads share the rows of a reduction or a scan.
//
// A workgroup is divided into *thread groups*. Each works on one *row set*: a single row, or a few
// adjacent rows when memory is contiguous across the rows rather than along them. A group covers
// its rows one *block* at a time, and each of its threads takes a few *chunks* of each block. When
// the rows are too few to fill the device, each is *split* among several workgroups, which leave
// partial results in the workspace.
#pragma once

#include <cstdint>

#include "codegen/schedule.hpp"
#include "codegen/vulkan/schedule/traffic.hpp"

namespace andon::codegen::vulkan {

struct ThreadGroups {
  // Slots of GpuChoices::arguments.
  static constexpr int kSplits = 0;
  static constexpr int kGroupSizeLog2 = 1;  ///< Only with kDynamicSize.
  /// The `size` of groups whose size is an argument, so that one shader serves many row lengths.
  static constexpr int kDynamicSize = 0;
  /// A partial result takes this much of the workspace, whatever its type.
  static constexpr int kPartialBytes = 8;

  /// The axis across the rows along which memory is contiguous, so that adjacent threads take
  /// adjacent row sets. It is -1 when they take adjacent chunks of one row.
  int across = -1;
  int lanes = 1;    ///< Consecutive positions in a chunk, along the axis that is contiguous.
  int chunks = 1;   ///< For each thread, in each block.
  int size = 1;     ///< Threads in a group: a power of two, or kDynamicSize.
  int threads = 1;  ///< In the workgroup.

  int rows_per_set() const { return across < 0 ? 1 : lanes; }
  /// These two need a size that is not kDynamicSize.
  int sets_per_workgroup() const { return threads / size; }
  std::int64_t block_length() const {
    return std::int64_t{size} * chunks * (across < 0 ? lanes : 1);
  }
  bool operator==(const ThreadGroups&) const = default;
};

/// The value for ThreadGroups::across.
int contiguous_axis_across_rows(const ir::Kernel& kernel, const Traffic& traffic);

/// Into how many parts to split each row, when `workgroups` cover the rows without splitting.
/// A part may have at most `most_blocks` blocks, each of which costs a thread `iterations` of the
/// Target's limit on loops.
std::int64_t choose_splits(const GpuTarget& target, const ThreadGroups& groups,
                           std::int64_t workgroups, std::int64_t blocks, std::int64_t most_blocks,
                           std::int64_t iterations);
/// Whether a group can merge this many partial results within the Target's limit on loops.
bool can_merge(const GpuTarget& target, const ThreadGroups& groups, std::int64_t splits);
/// Throws a limit error unless `can_merge` holds.
void require_merge(const GpuTarget& target, const ThreadGroups& groups, std::int64_t splits,
                   std::int64_t blocks);

/// The groups described as three levels of tiles, for Schedule::tiling.
Tiling tiling_of(const GpuTarget& target, const ThreadGroups& groups);

/// The limit error for a kernel that needs `bytes` of shared memory even with a single thread.
[[noreturn]] void refuse_shared_memory(const GpuTarget& target, std::int64_t bytes);

}  // namespace andon::codegen::vulkan
