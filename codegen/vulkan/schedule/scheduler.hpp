// The interface that every skeleton's GPU scheduler has.
#pragma once

#include <limits>
#include <vector>

#include "codegen/schedule.hpp"

namespace andon::codegen::vulkan {

/// The cost of a candidate that is valid, but that a scheduler's rules never pick.
inline constexpr double kRuledOut = std::numeric_limits<double>::infinity();

/// Schedules the one request that it was made for, and holds the analysis of that kernel.
/// A Candidate is a plain comparable value with the decisions; all else is derived from it.
template <typename Candidate>
class Scheduler {
 public:
  Scheduler() = default;
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  virtual ~Scheduler() = default;

  /// The ways to run the kernel that are worth timing. No two are equal.
  virtual std::vector<Candidate> candidates() const = 0;
  /// The first candidate of least cost. Every step needs this at every new size, so it is found
  /// without listing the others.
  virtual Candidate cheapest() const = 0;
  /// Only good for comparing this request's candidates. A scheduler with no cost model decides by
  /// rules in `cheapest`, and keeps this definition.
  virtual double cost(const Candidate& candidate) const {
    return candidate == cheapest() ? 0 : kRuledOut;
  }
  /// Derives the layout, the passes and the workspace. It may consume the analysis.
  virtual Schedule realize(const Candidate& candidate) && = 0;
};

template <typename Candidate>
void add_if_new(std::vector<Candidate>& candidates, const Candidate& candidate) {
  for (const Candidate& known : candidates) {
    if (known == candidate) return;
  }
  candidates.push_back(candidate);
}

}  // namespace andon::codegen::vulkan
