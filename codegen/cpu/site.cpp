#include "codegen/cpu/site.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "codegen/cpu/entry.hpp"
#include "ir/approximations.hpp"
#include "ir/graph.hpp"
#include "ir/strings.hpp"

namespace andon::codegen::cpu {
namespace {

using ir::ExprId;
using ir::Form;
using ir::kNoExpr;

/// Whether `id` is the exp of a softmax, whose argument is never positive.
bool follows_max(const ir::Kernel& kernel, ExprId id) {
  const auto* reduce = std::get_if<ir::ReduceBody>(&kernel.body);
  return reduce != nullptr && std::ranges::any_of(reduce->stages, [&](const ir::Stage& stage) {
           return stage.max_stage >= 0 && stage.hook.value == id;
         });
}

const Reg& pick(const Bundle& bundle, int copy) { return bundle[bundle.size() == 1 ? 0 : copy]; }

/// Up to this step, the vectors that a run spans are cheaper to load and shuffle than a gather.
constexpr std::int64_t kMostShuffledStep = 4;

/// Every `step`-th element from `first`. It reads nothing beyond the lowest and the highest one.
Reg load_stepping(const Reg& first, Type vector, int step) {
  const int lanes = vector.lanes;
  const int lowest = std::min(0, step * (lanes - 1));
  const int highest = std::max(0, step * (lanes - 1));
  std::optional<Reg> result;
  for (int reach = lowest; reach <= highest; reach += lanes) {
    const int start = std::min(reach, highest + 1 - lanes);
    const Reg part = load_invariant(at(first, vector.kind, start), vector);
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int place = lane * step - start;
      picks[lane] = place >= 0 && place < lanes ? lanes + place : lane;
    }
    result = pick_lanes(result.value_or(part), part, picks);
  }
  return result.value_or(0);
}

}  // namespace

Regs moved(Regs coordinates, int axis, const Reg& position) {
  if (axis >= 0) coordinates[axis] = position;
  return coordinates;
}

Site::Site(Routine& routine, Regs coordinates, const Run& run)
    : routine_(routine),
      b_(routine.b),
      expr_(routine.kernel.expr),
      steps_(routine.steps(run.axis, run.aligned)),
      coordinates_(moved(std::move(coordinates), run.axis, run.start)),
      run_(run) {
  for (auto& values : values_) values.resize(expr_.instrs.size());
}

void Site::supply(ExprId id, Bundle value) {
  const Shape shape = value[0].type.lanes == 1 ? kScalar : kVector;
  values_[shape][id] = std::move(value);
  if (shape == kScalar || steps_.of_value(id) != 0) return;
  values_[kScalar][id].clear();
  for (const Reg& vector : values_[kVector][id]) {
    values_[kScalar][id].push_back(lanes_of(vector, 0, 1));
  }
}

void Site::supply_result(int slot, const Bundle& value) {
  for (ExprId id = 0; id < expr_.size(); ++id) {
    if (expr_[id].form == Form::result && expr_[id].slot == slot) supply(id, value);
  }
}

Bundle Site::run(const ir::Hook& hook) {
  std::vector<Need> roots;
  roots.reserve(hook.effects.size() + 1);
  std::vector<Need> screened;
  const auto can_screen = [&](ExprId id) {
    const ir::Instr& instr = expr_[id];
    return instr.form == Form::guard && expr_[instr.value()].type == ir::Type::f32 &&
           instr.storage == f32 && natural_shape(instr.value()) == kVector;
  };
  const bool screens = std::ranges::any_of(
      hook.effects, [&](ExprId id) { return can_screen(id) && expr_[id].predicate() != kNoExpr; });
  for (const ExprId effect : hook.effects) {
    (screens && can_screen(effect) ? screened : roots).push_back({effect, natural_shape(effect)});
  }
  if (hook.value != kNoExpr) roots.push_back({hook.value, natural_shape(hook.value)});
  compute(roots);
  if (screens) run_screened(screened);
  Bundle result;
  for (int copy = 0; copy < run_.copies && hook.value != kNoExpr; ++copy) {
    const Reg value = get(hook.value, natural_shape(hook.value), copy);
    result.push_back(run_.axis < 0 ? value : b_.as(value, b_.vector(value.type.kind)));
  }
  return result;
}

