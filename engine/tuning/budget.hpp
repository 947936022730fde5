// Shares a time budget among the contests of several kernels.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/plan_modules.hpp"
#include "engine/tuning/contest.hpp"

namespace andon::engine {

/// Kernels go in the order of their share of a call's time, and each gets a like share of the time
/// that is left. What they don't use goes to those that were cut short.
class TuningBudget {
 public:
  /// The time starts to run here. The arguments must outlive this, as must the plans of `add`.
  TuningBudget(const TuningDevice& device, const Progress& progress, double seconds);

  /// `key` is that of the step's verdict at these sizes.
  void add(const std::string& key, const PlanModules& plan, int step, const SizeValues& sizes);

  /// Gives each key's verdict, or null for a kernel that was never timed.
  std::map<std::string, std::shared_ptr<const Verdict>> spend();

 private:
  /// A plan at some sizes, without schedules.
  struct Call {
    codegen::SizedPlan sized;
    double work = 0;  ///< The sum of its steps' `rough_work`.
  };
  struct Job {
    std::string key;
    const codegen::SizedPlan* sized = nullptr;
    int step = 0;
    std::vector<Contender> contenders{};
    Verdict verdict{};
    /// How many steps it stands for, over the work of the call.
    double frequency = 0;
    double importance = 0;
    bool finished = false;
  };

  const Call& call_at(const PlanModules& plan, const SizeValues& sizes);
  void rank();
  void visit(Job& job, double seconds);
  void report(const std::string& stage) const;
  double seconds_left() const;

  const TuningDevice& device_;
  const Progress& progress_;
  double seconds_;
  Contest::Clock::time_point start_ = Contest::Clock::now();
  std::map<std::pair<const PlanModules*, SizeValues>, Call> calls_;
  std::vector<Job> jobs_;
  std::map<std::string, std::shared_ptr<const Verdict>> verdicts_;
};

}  // namespace andon::engine
