// Graphs that between them reach every method of the CPU's schedules, and each one's edges.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/trial.hpp"

namespace andon::test {

struct Scenario {
  std::string name;
  std::function<void(Trial&)> build;
  std::vector<SizeValues> runs{SizeValues{}};
  /// Words of the methods that the runs must reach, on a target from `with_small_caches`.
  std::vector<std::string> methods{};
};
inline std::ostream& operator<<(std::ostream& stream, const Scenario& scenario) {
  return stream << scenario.name;
}

const std::vector<Scenario>& scenarios();

/// Small problems then take several blocks of every kind.
Target with_small_caches(Target target);

/// A trial on the host's processor, with an odd number of threads.
struct CpuTrial : Trial {
  CpuTrial();
};

}  // namespace andon::test
