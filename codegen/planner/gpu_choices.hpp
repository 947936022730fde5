// The part of a Schedule that only the Vulkan generators and runtime read.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "codegen/planner/schedule.hpp"

namespace andon::planner {

/// One run of one of a kernel's shaders, over workgroups numbered from 0.
struct GpuPass {
  int shader = 0;  ///< Its place in what `generate_shaders` gives.
  std::int64_t workgroups = 0;
  /// Whether it needs what earlier passes wrote, and so a barrier before it.
  bool waits = true;
};

/// Each skeleton derives its own choices from this, and its generator casts back to them.
struct GpuChoices {
  /// In order. Unlike the shaders, they may change with the sizes within one variant.
  std::vector<GpuPass> passes;
  /// Numbers that change with the sizes within one variant, such as the count of splits. They
  /// follow the kernel's parameters in the argument table; see `ShaderWriter::extra`.
  std::vector<std::int64_t> extras;
};

/// One vkCmdDispatch. Its workgroups are numbered x + X * (y + Y * z) from `first`; those numbered
/// `end` or more do nothing.
struct GpuDispatch {
  std::array<std::uint32_t, 3> groups{1, 1, 1};
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// Folds a pass's workgroups to fit the Target's limit along each axis. That takes one dispatch
/// unless they outnumber the product of the limits, and none when there are none.
std::vector<GpuDispatch> fold_workgroups(const GpuTarget& target, std::int64_t workgroups);

/// What `schedule_for_gpu` calls, by the kernel's skeleton.
Schedule schedule_gpu_map(const ScheduleRequest& request);
Schedule schedule_gpu_reduce(const ScheduleRequest& request);
Schedule schedule_gpu_scan(const ScheduleRequest& request);
Schedule schedule_gpu_matmul(const ScheduleRequest& request);
Schedule schedule_gpu_attention(const ScheduleRequest& request);

}  // namespace andon::planner
