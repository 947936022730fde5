// What can be proved about the memory that a run of positions along one axis touches.
#pragma once

#include "ir/kernel.hpp"

namespace andon::planner {

/// The widest load or store that a shader makes, in bytes.
inline constexpr int kWidestAccess = 16;

struct RunAlignment {
  int bytes = 1;  ///< Divides the address of every run's first element; at most kWidestAccess.
  /// The address depends on sizes or data, so a test at run time may find it better aligned.
  bool may_be_better = false;
};

/// Of a load or a store whose stride along `axis` is 1, over runs that start at multiples of
/// `lanes`.
RunAlignment run_alignment(const ir::Kernel& kernel, ir::ExprId access, int axis, int lanes);

/// Of two axes, the one along which more of a hook's bytes are consecutive; `first` on a tie.
int faster_axis(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second);

}  // namespace andon::planner
