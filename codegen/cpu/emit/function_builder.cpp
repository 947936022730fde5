#include "codegen/cpu/emit/function_builder.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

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

/// The size of the narrowest elements that a hook moves in vectors, if it can work on them without
/// widening them: it copies floats, or computes on bytes and bools. Otherwise 4.
int narrowest_element(const ir::Kernel& kernel, const ir::Hook& hook, const LaneStrides& strides) {
  int narrowest = 4;
  std::set<DType> floats;
  for (const ir::ExprId id : ir::needed(kernel.expr, hook)) {
    const ir::Instr& instr = kernel.expr[id];
    if (strides.of_value(id) == 0 && instr.form != ir::Form::store) continue;
    if (strides.is_scattered(id)) return 4;
    if (is_access(instr)) {
      const DType dtype = kernel.buffer(id).dtype;
      const ir::ExprId predicate = instr.predicate();
      if (size_of(dtype) >= 4 || (predicate != ir::kNoExpr && strides.of_value(predicate) != 0)) {
        return 4;
      }
      narrowest = std::min(narrowest, size_of(dtype));
      if (is_float(dtype)) floats.insert(dtype);
    } else if (instr.form != ir::Form::guard) {
      const auto is_wide = [&](ir::ExprId value) {
        return value != ir::kNoExpr && (kernel.expr[value].type == ir::Type::f32 ||
                                        kernel.expr[value].type == ir::Type::i64);
      };
      if (is_wide(id) || is_wide(instr.args[0])) return 4;
    }
  }
  return floats.size() > 1 ? 4 : narrowest;
}

/// Takes the lanes of `words`, however many they are, into a running maximum.
void raise_maximum(std::string_view intrinsic, const Variable& maximum, const Reg& words) {
  Reg result = maximum.get();
  const int lanes = result.type.lanes;
  for (int first = 0; first < words.type.lanes; first += lanes) {
    std::vector<int> indices(lanes);
    for (int lane = 0; lane < lanes; ++lane) indices[lane] = (first + lane) % words.type.lanes;
    const bool fits = words.type.lanes == 1 || words.type.lanes == lanes;
    result = result.builder->math(intrinsic,
                                  {result, fits ? words : shuffle_lanes(words, words, indices)});
  }
  maximum.set(result);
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
    if (!ir::is_narrow_float(kernel.expr[id].storage)) continue;
    const Reg none = b.as(0, {Kind::i16, 2 * lanes});
    narrow_maxima_.emplace(id, NarrowMaxima{{b, none}, {b, none}});
  }
}

const LaneStrides& FunctionBuilder::lane_strides(int axis, bool aligned) {
  return lane_strides({.axis = axis, .start = 0, .aligned = aligned});
}

const LaneStrides& FunctionBuilder::lane_strides(const VectorRun& run) {
  const int period = run.period == 0 && run.aligned ? lanes : run.period;
  return lane_strides_.try_emplace({run.axis, period}, kernel, run.axis, period).first->second;
}

void FunctionBuilder::with_buffers(const std::map<int, Reg>& addresses,
                                   const std::function<void()>& body) {
  const Regs original = pointers_;
  for (const auto& [buffer, address] : addresses) {
    pointers_[ir::cpu_abi::kFirstBufferSlot + buffer] = address;
  }
  body();
  pointers_ = original;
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
  return dense_unroll(hook);
}

int FunctionBuilder::dense_unroll(const ir::Hook& hook) const {
  // Unrolling hides the latency of a long chain of instructions, but the copies of an expensive
  // hook would not fit in the registers.
  const int cost = ir::cost(kernel.expr, hook);
  if (cost <= 28) return 4;
  return cost <= 120 ? 2 : 1;
}

void FunctionBuilder::for_wide_runs(const Range& range, const ir::Hook& hook, int copies,
                                    const std::function<void(const VectorRun&)>& body) {
  const int width = 4 / narrowest_element(kernel, hook, lane_strides(range.axis, false));
  const std::int64_t step = std::int64_t{width} * copies * lanes;
  const ir::Dim& length = kernel.extents[range.axis];
  if (width == 1 || dense_unroll(hook) < 4 || (length.is_constant() && length.value < step)) {
    for_runs(range, unroll(hook, range.axis), body);
    return;
  }
  const auto wide = [&] {
    b.set_width(width);
    lanes = b.lanes();
    b.loop(range.begin, range.end, step, [&](const Reg& start) {
      body({range.axis, min(start, range.end - step), copies, std::nullopt, false});
    });
    b.set_width(1);
    lanes = b.lanes();
  };
  b.if_then(range.size() >= step, wide, [&] { for_runs(range, copies / 2, body); });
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
  raise_maximum("llvm.umax", guard_maxima_.at(id), word);
}

void FunctionBuilder::check_narrow_guard(ir::ExprId id, const Reg& bits,
                                         const std::optional<Reg>& mask) {
  const Reg words = mask ? select(*mask, bits, 0) : bits;
  raise_maximum("llvm.smax", narrow_maxima_.at(id).as_signed, words);
  raise_maximum("llvm.umax", narrow_maxima_.at(id).as_unsigned, words);
}

void FunctionBuilder::write_guard_status() {
  for (const auto& [id, maximum] : guard_maxima_) {
    const ir::Instr& guard = kernel.expr[id];
    const Reg seen = maximum.get();
    const Reg bad =
        checks_magnitude(kernel, guard) ? seen >= ir::overflow_bits(guard.storage) : seen < 0;
    Reg has_bad = any_lane(bad);
    if (const auto narrow = narrow_maxima_.find(id); narrow != narrow_maxima_.end()) {
      const std::int64_t infinity = guard.storage == f16 ? 0x7c00 : 0x7f80;
      const std::int64_t allows_mask = (guard.checks & ir::kNegativeInf) == 0 ? 1 : 0;
      const Reg positive = narrow->second.as_signed.get() >= infinity;
      const Reg negative = (narrow->second.as_unsigned.get() ^ 0x8000) >= infinity + allows_mask;
      has_bad = has_bad | any_lane(positive | negative);
    }
    b.if_then(has_bad, [&] {
      store_atomic(gep(pointer(ir::cpu_abi::kStatusSlot), Kind::i32, guard.slot),
                   b.as(1, {Kind::i32}));
    });
  }
}

}  // namespace andon::codegen::cpu
