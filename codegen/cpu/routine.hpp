// One exported function of a kernel while it is being generated: its arguments, tasks and guards.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/cpu/builder.hpp"
#include "codegen/planner/cpu_choices.hpp"
#include "codegen/planner/cpu_lanes.hpp"
#include "codegen/planner/schedule.hpp"

namespace andon::codegen::cpu {

/// The positions from `begin` up to `end` along one axis.
struct Range {
  int axis = -1;
  Reg begin;
  Reg end;
  /// It divides `begin`, and `end` unless that is the axis's end. 0 divides only 0.
  std::int64_t unit = 0;

  Reg size() const { return end - begin; }
  /// Up to `most` positions from `start`, where `multiple` divides `most` and `start - begin`.
  Range part(const Reg& start, const Reg& most, std::int64_t multiple) const;
};

/// Vectors that follow one another along an axis; or, with no axis, one scalar.
struct Run {
  int axis = -1;
  Reg start;
  int copies = 1;
  std::optional<Reg> count{};  ///< For a single vector that is not full: its live lanes.
  bool aligned = true;         ///< Whether `start` is a multiple of the lanes.
  bool streams = false;        ///< Its stores fill whole cache lines, and go past the caches.
};

/// 32-bit words in memory. With a `panel_width`, the columns are cut into panels of that many.
struct Matrix {
  Reg data;
  Reg row;
  std::int64_t panel_width = 0;
  Reg panel{};
  Reg at(const Reg& row_index, const Reg& column) const;
  Matrix from(const Reg& row_index, const Reg& column) const;
};

struct Task {
  Reg index;
  std::vector<Range> ranges;  ///< For each axis.
  Regs origin;                ///< Where each of those begins.
};

class Routine {
 public:
  /// `arguments` are an Entry's.
  Routine(Builder& builder, const ir::Kernel& kernel, const planner::Schedule& schedule,
          const Regs& arguments);

  Reg dim(const ir::Dim& dim) const;
  Reg extent(int axis) const { return dim(kernel.extents[axis]); }
  Range whole(int axis) const { return {axis, 0, extent(axis), 0}; }
  /// How many tasks lie along `axis`.
  Reg tasks_along(int axis) const;
  Reg pointer(int slot) const { return pointers_[slot]; }
  Reg local(const ir::Dim& offset) const { return at(local_, Kind::i8, dim(offset)); }
  Matrix matrix(const planner::CpuBuffer& buffer) const {
    return {local(buffer.at), dim(buffer.row)};
  }
  const planner::LaneSteps& steps(int axis, bool aligned);

  /// Runs the tasks that the caller asked for.
  void for_tasks(const std::function<void(const Task&)>& body);
  /// The task that this thread is likely to run next. The last one follows itself.
  Task task_after(const Task& earlier) const;
  /// Covers `range` with runs of `unroll` vectors, then single ones, then one that is not full.
  void for_runs(const Range& range, int unroll, const std::function<void(const Run&)>& body);
  /// How many vectors to run a hook on at once.
  int unroll(const ir::Hook& hook, int axis);
  /// The live lanes of a run that has a count.
  Reg mask(const Run& run);
  /// `value`, with `padding` in the lanes that are not live.
  Reg padded(const Run& run, const Reg& value, const Reg& padding);

  /// Notes `value` for the guard `id`, in the lanes of `mask` if there is one.
  void watch(ir::ExprId id, const Reg& value, const std::optional<Reg>& mask);
  /// Sets the status words of the guards that saw something. It ends the function.
  void report();

  Builder& b;
  const ir::Kernel& kernel;
  const planner::Schedule& schedule;
  const Regs entry_arguments;
  const planner::CpuChoices& choices;
  const bool wide_offsets;
  const int lanes;

 private:
  Task task(const Reg& index) const;
  Reg task_count() const;

  Regs pointers_;
  Regs arguments_;
  Reg local_;
  Reg first_task_;
  Reg end_task_;
  std::map<std::pair<int, bool>, planner::LaneSteps> steps_;
  std::map<ir::ExprId, Variable> worst_;
};

// The skeletons. Each writes one phase.
void generate_map(Routine& routine);
void generate_reduce(Routine& routine, int phase);
void generate_scan(Routine& routine);
void generate_matmul(Routine& routine, int phase);
void generate_attention(Routine& routine);
/// Packs the whole of a matmul's constant operand.
void generate_packing(Routine& routine);

}  // namespace andon::codegen::cpu
