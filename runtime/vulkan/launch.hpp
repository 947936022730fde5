// A sized plan as a command buffer that is recorded once.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/backend.hpp"
#include "runtime/vulkan/lane.hpp"
#include "runtime/vulkan/pipelines.hpp"

namespace andon::runtime::vulkan {

/// The queue runs one call at a time, so two lanes keep it busy: one caller stages and submits
/// while the other's kernels run. More would only hold more arenas; further callers wait.
using Lanes = std::array<Lane, 2>;

/// What a program gives a launch, and keeps alive for it.
struct LaunchSetup {
  Device& device;
  const GpuTarget& target;
  Lanes& lanes;
  std::shared_ptr<const planner::SizedPlan> sized;
  std::vector<const KernelCode*> code;  ///< For each step that is not skipped.
  /// For each of the plan's buffers that is a weight or a constant, its address.
  std::vector<std::uint64_t> resident;
};

std::unique_ptr<Launch> make_launch(LaunchSetup setup);

}  // namespace andon::runtime::vulkan