void Site::run_screened(const std::vector<Need>& guards) {
  // A sum or a product is not finite when an operand is not, so it stands for that operand.
  const auto stands_for = [&](ExprId later, ExprId value) {
    const ir::Instr& instr = expr_[later];
    const bool spreads = instr.op == ir::ScalarOp::add || instr.op == ir::ScalarOp::sub ||
                         instr.op == ir::ScalarOp::mul;
    return instr.form == Form::scalar && spreads &&
           (instr.args[0] == value || instr.args[1] == value);
  };
  std::set<ExprId> suspects;
  for (const Need& guard : guards) suspects.insert(expr_[guard.id].value());
  Regs terms;
  for (const ExprId suspect : suspects) {
    if (std::ranges::any_of(suspects, [&](ExprId later) { return stands_for(later, suspect); }))
      continue;
    for (const Reg& term : value(suspect)) terms.push_back(term);
  }
  const Reg sum = combine_all(ir::Reduction::sum, terms);
  const Reg difference = sum - sum;  // NOLINT(misc-redundant-expression): NaN unless it is finite.
  // What the branch computes can't be used after it, so it works on a copy.
  b_.when(any_lane(unordered(difference, difference)), [&] { Site(*this).compute(guards); });
}

Reg Site::address(ExprId access) {
  if (expr_[access].offset() != kNoExpr) compute({{expr_[access].offset(), kScalar}});
  return first_address(access, 0);
}

Site::Shape Site::natural_shape(ExprId id) const {
  const bool spreads = expr_[id].form == Form::store && steps_.of_access(id) != 0;
  return steps_.of_value(id) == 0 && !spreads ? kScalar : kVector;
}

Site::Shape Site::shape_of_argument(ExprId id, Shape shape, int argument) const {
  const ir::Instr& instr = expr_[id];
  const bool is_offset = planner::is_access(instr) && argument == 1;
  if (shape == kScalar || (is_offset && !steps_.is_scattered(id))) return kScalar;
  return natural_shape(instr.args[argument]);
}

bool Site::is_known(Need need) const { return !values_[need.shape][need.id].empty(); }

Reg Site::get(ExprId id, Shape shape, int copy) { return pick(values_[shape][id], copy); }

void Site::compute(const std::vector<Need>& roots) {
  std::array<std::vector<bool>, 2> needed;
  needed.fill(std::vector<bool>(expr_.instrs.size()));
  for (const Need& root : roots) needed[root.shape][root.id] = true;
  std::vector<Need> order;
  for (ExprId id = expr_.size() - 1; id >= 0; --id) {
    for (const Shape shape : {kScalar, kVector}) {
      if (!needed[shape][id] || is_known({id, shape})) continue;
      order.push_back({id, shape});
      for (int i = 0; i < 3; ++i) {
        const ExprId argument = expr_[id].args[i];
        if (argument != kNoExpr) needed[shape_of_argument(id, shape, i)][argument] = true;
      }
    }
  }
  std::ranges::reverse(order);
  for (const auto [id, shape] : order) values_[shape][id] = emit(id, shape);
}

Bundle Site::emit(ExprId id, Shape shape) {
  const ir::Instr& instr = expr_[id];
  const bool varies = shape == kVector || (run_.axis >= 0 && instr.varies_along(run_.axis));
  const int copies = varies ? run_.copies : 1;
  if (instr.form == Form::scalar) return emit_scalar_op(id, shape, copies);
  Bundle values;
  for (int copy = 0; copy < copies; ++copy) values.push_back(emit_one(id, shape, copy));
  return values;
}

