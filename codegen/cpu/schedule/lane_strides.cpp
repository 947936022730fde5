#include "codegen/cpu/schedule/lane_strides.hpp"

#include <algorithm>

namespace andon::codegen::cpu {

using ir::ExprId;
using ir::Form;
using ir::kNoExpr;
using ir::ScalarOp;

bool is_access(const ir::Instr& instr) {
  return instr.form == Form::load || instr.form == Form::store;
}

LaneStrides::LaneStrides(const ir::Kernel& kernel, int axis, int lanes)
    : kernel_(kernel), axis_(axis), lanes_(lanes) {
  strides_.reserve(kernel.expr.instrs.size());
  for (ExprId id = 0; id < kernel.expr.size(); ++id) strides_.push_back(derive(id));
}

std::optional<std::int64_t> LaneStrides::derive(ExprId id) const {
  const ir::Expr& expr = kernel_.expr;
  const ir::Instr& instr = expr[id];
  if (axis_ < 0 || !instr.varies_along(axis_)) return 0;
  if (instr.form == Form::coordinate) return 1;
  if (instr.form == Form::result) return std::nullopt;
  const auto uniform = [&](ExprId argument) {
    return argument == kNoExpr || strides_[argument] == 0;
  };
  if (std::ranges::all_of(instr.args, uniform) && (!is_access(instr) || of_access(id) == 0)) {
    return 0;
  }
  if (instr.form != Form::scalar) return std::nullopt;
  const bool of_indices = expr[instr.args[0]].type == ir::Type::index;
  if (of_indices && lanes_ > 0 && ir::uniform_over_run(expr, id, axis_, lanes_)) return 0;
  if (instr.type != ir::Type::index || instr.args[1] == kNoExpr) return std::nullopt;

  // An index that is affine in the coordinate has a constant stride.
  const ir::Instr& right = expr[instr.args[1]];
  const auto first = strides_[instr.args[0]];
  const auto second = strides_[instr.args[1]];
  if (!first || !second) return std::nullopt;
  if (instr.op == ScalarOp::add) return *first + *second;
  if (instr.op == ScalarOp::sub) return *first - *second;
  if (instr.op == ScalarOp::mul && right.form == Form::constant)
    return *first * right.number.integer;
  return std::nullopt;
}

std::optional<std::int64_t> LaneStrides::of_access(ExprId id) const {
  if (axis_ < 0) return 0;
  const ir::Dim stride = kernel_.access(id).strides[axis_];
  const ExprId offset = kernel_.expr[id].offset();
  const std::optional<std::int64_t> extra = offset == kNoExpr ? 0 : strides_[offset];
  if (!stride.is_constant() || !extra) return std::nullopt;
  return stride.value + *extra;
}

bool LaneStrides::is_scattered(ExprId id) const {
  const ir::Instr& instr = kernel_.expr[id];
  if (instr.form == Form::dequantize && strides_[id] != 0) {
    // What is contiguous in a quantised matrix is one position in the rows of a tile.
    return lanes_ == 0 || !ir::is_aligned_run(kernel_.expr, instr.row(), axis_, lanes_) ||
           strides_[instr.position()] != 0 ||
           (instr.predicate() != kNoExpr && strides_[instr.predicate()] != 0) ||
           kernel_.buffer(id).packed->tile_rows % lanes_ != 0;
  }
  if (!is_access(instr)) return false;
  const auto step = of_access(id);
  return step != 0 && step != 1;
}

int LaneStrides::count_scattered(const std::vector<ExprId>& ids) const {
  return static_cast<int>(std::ranges::count_if(ids, [&](ExprId id) { return is_scattered(id); }));
}

int count_scattered(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int lanes) {
  return LaneStrides(kernel, axis, lanes).count_scattered(ir::needed(kernel.expr, hook));
}

bool prefers_axis(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int other, int lanes) {
  if (kernel.extents[axis].is(1)) return false;
  const std::vector<ExprId> ids = ir::needed(kernel.expr, hook);
  const int scattered = LaneStrides(kernel, other, lanes).count_scattered(ids);
  return scattered > 0 && LaneStrides(kernel, axis, lanes).count_scattered(ids) < scattered;
}

std::vector<ExprId> transposed_loads(const ir::Kernel& kernel, const ir::Hook& hook, int axis,
                                     int other, int lanes) {
  std::vector<ExprId> loads;
  const LaneStrides along(kernel, axis, lanes);
  const LaneStrides across(kernel, other, lanes);
  for (const ExprId id : ir::needed(kernel.expr, hook)) {
    const ir::Instr& instr = kernel.expr[id];
    // A staging tile holds 32-bit words.
    if (instr.form != Form::load || instr.type == ir::Type::i64) continue;
    // Staging happens before the skeleton has any result, so the address must not depend on one.
    const auto needs_result = [&] {
      return std::ranges::any_of(ir::needed(kernel.expr, ir::Hook{id}), [&](ExprId source) {
        return kernel.expr[source].form == Form::result;
      });
    };
    if (along.is_scattered(id) && across.of_access(id) == 1 && !needs_result()) loads.push_back(id);
  }
  return loads;
}

bool is_affine_in(const ir::Kernel& kernel, ExprId access, int first, int second) {
  const ir::Instr& instr = kernel.expr[access];
  if (instr.predicate() != kNoExpr) return false;
  if (instr.offset() == kNoExpr) return true;
  const ir::Instr& offset = kernel.expr[instr.offset()];
  return !offset.varies_along(first) && !offset.varies_along(second);
}

ExprId matrix_load(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second) {
  const bool is_load = hook.effects.empty() && kernel.expr[hook.value].form == Form::load;
  return is_load && is_affine_in(kernel, hook.value, first, second) ? hook.value : kNoExpr;
}

bool is_dense_matrix(const ir::Kernel& kernel, const ir::Hook& hook, int rows, int columns,
                     DType dtype) {
  const ExprId load = matrix_load(kernel, hook, rows, columns);
  return load != kNoExpr && kernel.buffer(load).dtype == dtype &&
         kernel.access(load).strides[columns].is(1);
}

}  // namespace andon::codegen::cpu
