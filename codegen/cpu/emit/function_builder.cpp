#include "codegen/cpu/emit/function_builder.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/graph/graph.hpp"
#include "ir/module/cpu_abi.hpp"
#include "ir/types/number.hpp"

namespace andon::codegen::cpu {
namespace {

/// Whether a guard trips on every value that isn't finite. Each guard accumulates the unsigned
/// maximum of one word for each value. For such a guard that word is the value's bits without the
/// sign, since magnitudes order as integers do, with NaN above Inf. For any other guard it is all
/// ones where the value trips it.
bool checks_magnitude(const ir::Kernel& kernel, const ir::Instr& guard) {
  return kernel.expr[guard.value()].type == ir::Type::f32 && guard.checks == ir::kNonFinite;
}

Reg is_bad(const ir::Instr& guard, const Reg& value) {
  if (value.type.kind == Kind::i1) return value;
  IrBuilder& b = *value.builder;
  const Reg limit = b.real(std::bit_cast<float>(ir::overflow_bits(guard.storage)));
  if (guard.checks == (ir::kNan | ir::kPositiveInf)) return !(value < limit);
  Reg bad = b.as(0, {Kind::i1});
  if ((guard.checks & ir::kNan) != 0) bad = bad | unordered(value, value);
  if ((guard.checks & ir::kPositiveInf) != 0) bad = bad | (value >= limit);
  if ((guard.checks & ir::kNegativeInf) != 0) bad = bad | (value <= negate(limit));
  return bad;
}

/// Loads the first `count` entries of an array that the caller passed.
Regs load_array(const Reg& array, Kind kind, std::int64_t count) {
  Regs values;
  for (std::int64_t i = 0; i < count; ++i) {
    values.push_back(load_invariant(gep(array, kind, i), {kind}));
  }
  return values;
}

}  // namespace

Reg Matrix::at(const Reg& row_index, const Reg& column) const {
  const Reg start = gep(data, Kind::f32, row_index * row);
  if (panel_width == 0) return gep(start, Kind::f32, column);
  return gep(start, Kind::f32, column / panel_width * panel + column % panel_width);
}

Matrix Matrix::from(const Reg& row_index, const Reg& column) const {
  return {at(row_index, column), row, panel_width, panel};
}

FunctionBuilder::FunctionBuilder(IrBuilder& builder, const ir::Kernel& kernel,
                                 const CodeChoices& code, const Regs& arguments)
    : b(builder),
      kernel(kernel),
      code(code),
      entry_arguments(arguments),
      lanes(builder.lanes()),
      pointers_(load_array(arguments[0], Kind::ptr,
                           ir::cpu_abi::kFirstBufferSlot + std::ssize(kernel.buffers))),
      tasks_(kernel, code, load_array(arguments[1], Kind::i64, code.argument_count)),
      local_(arguments[2]),
      first_task_(arguments[3]),
      end_task_(arguments[4]) {
  for (ir::ExprId id = 0; id < kernel.expr.size(); ++id) {
    if (kernel.expr[id].form != ir::Form::guard) continue;
    guard_maxima_.try_emplace(id, b, b.as(0, b.vector(Kind::i32)));
  }
}

const LaneStrides& FunctionBuilder::lane_strides(int axis, bool aligned) {
  return lane_strides({.axis = axis, .start = 0, .aligned = aligned});
}

const LaneStrides& FunctionBuilder::lane_strides(const VectorRun& run) {
  const int period = run.period == 0 && run.aligned ? lanes : run.period;
  return lane_strides_.try_emplace({run.axis, period}, kernel, run.axis, period).first->second;
}

void FunctionBuilder::for_tasks(const std::function<void(const Task&)>& body) {
  const Range requested = requested_tasks();
  b.loop(requested.begin, requested.end, 1, [&](const Reg& index) { body(tasks_.task(index)); });
}

void FunctionBuilder::for_runs(const Range& range, int unroll,
                               const std::function<void(const VectorRun&)>& body) {
  const ir::Dim length = range.axis_end.value_or(kernel.extents[range.axis]);
  const bool aligned = range.alignment % lanes == 0;
  const std::int64_t multiple = std::gcd(range.alignment, length.value);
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
  b.if_then(done < range.end, [&] { body({range.axis, done, 1, count, aligned}); });
}

int FunctionBuilder::unroll(const ir::Hook& hook, int axis) {
  if (lane_strides(axis, true).count_scattered(ir::needed(kernel.expr, hook)) > 0) return 1;
  // Unrolling hides the latency of a long chain of instructions, but the copies of an expensive
  // hook would not fit in the registers.
  const int cost = ir::cost(kernel.expr, hook);
  if (cost <= 28) return 4;
  return cost <= 120 ? 2 : 1;
}

Reg FunctionBuilder::mask(const VectorRun& run) {
  const Reg count = run.active_lanes.value_or(lanes);
  return b.iota(b.vector(Kind::i32)) < (count.is_literal() ? count : convert(count, Kind::i32));
}

Reg FunctionBuilder::padded(const VectorRun& run, const Reg& value, const Reg& padding) {
  return run.active_lanes ? select(mask(run), value, padding) : value;
}

void FunctionBuilder::check_guard(ir::ExprId id, const Reg& value, const std::optional<Reg>& mask) {
  const ir::Instr& guard = kernel.expr[id];
  Reg word = checks_magnitude(kernel, guard) ? bitcast(value, Kind::i32) & 0x7fffffff
                                             : sign_extend(is_bad(guard, value), Kind::i32);
  if (mask) word = select(*mask, word, 0);
  const Variable& maximum = guard_maxima_.at(id);
  maximum.set(b.math("llvm.umax", {maximum.get(), word}));
}

void FunctionBuilder::write_guard_status() {
  for (const auto& [id, maximum] : guard_maxima_) {
    const ir::Instr& guard = kernel.expr[id];
    const Reg seen = maximum.get();
    const Reg bad =
        checks_magnitude(kernel, guard) ? seen >= ir::overflow_bits(guard.storage) : seen < 0;
    b.if_then(any_lane(bad), [&] {
      store_atomic(gep(pointer(ir::cpu_abi::kStatusSlot), Kind::i32, guard.slot),
                   b.as(1, {Kind::i32}));
    });
  }
}

}  // namespace andon::codegen::cpu