Bundle Site::emit_scalar_op(ExprId id, Shape shape, int copies) {
  const ir::Instr& instr = expr_[id];
  std::vector<Bundle> arguments;
  ir::Type operand{};
  for (int i = 0; i < 3 && instr.args[i] != kNoExpr; ++i) {
    operand = expr_[instr.args[i]].type;
    Bundle& argument = arguments.emplace_back();
    for (int copy = 0; copy < copies; ++copy) {
      argument.push_back(get(instr.args[i], shape_of_argument(id, shape, i), copy));
    }
  }
  if (instr.op == ir::ScalarOp::exp && follows_max(routine_.kernel, id)) {
    return expand(ir::exp_of_nonpositive(), arguments);
  }
  return apply(instr, operand, arguments, routine_.wide_offsets);
}

Reg Site::emit_one(ExprId id, Shape shape, int copy) {
  const ir::Instr& instr = expr_[id];
  const Type index{kind_of(ir::Type::index, routine_.wide_offsets)};
  const auto as_index = [&](const Reg& value) { return convert(b_.as(value, {}), index.kind); };
  const auto operand = [&] { return get(instr.value(), shape_of_argument(id, shape, 0), copy); };
  switch (instr.form) {
    case Form::constant: return constant(b_, instr, routine_.wide_offsets);
    case Form::parameter: return as_index(routine_.dim({1, instr.slot}));
    case Form::coordinate: {
      const Reg first = as_index(coordinate(instr.slot, copy));
      return shape == kScalar ? first : first + b_.iota(b_.vector(index.kind));
    }
    case Form::round: return from_stored(to_stored(operand(), instr.storage), instr.storage);
    case Form::load: return emit_load(id, shape, copy);
    case Form::store: emit_store(id, shape, copy); return 0;
    case Form::guard: {
      std::optional<Reg> live;
      if (shape == kVector) {
        live = live_lanes(id, copy);
      } else if (instr.predicate() != kNoExpr) {
        live = get(instr.predicate(), kScalar, copy);
      }
      routine_.watch(id, operand(), live);
      return 0;
    }
    default: ir::fail(ErrorKind::internal, "internal error: a hook uses a result too early");
  }
}

Reg Site::coordinate(int axis, int copy) const {
  return axis == run_.axis ? run_.start + std::int64_t{copy} * routine_.lanes : coordinates_[axis];
}

Reg Site::affine_address(ExprId id, int copy) {
  const ir::Access& access = routine_.kernel.access(id);
  const Kind kind = stored_kind(routine_.kernel.buffer(id).dtype);
  Reg address =
      at(routine_.pointer(kFirstBufferSlot + access.buffer), kind, routine_.dim(access.offset));
  // The vectors' own axis comes last, so that the rest is a value of the loop outside.
  for (int axis = 0; axis < routine_.kernel.rank(); ++axis) {
    if (axis == run_.axis) continue;
    address = at(address, kind, coordinates_[axis] * routine_.dim(access.strides[axis]));
  }
  if (run_.axis < 0) return address;
  const Reg stride = routine_.dim(access.strides[run_.axis]);
  return at(at(address, kind, run_.start * stride), kind,
            stride * (std::int64_t{copy} * routine_.lanes));
}

Reg Site::first_address(ExprId id, int copy) {
  const Reg address = affine_address(id, copy);
  const ExprId offset = expr_[id].offset();
  if (offset == kNoExpr) return address;
  return at(address, stored_kind(routine_.kernel.buffer(id).dtype), get(offset, kScalar, copy));
}

Reg Site::lane_addresses(ExprId id, int copy) {
  const Kind kind = stored_kind(routine_.kernel.buffer(id).dtype);
  const Reg stride = routine_.dim(routine_.kernel.access(id).strides[run_.axis]);
  Reg addresses = affine_address(id, copy);
  if (const ExprId offset = expr_[id].offset(); offset != kNoExpr) {
    addresses = at(addresses, kind, get(offset, natural_shape(offset), copy));
  }
  return at(addresses, kind, b_.iota(b_.vector(Kind::i64)) * stride);
}

