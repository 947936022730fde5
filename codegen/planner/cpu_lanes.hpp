// How a kernel's values and accesses change from one lane of a vector to the next. The schedule
// picks a vector axis by this, and the generator picks each load's and store's instruction.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/kernel.hpp"

namespace andon::planner {

class LaneSteps {
 public:
  /// For vectors along `axis` that start at multiples of `lanes`; with 0 lanes, that start
  /// anywhere.
  LaneSteps(const ir::Kernel& kernel, int axis, int lanes);

  /// What each lane adds to the one before, where that is a constant. 0 is a uniform value.
  std::optional<std::int64_t> of_value(ir::ExprId id) const { return steps_[id]; }
  /// The same for the element that a load or a store touches.
  std::optional<std::int64_t> of_access(ir::ExprId id) const;
  /// Whether a load or a store needs a gather or a scatter.
  bool is_scattered(ir::ExprId id) const;
  int count_scattered(const std::vector<ir::ExprId>& ids) const;

 private:
  std::optional<std::int64_t> derive(ir::ExprId id) const;
  const ir::Kernel& kernel_;
  int axis_;
  int lanes_;
  std::vector<std::optional<std::int64_t>> steps_;
};

bool is_access(const ir::Instr& instr);

/// How many of a hook's accesses are scattered when its vectors lie along `axis`.
int count_scattered(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int lanes);
/// Whether a hook does better with its vectors along `axis` than along `other`.
bool prefers(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int other, int lanes);
/// The loads of a hook that are scattered along `axis` and contiguous along `other`.
std::vector<ir::ExprId> transposed_loads(const ir::Kernel& kernel, const ir::Hook& hook, int axis,
                                         int other, int lanes);
/// Whether an access has no predicate, and walks these two axes by strides alone.
bool walks_by_strides(const ir::Kernel& kernel, ir::ExprId access, int first, int second);
/// The load that is all of a hook and that walks these two axes by strides alone; else kNoExpr.
ir::ExprId matrix_load(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second);

}  // namespace andon::planner
