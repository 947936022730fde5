#include "codegen/lowering/index_emitter.hpp"

#include <algorithm>

#include "ir/types/size_algebra.hpp"

namespace andon::codegen {

using ir::ExprId;
using ir::kNoExpr;
using ir::ScalarOp;

IndexEmitter::IndexEmitter(KernelBuilder& builder, const LoopVars& vars, Loops loops)
    : builder_(builder), vars_(vars), loops_(std::move(loops)) {
  for (const LoopVar& var : vars) space_.add({.extent = var.extent});
}

Affine IndexEmitter::position(int dim) const {
  Affine sum;
  for (int i = 0; i < std::ssize(vars_); ++i) {
    if (vars_[i].dim == dim) sum = sum * vars_[i].extent + Affine{.terms = {{i, 1}}};
  }
  return sum;
}

Shape IndexEmitter::extents() const {
  Shape extents;
  for (const auto& loop : loops_) {
    Size& extent = extents.emplace_back(1);
    for (const int var : loop) extent = extent * vars_[var].extent;
  }
  return extents;
}

std::uint32_t IndexEmitter::axes_with(std::initializer_list<AxisRole> roles) const {
  std::uint32_t axes = 0;
  for (std::size_t axis = 0; axis < loops_.size(); ++axis) {
    for (const int var : loops_[axis]) {
      if (std::ranges::count(roles, vars_[var].role) > 0) axes |= 1U << axis;
    }
  }
  return axes;
}

void IndexEmitter::add_term(ExprId& sum, ExprId term, const Size& coefficient) {
  if (coefficient == -1 && sum != kNoExpr) {
    sum = builder_.scalar(ScalarOp::sub, sum, term);
    return;
  }
  // A parameter would hide a constant factor, from which a backend learns an access's alignment.
  const std::int64_t factor = coefficient.is_constant() || ir::known_multiple(coefficient) % 4 != 0
                                  ? 1
                                  : ir::known_multiple(coefficient);
  term = builder_.scalar(ScalarOp::mul, term, builder_.size(floor_div(coefficient, factor)));
  term = builder_.scalar(ScalarOp::mul, term, builder_.size(factor));
  sum = sum == kNoExpr ? term : builder_.scalar(ScalarOp::add, sum, term);
}

ExprId IndexEmitter::quotient(ExprId dividend, const Size& divisor) {
  // The divisor is 0 only for a value with no elements, whose index is computed but never used.
  return builder_.scalar(ScalarOp::quotient, dividend, builder_.size(max(divisor, 1)));
}

ExprId IndexEmitter::variable(int id) {
  const Variable& known = space_[id];
  if (known.kind == Variable::Kind::dynamic) return known.value;
  if (const auto found = quotients_.find(id); found != quotients_.end()) return found->second;
  return quotients_[id] = quotient(value(known.dividend), known.divisor);
}

ExprId IndexEmitter::translate(const Affine& index, Shape& strides) {
  ExprId rest = kNoExpr;
  strides.assign(loops_.size(), 0);
  for (int axis = 0; axis < std::ssize(loops_); ++axis) {
    const std::vector<int>& loop = loops_[axis];
    if (loop.empty()) continue;
    // The axis takes the stride of its innermost loop variable. Where an outer variable's
    // coefficient differs from what that stride would give, a quotient adds the difference.
    strides[axis] = index.coefficient(loop.back());
    Size period = 1;
    for (std::size_t j = loop.size() - 1; j-- > 0;) {
      const Size& inner = vars_[loop[j + 1]].extent;
      period = period * inner;
      const Size jump = index.coefficient(loop[j]) - index.coefficient(loop[j + 1]) * inner;
      if (jump != 0) add_term(rest, quotient(builder_.coordinate(axis), period), jump);
    }
  }
  for (const auto& [id, coefficient] : index.terms) {
    if (id >= std::ssize(vars_)) add_term(rest, variable(id), coefficient);
  }
  return rest;
}

ExprId IndexEmitter::value(const Affine& index) {
  Shape strides;
  ExprId sum = translate(index, strides);
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    if (strides[axis] != 0) add_term(sum, builder_.coordinate(axis), strides[axis]);
  }
  if (sum == kNoExpr || index.offset != 0) add_term(sum, builder_.size(index.offset), 1);
  indices_.emplace_back(sum, index);
  return sum;
}

ExprId IndexEmitter::load(SymbolicAccess access, const Affine& offset, ExprId predicate) {
  access.offset = offset.offset;
  const ExprId rest = translate(offset, access.strides);
  return indices_.emplace_back(builder_.load(access, rest, predicate), offset).first;
}

ExprId IndexEmitter::load_of_bits(ExprId value) {
  if (builder_[value].form != ir::Form::load) return value;
  Affine offset = std::ranges::find(indices_, value, &std::pair<ExprId, Affine>::first)->second;
  return indices_.emplace_back(builder_.load_of_bits(value), std::move(offset)).first;
}

ExprId IndexEmitter::store(SymbolicAccess access, const Affine& offset, ExprId value) {
  access.offset = offset.offset;
  const ExprId rest = translate(offset, access.strides);
  return indices_.emplace_back(builder_.store(access, rest, value), offset).first;
}

ExprId IndexEmitter::dequantize(int buffer, const Affine& row, const Affine& position,
                                ExprId predicate) {
  const ExprId number = value(row);
  return builder_.dequantize({.buffer = buffer, .strides = Shape(loops_.size(), 0)}, number,
                             value(position), predicate);
}

IndexUsage IndexEmitter::usage(const std::vector<ExprId>& live) const {
  IndexUsage usage;
  bool stores = false;
  for (const auto& [id, index] : indices_) {
    if (!std::ranges::binary_search(live, id)) continue;
    usage.indices.push_back(index);
    if (builder_[id].form == ir::Form::load) usage.loads.push_back(index);
    if (builder_[id].form == ir::Form::store) usage.stores.push_back(index);
    if (!stores && builder_[id].form == ir::Form::store) {
      usage.first_store = index;
      stores = true;
    }
  }
  for (const auto& [id, value] : quotients_) {
    if (std::ranges::binary_search(live, value)) usage.quotients.push_back(space_[id]);
  }
  return usage;
}

}  // namespace andon::codegen
