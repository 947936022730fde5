#include "codegen/planner/coordinates.hpp"

#include <algorithm>

namespace andon::planner {

using ir::ExprId;
using ir::kNoExpr;
using ir::ScalarOp;

Coordinates::Coordinates(KernelBuilder& builder, const Digits& digits, Loops loops)
    : builder_(builder), digits_(digits), loops_(std::move(loops)) {
  for (const Digit& digit : digits) space_.add({.extent = digit.extent});
}

Affine Coordinates::position(int dim) const {
  Affine sum;
  for (int i = 0; i < std::ssize(digits_); ++i) {
    if (digits_[i].dim == dim) sum = sum * digits_[i].extent + Affine{.terms = {{i, 1}}};
  }
  return sum;
}

Shape Coordinates::extents() const {
  Shape extents;
  for (const auto& loop : loops_) {
    Size& extent = extents.emplace_back(1);
    for (const int digit : loop) extent = extent * digits_[digit].extent;
  }
  return extents;
}

std::uint32_t Coordinates::axes_with(std::initializer_list<int> roles) const {
  std::uint32_t axes = 0;
  for (std::size_t axis = 0; axis < loops_.size(); ++axis) {
    for (const int digit : loops_[axis]) {
      if (std::ranges::count(roles, digits_[digit].role) > 0) axes |= 1U << axis;
    }
  }
  return axes;
}

void Coordinates::add_term(ExprId& sum, ExprId term, const Size& coefficient) {
  if (coefficient == -1 && sum != kNoExpr) {
    sum = builder_.scalar(ScalarOp::sub, sum, term);
    return;
  }
  term = builder_.scalar(ScalarOp::mul, term, builder_.size(coefficient));
  sum = sum == kNoExpr ? term : builder_.scalar(ScalarOp::add, sum, term);
}

ExprId Coordinates::quotient(ExprId dividend, const Size& divisor) {
  // The divisor is 0 only for a value with no elements, whose index is computed but never used.
  return builder_.scalar(ScalarOp::quotient, dividend, builder_.size(max(divisor, 1)));
}

ExprId Coordinates::variable(int id) {
  const Variable& known = space_[id];
  if (known.kind == Variable::Kind::dynamic) return known.value;
  if (const auto found = quotients_.find(id); found != quotients_.end()) return found->second;
  return quotients_[id] = quotient(value(known.dividend), known.divisor);
}

ExprId Coordinates::translate(const Affine& index, Shape& strides) {
  ExprId rest = kNoExpr;
  strides.assign(loops_.size(), 0);
  for (int axis = 0; axis < std::ssize(loops_); ++axis) {
    const std::vector<int>& loop = loops_[axis];
    if (loop.empty()) continue;
    // The innermost digit's stride runs on, and each outer one corrects it where it ticks.
    strides[axis] = index.coefficient(loop.back());
    Size period = 1;
    for (std::size_t j = loop.size() - 1; j-- > 0;) {
      const Size& inner = digits_[loop[j + 1]].extent;
      period = period * inner;
      const Size jump = index.coefficient(loop[j]) - index.coefficient(loop[j + 1]) * inner;
      if (jump != 0) add_term(rest, quotient(builder_.coordinate(axis), period), jump);
    }
  }
  for (const auto& [id, coefficient] : index.terms) {
    if (id >= std::ssize(digits_)) add_term(rest, variable(id), coefficient);
  }
  return rest;
}

ExprId Coordinates::value(const Affine& index) {
  Shape strides;
  ExprId sum = translate(index, strides);
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    if (strides[axis] != 0) add_term(sum, builder_.coordinate(axis), strides[axis]);
  }
  if (sum == kNoExpr || index.offset != 0) add_term(sum, builder_.size(index.offset), 1);
  forms_.emplace_back(sum, index);
  return sum;
}

ExprId Coordinates::load(Place place, const Affine& offset, ExprId predicate) {
  place.offset = offset.offset;
  const ExprId rest = translate(offset, place.strides);
  return forms_.emplace_back(builder_.load(place, rest, predicate), offset).first;
}

ExprId Coordinates::store(Place place, const Affine& offset, ExprId value) {
  place.offset = offset.offset;
  const ExprId rest = translate(offset, place.strides);
  return forms_.emplace_back(builder_.store(place, rest, value), offset).first;
}

Usage Coordinates::usage(const std::vector<ExprId>& live) const {
  Usage usage;
  bool stores = false;
  for (const auto& [id, form] : forms_) {
    if (!std::ranges::binary_search(live, id)) continue;
    usage.forms.push_back(form);
    if (!stores && builder_[id].form == ir::Form::store) {
      usage.first_store = form;
      stores = true;
    }
  }
  for (const auto& [id, value] : quotients_) {
    if (std::ranges::binary_search(live, value)) usage.quotients.push_back(space_[id]);
  }
  return usage;
}

}  // namespace andon::planner
