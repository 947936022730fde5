// A sized plan bound to its code and to its constant memory.
#pragma once

#include <memory>
#include <vector>

#include "runtime/backend.hpp"
#include "runtime/cpu/loader.hpp"
#include "runtime/cpu/memory.hpp"

namespace andon::runtime {

struct ReadyStep {
  const Code* code = nullptr;  ///< Null for a step that is skipped.
  std::byte* packed = nullptr;
};

/// The address of a weight or a constant; null for any other buffer.
void* constant_address(const ir::Plan& plan, int buffer, const std::vector<Tensor>& weights);

/// `steps` has one entry for each of the plan's. All that they refer to must outlive the launch.
std::unique_ptr<Launch> make_cpu_launch(std::shared_ptr<const planner::SizedPlan> sized,
                                        const std::vector<ReadyStep>& steps,
                                        const std::vector<Tensor>& weights, ArenaPool& arenas);

}  // namespace andon::runtime
