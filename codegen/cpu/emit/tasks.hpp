// How generated code turns a task's number into its share of the kernel's index space.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/cpu/emit/ir_builder.hpp"
#include "codegen/cpu/schedule/choices.hpp"

namespace andon::codegen::cpu {

/// The positions from `begin` up to `end` along one axis.
struct Range {
  int axis = -1;
  Reg begin;
  Reg end;
  /// `begin` is a multiple of this, and so is `end` unless it is the end of the axis. That tells
  /// the emitter which tails can't occur. 0 means that the range is the whole axis.
  std::int64_t alignment = 0;
  /// When set, the axis counts as ending here, as it does for one segment of a matvec.
  std::optional<ir::Dim> axis_end{};

  Reg size() const { return end - begin; }
  /// Up to `most` positions from `start`. `multiple` must divide both `most` and `start - begin`.
  Range subrange(const Reg& start, const Reg& most, std::int64_t multiple) const;
};

struct Task {
  Reg index;
  std::vector<Range> ranges;  ///< One for each axis.
  Regs origin;                ///< The `begin` of each range.
  Reg part{};                 ///< Its number among the tasks that have these ranges.
};

/// The tasks of one schedule. What is constant folds to literals; so when every argument is a
/// literal, this emits nothing and computes the same numbers that the generated code does.
class TaskGrid {
 public:
  /// `arguments` holds the values of `CpuChoices::arguments`.
  TaskGrid(const ir::Kernel& kernel, const CodeChoices& code, Regs arguments)
      : kernel_(kernel),
        task_shape_(code.task_shape),
        parts_(code.parts),
        arguments_(std::move(arguments)) {}

  Reg dim(const ir::Dim& dim) const;
  Reg extent(int axis) const { return dim(kernel_.extents[axis]); }
  Range full_range(int axis) const { return {axis, 0, extent(axis), 0}; }

  /// A task's part of `range`. Each but the last has a multiple of `multiple` positions, and the
  /// last ones may be empty.
  Range part_of(const Range& range, const Task& task, std::int64_t multiple) const;

  Reg tasks_along(int axis) const;
  Reg task_count() const;
  Task task(const Reg& index) const;
  /// The task that a thread is likely to run after `earlier`. After the last task it is the last
  /// again, so that addresses computed from it stay valid.
  Task task_after(const Task& earlier) const;

 private:
  const ir::Kernel& kernel_;
  const std::vector<ir::Dim>& task_shape_;
  ir::Dim parts_;
  Regs arguments_;
};

}  // namespace andon::codegen::cpu
