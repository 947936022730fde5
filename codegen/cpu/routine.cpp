#include "codegen/cpu/routine.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/cpu/entry.hpp"
#include "ir/graph.hpp"

namespace andon::codegen::cpu {
namespace {

/// Whether a guard looks at magnitudes alone. Their bits order as integers, with NaN above Inf.
bool checks_magnitude(const ir::Kernel& kernel, const ir::Instr& guard) {
  return kernel.expr[guard.value()].type == ir::Type::f32 && guard.checks == ir::kNonFinite;
}

Reg is_bad(const ir::Instr& guard, const Reg& value) {
  if (value.type.kind == Kind::i1) return value;
  Builder& b = *value.builder;
  const Reg limit = b.real(std::bit_cast<float>(ir::overflow_bits(guard.storage)));
  if (guard.checks == (ir::kNan | ir::kPositiveInf)) return !(value < limit);
  Reg bad = b.as(0, {Kind::i1});
  if ((guard.checks & ir::kNan) != 0) bad = bad | unordered(value, value);
  if ((guard.checks & ir::kPositiveInf) != 0) bad = bad | (value >= limit);
  if ((guard.checks & ir::kNegativeInf) != 0) bad = bad | (value <= negate(limit));
  return bad;
}

}  // namespace

Range Range::part(const Reg& start, const Reg& most, std::int64_t multiple) const {
  const Reg stop = min(start + most, end);
  const bool is_all =
      start.is_literal() && begin.is(start.literal) && stop.is_literal() && end.is(stop.literal);
  return is_all ? *this : Range{axis, start, stop, std::gcd(unit, multiple)};
}

Reg Matrix::at(const Reg& row_index, const Reg& column) const {
  const Reg start = cpu::at(data, Kind::f32, row_index * row);
  if (panel_width == 0) return cpu::at(start, Kind::f32, column);
  return cpu::at(start, Kind::f32, column / panel_width * panel + column % panel_width);
}

Matrix Matrix::from(const Reg& row_index, const Reg& column) const {
  return {at(row_index, column), row, panel_width, panel};
}

Routine::Routine(Builder& builder, const ir::Kernel& kernel, const planner::Schedule& schedule,
                 const Regs& arguments)
    : b(builder),
      kernel(kernel),
      schedule(schedule),
      entry_arguments(arguments),
      choices(*schedule.cpu),
      wide_offsets(schedule.wide_offsets),
      lanes(builder.lanes()),
      local_(arguments[2]),
      first_task_(arguments[3]),
      end_task_(arguments[4]) {
  for (std::int64_t slot = 0; slot < kFirstBufferSlot + std::ssize(kernel.buffers); ++slot) {
    pointers_.push_back(load_invariant(at(arguments[0], Kind::ptr, slot), {Kind::ptr}));
  }
  for (std::int64_t slot = 0; slot < std::ssize(choices.arguments); ++slot) {
    arguments_.push_back(load_invariant(at(arguments[1], Kind::i64, slot), {Kind::i64}));
  }
  for (ir::ExprId id = 0; id < kernel.expr.size(); ++id) {
    if (kernel.expr[id].form != ir::Form::guard) continue;
    worst_.try_emplace(id, b, b.as(0, b.vector(Kind::i32)));
  }
}

Reg Routine::dim(const ir::Dim& dim) const {
  return dim.is_constant() ? dim.value : arguments_[dim.parameter];
}

Reg Routine::tasks_along(int axis) const {
  const Reg block = dim(choices.block[axis]);
  return block.is(0) ? 1 : ceil_div(extent(axis), block);
}

const planner::LaneSteps& Routine::steps(int axis, bool aligned) {
  return steps_.try_emplace({axis, aligned}, kernel, axis, aligned ? lanes : 0).first->second;
}

Task Routine::task(const Reg& index) const {
  const int rank = kernel.rank();
  Task task{index, std::vector<Range>(rank), Regs(rank)};
  int outermost = 0;
  while (outermost < rank && tasks_along(outermost).is(1)) ++outermost;
  Reg rest = index;
  for (int axis = rank - 1; axis >= 0; --axis) {
    task.ranges[axis] = whole(axis);
    const Reg count = tasks_along(axis);
    if (count.is(1) || count.is(0)) continue;
    const ir::Dim& block = choices.block[axis];
    task.origin[axis] = (axis == outermost ? rest : rest % count) * dim(block);
    task.ranges[axis] = whole(axis).part(task.origin[axis], dim(block), block.value);
    if (block.is_constant() && kernel.extents[axis].is_multiple_of(block.value)) {
      task.ranges[axis].end = task.origin[axis] + block.value;
    }
    rest = rest / count;
  }
  return task;
}

Reg Routine::task_count() const {
  Reg count = 1;
  for (int axis = 0; axis < kernel.rank(); ++axis) count = count * tasks_along(axis);
  return count;
}

Task Routine::task_after(const Task& earlier) const {
  return task(min(earlier.index + 1, task_count() - 1));
}

void Routine::for_tasks(const std::function<void(const Task&)>& body) {
  if (task_count().is(1)) {
    body(task(0));
  } else {
    b.loop(first_task_, end_task_, 1, [&](const Reg& index) { body(task(index)); });
  }
}

void Routine::for_runs(const Range& range, int unroll,
                       const std::function<void(const Run&)>& body) {
  const ir::Dim& length = kernel.extents[range.axis];
  const bool aligned = range.unit % lanes == 0;
  const std::int64_t multiple = std::gcd(range.unit, length.value);
  if (length.is_constant()) {
    unroll = static_cast<int>(std::clamp<std::int64_t>(length.value / lanes, 1, unroll));
  }
  Reg done = range.begin;
  for (int copies = unroll;; copies = 1) {
    const std::int64_t step = std::int64_t{copies} * lanes;
    const bool covers = multiple % step == 0;
    const Reg stop = covers ? range.end : range.end - range.size() % step;
    if (!length.is_constant() || length.value >= step) {
      b.loop(done, stop, step,
             [&](const Reg& start) { body({range.axis, start, copies, std::nullopt, aligned}); });
    }
    if (covers) return;
    done = stop;
    if (copies == 1) break;
  }
  const Reg count = aligned && length.is_constant() ? length.value % lanes : range.end - done;
  if (count.is(0)) return;
  b.when(done < range.end, [&] { body({range.axis, done, 1, count, aligned}); });
}

int Routine::unroll(const ir::Hook& hook, int axis) {
  if (steps(axis, true).count_scattered(ir::needed(kernel.expr, hook)) > 0) return 1;
  // Several vectors hide a long chain's latency, until their values no longer fit the registers.
  const int cost = ir::cost(kernel.expr, hook);
  if (cost <= 28) return 4;
  return cost <= 120 ? 2 : 1;
}

Reg Routine::mask(const Run& run) {
  const Reg count = run.count.value_or(lanes);
  return b.iota(b.vector(Kind::i32)) < (count.is_literal() ? count : convert(count, Kind::i32));
}

Reg Routine::padded(const Run& run, const Reg& value, const Reg& padding) {
  return run.count ? select(mask(run), value, padding) : value;
}

void Routine::watch(ir::ExprId id, const Reg& value, const std::optional<Reg>& mask) {
  const ir::Instr& guard = kernel.expr[id];
  Reg word = checks_magnitude(kernel, guard) ? bitcast(value, Kind::i32) & 0x7fffffff
                                             : sign_extend(is_bad(guard, value), Kind::i32);
  if (mask) word = select(*mask, word, 0);
  const Variable& worst = worst_.at(id);
  worst.set(b.math("llvm.umax", {worst.get(), word}));
}

void Routine::report() {
  for (const auto& [id, worst] : worst_) {
    const ir::Instr& guard = kernel.expr[id];
    const Reg seen = worst.get();
    const Reg bad =
        checks_magnitude(kernel, guard) ? seen >= ir::overflow_bits(guard.storage) : seen < 0;
    b.when(any_lane(bad), [&] {
      store_atomic(at(pointer(kStatusSlot), Kind::i32, guard.slot), b.as(1, {Kind::i32}));
    });
  }
}

}  // namespace andon::codegen::cpu
