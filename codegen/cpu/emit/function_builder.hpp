// One function of a kernel while it is being emitted: its arguments, its loops over tasks and
// vectors, and its guards.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "codegen/cpu/emit/ir_builder.hpp"
#include "codegen/cpu/emit/tasks.hpp"
#include "codegen/cpu/schedule/choices.hpp"
#include "codegen/cpu/schedule/lane_strides.hpp"

namespace andon::codegen::cpu {

/// What one iteration of a vectorised loop covers: `copies` consecutive vectors along `axis`, from
/// the position `start`. With no axis it is a single scalar.
struct VectorRun {
  int axis = -1;
  Reg start;
  int copies = 1;  ///< The loop's unroll factor.
  /// Set for a tail, which is one vector with only this many lanes in use.
  std::optional<Reg> active_lanes{};
  bool aligned = true;   ///< Whether `start` is a multiple of the vector's lanes.
  bool streams = false;  ///< Its stores are non-temporal. They must fill whole cache lines.
  /// When set, all of it lies between two neighbouring multiples of this along the axis.
  int period = 0;
  /// With a `period`: a position between those same multiples that the loop doesn't change.
  std::optional<Reg> period_start{};
};

/// A matrix of 32-bit words in memory, whose rows are `row` words apart. With a `panel_width`, its
/// columns are cut into panels that wide, which are `panel` words apart.
struct Matrix {
  Reg data;
  Reg row;
  std::int64_t panel_width = 0;
  Reg panel{};
  /// The address of an element.
  Reg at(const Reg& row_index, const Reg& column) const;
  /// The submatrix that starts at an element.
  Matrix from(const Reg& row_index, const Reg& column) const;
};

class FunctionBuilder {
 public:
  /// `arguments` are those of an ir::cpu_abi::Entry.
  FunctionBuilder(IrBuilder& builder, const ir::Kernel& kernel, const CodeChoices& code,
                  const Regs& arguments);

  const TaskGrid& tasks() const { return tasks_; }
  Reg dim(const ir::Dim& dim) const { return tasks_.dim(dim); }
  Reg extent(int axis) const { return tasks_.extent(axis); }
  Range full_range(int axis) const { return tasks_.full_range(axis); }
  /// The pointer in an ir::cpu_abi::PointerSlot.
  Reg pointer(int slot) const { return pointers_[slot]; }
  /// Emits `body` with other addresses for some of the kernel's buffers.
  void with_buffers(const std::map<int, Reg>& addresses, const std::function<void()>& body);
  /// An address in this thread's scratch memory.
  Reg local(const ir::Dim& offset) const { return gep(local_, Kind::i8, dim(offset)); }
  Matrix matrix(const ScratchMatrix& scratch) const {
    return {local(scratch.offset), dim(scratch.row_stride)};
  }
  const LaneStrides& lane_strides(int axis, bool aligned);
  const LaneStrides& lane_strides(const VectorRun& run);

  /// The numbers of the tasks that the caller asked for, as a range with no axis.
  Range requested_tasks() const {
    return tasks_.task_count().is(1) ? Range{-1, 0, 1} : Range{-1, first_task_, end_task_};
  }
  /// Emits the loop over the tasks that the caller asked for.
  void for_tasks(const std::function<void(const Task&)>& body);
  /// Emits a vectorised loop over `range`: runs of `unroll` vectors, then single vectors, then a
  /// tail. It leaves out those that it can prove will never run.
  void for_runs(const Range& range, int unroll, const std::function<void(const VectorRun&)>& body);
  /// The unroll factor for a loop that runs `hook` along `axis`.
  int unroll(const ir::Hook& hook, int axis);
  /// The same, when none of the hook's accesses is a gather or a scatter.
  int dense_unroll(const ir::Hook& hook) const;
  /// As `for_runs`, but where a cheap hook has only narrow types, its vectors have as many lanes as
  /// fill a register with those. A run then has `copies` of them. Runs may overlap, so running
  /// twice must do no harm.
  void for_wide_runs(const Range& range, const ir::Hook& hook, int copies,
                     const std::function<void(const VectorRun&)>& body);
  /// True in the active lanes of `run`.
  Reg mask(const VectorRun& run);
  /// `value` in the active lanes of `run`, and `padding` in the others.
  Reg padded(const VectorRun& run, const Reg& value, const Reg& padding);

  /// Tests `value` for the guard `id`, in the lanes of `mask` if there is one. The outcome is only
  /// accumulated in a register, so that loops have no branch for it.
  void check_guard(ir::ExprId id, const Reg& value, const std::optional<Reg>& mask);
  /// The same for a guard against NaN, +Inf and perhaps -Inf, given a vector's unconverted bits in
  /// the guard's storage type, which is f16 or bf16.
  void check_narrow_guard(ir::ExprId id, const Reg& bits, const std::optional<Reg>& mask);
  /// Sets the status word of each guard that has tripped. Call it at the end of the function.
  void write_guard_status();

  IrBuilder& b;
  const ir::Kernel& kernel;
  const CodeChoices& code;
  const Regs entry_arguments;
  int lanes;  ///< Of a vector. Only `for_wide_runs` changes it.

 private:
  Regs pointers_;
  TaskGrid tasks_;
  Reg local_;
  Reg first_task_;
  Reg end_task_;
  std::map<std::pair<int, int>, LaneStrides> lane_strides_;
  /// For each guard, the unsigned maximum of the words that `check_guard` has made for it.
  std::map<ir::ExprId, Variable> guard_maxima_;
  /// Of the bits that `check_narrow_guard` has seen. As signed numbers, +Inf and the NaNs with no
  /// sign are the largest; as unsigned ones, -Inf and the other NaNs are.
  struct NarrowMaxima {
    Variable as_signed;
    Variable as_unsigned;
  };
  std::map<ir::ExprId, NarrowMaxima> narrow_maxima_;
};

}  // namespace andon::codegen::cpu
