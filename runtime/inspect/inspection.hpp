// What the parts of inspection ask of each other.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "andon/inspect.hpp"
#include "codegen/planner/planner.hpp"

namespace andon::runtime {

struct OfflinePlan {
  planner::SizedPlan sized;
  std::vector<std::string> assumed;
};

/// Plans `graph` with no device, as `describe` promises.
OfflinePlan plan_offline(const ir::Graph& graph, const Target& target, const Options& options);

PlanInfo describe_plan(const planner::SizedPlan& sized, const Target& target);

/// "NaN or Inf in output 'y'".
std::string describe_guard(const ir::Graph& graph, ir::NodeId guard);

/// KernelInfo::operations and KernelInfo::bytes of one step.
double count_operations(const ir::Kernel& kernel, ir::Parameters parameters);
std::int64_t count_bytes(const planner::SizedPlan& sized, std::size_t step);

/// Sets each kernel's ceilings and share, by timing products and copies on the executable's device.
void measure_ceilings(const Executable& executable, Profile& profile, const Progress& progress);

}  // namespace andon::runtime
