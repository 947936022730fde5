#include "codegen/planner/cpu_lanes.hpp"

#include <algorithm>

namespace andon::planner {

using ir::ExprId;
using ir::Form;
using ir::kNoExpr;
using ir::ScalarOp;

bool is_access(const ir::Instr& instr) {
  return instr.form == Form::load || instr.form == Form::store;
}

LaneSteps::LaneSteps(const ir::Kernel& kernel, int axis, int lanes)
    : kernel_(kernel), axis_(axis), lanes_(lanes) {
  steps_.reserve(kernel.expr.instrs.size());
  for (ExprId id = 0; id < kernel.expr.size(); ++id) steps_.push_back(derive(id));
}

std::optional<std::int64_t> LaneSteps::derive(ExprId id) const {
  const ir::Expr& expr = kernel_.expr;
  const ir::Instr& instr = expr[id];
  if (axis_ < 0 || !instr.varies_along(axis_)) return 0;
  if (instr.form == Form::coordinate) return 1;
  if (instr.form == Form::result) return std::nullopt;
  const auto uniform = [&](ExprId argument) {
    return argument == kNoExpr || steps_[argument] == 0;
  };
  if (std::ranges::all_of(instr.args, uniform) && (!is_access(instr) || of_access(id) == 0)) {
    return 0;
  }
  if (instr.form != Form::scalar) return std::nullopt;
  const bool of_indices = expr[instr.args[0]].type == ir::Type::index;
  if (of_indices && lanes_ > 0 && ir::uniform_over_run(expr, id, axis_, lanes_)) return 0;
  if (instr.type != ir::Type::index || instr.args[1] == kNoExpr) return std::nullopt;

  const ir::Instr& right = expr[instr.args[1]];
  const auto first = steps_[instr.args[0]];
  const auto second = steps_[instr.args[1]];
  if (!first || !second) return std::nullopt;
  if (instr.op == ScalarOp::add) return *first + *second;
  if (instr.op == ScalarOp::sub) return *first - *second;
  if (instr.op == ScalarOp::mul && right.form == Form::constant)
    return *first * right.number.integer;
  return std::nullopt;
}

std::optional<std::int64_t> LaneSteps::of_access(ExprId id) const {
  if (axis_ < 0) return 0;
  const ir::Dim stride = kernel_.access(id).strides[axis_];
  const ExprId offset = kernel_.expr[id].offset();
  const std::optional<std::int64_t> extra = offset == kNoExpr ? 0 : steps_[offset];
  if (!stride.is_constant() || !extra) return std::nullopt;
  return stride.value + *extra;
}

bool LaneSteps::is_scattered(ExprId id) const {
  if (!is_access(kernel_.expr[id])) return false;
  const auto step = of_access(id);
  return step != 0 && step != 1;
}

int LaneSteps::count_scattered(const std::vector<ExprId>& ids) const {
  return static_cast<int>(std::ranges::count_if(ids, [&](ExprId id) { return is_scattered(id); }));
}

int count_scattered(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int lanes) {
  return LaneSteps(kernel, axis, lanes).count_scattered(ir::needed(kernel.expr, hook));
}

bool prefers(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int other, int lanes) {
  if (kernel.extents[axis].is(1)) return false;
  const int scattered = count_scattered(kernel, hook, other, lanes);
  return scattered > 0 && count_scattered(kernel, hook, axis, lanes) < scattered;
}

std::vector<ExprId> transposed_loads(const ir::Kernel& kernel, const ir::Hook& hook, int axis,
                                     int other, int lanes) {
  std::vector<ExprId> loads;
  const LaneSteps along(kernel, axis, lanes);
  const LaneSteps across(kernel, other, lanes);
  for (const ExprId id : ir::needed(kernel.expr, hook)) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.form != Form::load || instr.type == ir::Type::i64) continue;
    // Such a load is computed ahead of the rest, when no result is there yet.
    const auto needs_result = [&] {
      return std::ranges::any_of(ir::needed(kernel.expr, ir::Hook{id}), [&](ExprId source) {
        return kernel.expr[source].form == Form::result;
      });
    };
    if (along.is_scattered(id) && across.of_access(id) == 1 && !needs_result()) loads.push_back(id);
  }
  return loads;
}

bool walks_by_strides(const ir::Kernel& kernel, ExprId access, int first, int second) {
  const ir::Instr& instr = kernel.expr[access];
  if (instr.predicate() != kNoExpr) return false;
  if (instr.offset() == kNoExpr) return true;
  const ir::Instr& offset = kernel.expr[instr.offset()];
  return !offset.varies_along(first) && !offset.varies_along(second);
}

ExprId matrix_load(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second) {
  const bool is_load = hook.effects.empty() && kernel.expr[hook.value].form == Form::load;
  return is_load && walks_by_strides(kernel, hook.value, first, second) ? hook.value : kNoExpr;
}

}  // namespace andon::planner
