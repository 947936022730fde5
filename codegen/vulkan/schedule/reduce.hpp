// How a reduce kernel runs on a GPU. A short row is read once and stays in registers. A long one is
// streamed: each pass over the row reads it again, and it may be split among workgroups.
//
// A split row runs the shader twice (two GpuPasses) for each RowPass that reduces: once to compute
// the partial results, and once to merge them. A last GpuPass runs `per_element`, with a workgroup
// for each block.
#pragma once

#include <cstdint>
#include <memory>

#include "codegen/vulkan/schedule/row_passes.hpp"
#include "codegen/vulkan/schedule/scheduler.hpp"
#include "codegen/vulkan/schedule/thread_groups.hpp"

namespace andon::codegen::vulkan {

struct ReduceCandidate {
  ThreadGroups groups;
  bool streamed = false;  ///< Otherwise the row is one block, which stays in registers.
  /// The thread groups' size is passed at run time rather than compiled in. This is possible only
  /// when memory is contiguous along the rows.
  bool dynamic_group_size = false;
  std::int64_t splits = 1;  ///< Only a streamed row is split.
  bool operator==(const ReduceCandidate&) const = default;
};

struct ReduceCode {
  ThreadGroups groups;
  bool streamed = false;
  /// A group combines its threads' values by subgroup shuffles, rather than in a tree in shared
  /// memory.
  bool shuffles = false;
  bool assumes_aligned = false;  ///< The shader is written for `assume_aligned(kernel)`.
  std::vector<RowPass> row_passes;
};

std::unique_ptr<Scheduler<ReduceCandidate>> reduce_scheduler(const ScheduleRequest& request);

}  // namespace andon::codegen::vulkan
