#include "codegen/vulkan/schedule/thread_groups.hpp"

#include <algorithm>

#include "codegen/vulkan/schedule/gpu_traits.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

/// A split adds a dispatch or two, which take as long as a workgroup needs for this many blocks.
constexpr std::int64_t kFewestBlocksToSplit = 8;

/// The loop along a row may use half of the Target's limit. The rest is for the other loops.
std::int64_t iteration_budget(const GpuTarget& target) { return target.max_loop_iterations / 2; }

}  // namespace

int contiguous_axis_across_rows(const ir::Kernel& kernel, const Traffic& traffic) {
  const int along = kernel.rank() - 1;
  int across = -1;
  double most = traffic.contiguous_bytes(along);
  for (int axis = 0; axis < along; ++axis) {
    if (const double bytes = traffic.contiguous_bytes(axis); bytes > most) {
      most = bytes;
      across = axis;
    }
  }
  return across;
}

std::int64_t choose_splits(const GpuTarget& target, const ThreadGroups& groups,
                           std::int64_t workgroups, std::int64_t blocks, std::int64_t most_blocks,
                           std::int64_t iterations) {
  if (target.max_loop_iterations > 0) {
    most_blocks = std::clamp<std::int64_t>(iteration_budget(target) / iterations, 1, most_blocks);
  }
  std::int64_t splits = ceil_div(blocks, most_blocks);
  if (blocks >= kFewestBlocksToSplit) {
    const std::int64_t to_fill_device =
        std::int64_t{target.compute_units} * target.unit.row_threads / groups.threads;
    splits =
        std::max(splits, std::min(to_fill_device / std::max<std::int64_t>(workgroups, 1), blocks));
  }
  if (splits <= 1) return 1;
  return ceil_div(blocks, ceil_div(blocks, splits));  // So that no part is left empty.
}

bool can_merge(const GpuTarget& target, const ThreadGroups& groups, std::int64_t splits) {
  return splits == 1 || target.max_loop_iterations <= 0 ||
         ceil_div(splits, groups.size) * (1 + groups.rows_per_set()) <= iteration_budget(target);
}

void require_merge(const GpuTarget& target, const ThreadGroups& groups, std::int64_t splits,
                   std::int64_t blocks) {
  if (can_merge(target, groups, splits)) return;
  fail(ErrorKind::limit, "a row of about ", blocks * groups.block_length(),
       " elements needs longer loops than the device's limit (max_loop_iterations) of ",
       target.max_loop_iterations);
}

Tiling tiling_of(const GpuTarget& target, const ThreadGroups& groups) {
  const std::int64_t rows = groups.rows_per_set();
  const std::int64_t per_thread = groups.block_length() / groups.size;
  const int subgroup = std::min(target.subgroup_size, groups.threads);
  // How many of a subgroup's threads belong to one group.
  const int per_group = groups.across < 0 ? std::min(groups.size, subgroup)
                                          : std::max(subgroup / groups.sets_per_workgroup(), 1);
  return {{rows * groups.sets_per_workgroup(), groups.block_length(), 1},
          {rows * (subgroup / per_group), per_thread * per_group, 1},
          {rows, per_thread, 1}};
}

void refuse_shared_memory(const GpuTarget& target, std::int64_t bytes) {
  fail(ErrorKind::limit, "a kernel needs ", bytes,
       " bytes of shared memory, and the device's limit (shared_bytes) is ", target.shared_bytes);
}

}  // namespace andon::codegen::vulkan
