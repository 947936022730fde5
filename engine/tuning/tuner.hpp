// Decides which kernels to tune and for how long, and remembers the verdicts of one executable.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>

#include "andon/inspect.hpp"
#include "engine/plan_modules.hpp"
#include "engine/tuning/rig.hpp"
#include "engine/tuning/verdict.hpp"

namespace andon::engine {

/// The kernels that have no verdict yet, gathered from one or more sets of sizes.
struct TuningQueue {
  /// Of all the sizes that share a verdict, the kernel is timed at those with the most work.
  struct Kernel {
    std::shared_ptr<const PlanModules> plan;
    int step = 0;
    SizeValues sizes;
    double points = 0;  ///< The product of its extents.
  };
  std::map<std::string, Kernel> kernels;         ///< By the verdict's key.
  std::set<std::shared_ptr<PlanModules>> plans;  ///< Those whose fixed steps were looked at.
};

/// Modules are reused by the keys of their schedules, so a verdict never changes once it is here.
/// Thread-safe, but for `tune`, which one thread may call at a time.
class Tuner {
 public:
  Tuner(TuningDevice device, Progress progress);

  /// Adds the plan's kernels that have no verdict at these sizes. Returns a hash of the keys of all
  /// those that depend on the sizes.
  std::size_t find_untuned(const std::shared_ptr<PlanModules>& plan, const SizeValues& sizes,
                           TuningQueue& queue);

  /// Gives each kernel a verdict, from the disk cache or by timing for about `seconds` in all. One
  /// that the time doesn't reach keeps its default.
  void tune(const TuningQueue& queue, double seconds);

  /// As codegen::TunedSchedules.
  codegen::Schedule schedule(const codegen::ScheduleRequest& request, codegen::Schedule usual);

 private:
  bool has_verdict(const std::string& key);
  /// Returns the key's verdict, which is `verdict` unless it had one already. Null is the default.
  std::shared_ptr<const Verdict> settle(const std::string& key,
                                        std::shared_ptr<const Verdict> verdict);

  TuningDevice device_;
  std::string identity_;  ///< Of the device, in the verdicts' keys.
  Progress progress_;
  ForkSafeMutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Verdict>> verdicts_;
};

}  // namespace andon::engine