std::optional<Reg> Site::live_lanes(ExprId id, int copy) {
  std::optional<Reg> live;
  if (run_.count) live = routine_.mask(run_);
  if (const ExprId predicate = expr_[id].predicate(); predicate != kNoExpr) {
    const Reg holds = get(predicate, natural_shape(predicate), copy);
    live = live ? *live & holds : holds;
  }
  return live;
}

Reg Site::emit_load(ExprId id, Shape shape, int copy) {
  const DType dtype = routine_.kernel.buffer(id).dtype;
  const Type vector = b_.vector(stored_kind(dtype));
  const ExprId predicate = expr_[id].predicate();
  if (shape == kVector && steps_.is_scattered(id)) {
    const std::optional<std::int64_t> step = steps_.of_access(id);
    const ExprId offset = expr_[id].offset();
    if (step && std::abs(*step) <= kMostShuffledStep && !run_.count && predicate == kNoExpr &&
        (offset == kNoExpr || natural_shape(offset) == kScalar)) {
      return from_stored(load_stepping(first_address(id, copy), vector, static_cast<int>(*step)),
                         dtype);
    }
    const Reg addresses = lane_addresses(id, copy);
    return from_stored(load_masked(addresses, vector, live_lanes(id, copy).value_or(1)), dtype);
  }
  Reg address = first_address(id, copy);
  const bool by_lane =
      shape == kVector && predicate != kNoExpr && natural_shape(predicate) == kVector;
  if (predicate != kNoExpr && !by_lane) {
    address = select(get(predicate, kScalar, copy), address, b_.zeros());
  }
  if (shape == kScalar) return from_stored(load_invariant(address, {vector.kind}), dtype);
  if (steps_.of_access(id) == 0) {
    const Reg live = b_.as(live_lanes(id, copy).value_or(1), b_.vector(Kind::i1));
    const Reg element = load_invariant(select(any_lane(live), address, b_.zeros()), {vector.kind});
    return from_stored(select(live, b_.as(element, vector), b_.as(0, vector)), dtype);
  }
  const Reg count = run_.count.value_or(vector.lanes);
  if (by_lane || !count.is_literal()) {
    return from_stored(load_masked(address, vector, live_lanes(id, copy).value_or(1)), dtype);
  }
  const Reg live = load_invariant(address, {vector.kind, static_cast<int>(count.literal)});
  return from_stored(lanes_of(live, 0, vector.lanes), dtype);
}

void Site::emit_store(ExprId id, Shape shape, int copy) {
  const ir::Instr& instr = expr_[id];
  ir::ensure(instr.predicate() == kNoExpr, "a store has a predicate");
  const Reg value = to_stored(get(instr.value(), shape_of_argument(id, shape, 0), copy),
                              routine_.kernel.buffer(id).dtype);
  if (shape == kScalar || steps_.of_access(id) == 0) {
    store(first_address(id, copy), lanes_of(value, 0, 1));
    return;
  }
  const Reg vector = b_.as(value, b_.vector(value.type.kind));
  const Reg count = run_.count.value_or(vector.type.lanes);
  if (steps_.is_scattered(id)) {
    const Reg addresses = lane_addresses(id, copy);
    store_masked(addresses, vector, routine_.mask(run_));
  } else if (run_.streams) {
    store_streaming(first_address(id, copy), vector);
  } else if (count.is_literal()) {
    // A constant tail needs no mask: it becomes a few narrower stores.
    const Reg address = first_address(id, copy);
    store(address, lanes_of(vector, 0, static_cast<int>(count.literal)));
  } else {
    const Reg address = first_address(id, copy);
    store_masked(address, vector, routine_.mask(run_));
  }
}

}  // namespace andon::codegen::cpu
