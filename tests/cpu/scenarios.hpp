// What the CPU's tests share: graphs that together reach every scheduling method and its edge
// cases.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "codegen/sizing/sized_plan.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {

struct Scenario {
  std::string name;
  std::function<void(Trial&)> build;
  std::vector<SizeValues> runs{SizeValues{}};
  /// On a target from `with_small_caches`, each of these must appear in the method of some kernel
  /// of some run.
  std::vector<std::string> methods{};
};
inline std::ostream& operator<<(std::ostream& stream, const Scenario& scenario) {
  return stream << scenario.name;
}

const std::vector<Scenario>& scenarios();

/// Shrinks the caches, so that even small problems take several tiles and K blocks.
Target with_small_caches(Target target);

/// A trial on the host's processor, with an odd number of threads.
struct CpuTrial : Trial {
  CpuTrial();
};

/// Schedules the trial's graph for `target`, and emits no code.
codegen::SizedPlan schedule_trial(const Trial& trial, const Target& target,
                                  const SizeValues& sizes);

/// The weights as the plan's kernels read them: quantised ones are repacked.
TensorMap weights_for(const ir::Plan& plan, const Trial& trial);

}  // namespace andon::test
