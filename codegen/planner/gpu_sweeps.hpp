// A row program as sweeps along its row, and the values that threads keep from one to the next.
#pragma once

#include <vector>

#include "ir/kernel.hpp"

namespace andon::planner {

struct Sweep {
  struct Online {
    int max = 0;  ///< One of `stages`.
    int sum = 0;  ///< The sum of exp(x - max), which is rescaled as the max grows.
  };
  /// Those whose hooks it runs. The last sweep has none: it runs `per_element`.
  std::vector<int> stages;
  std::vector<Online> online;
  std::vector<ir::ExprId> effects;

  /// Loads that are started ahead of the rest of its work.
  std::vector<ir::ExprId> early_loads;
  /// Values that it takes from its early loads or from an earlier sweep, and that it leaves behind.
  std::vector<ir::ExprId> takes;
  std::vector<ir::ExprId> keeps;
};

struct Sweeps {
  std::vector<Sweep> list;
  /// The most 32-bit words that are held at once for each element.
  int words = 0;
  /// Whether anything passes from one sweep to another.
  bool reuses = false;
};

/// For a row that is in registers, read once.
Sweeps sweeps_in_registers(const ir::Kernel& kernel);
/// For a row that each sweep reads again. Online sums save it a sweep.
Sweeps streamed_sweeps(const ir::Kernel& kernel);

}  // namespace andon::planner
