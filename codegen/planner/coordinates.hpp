// Writes affine indices over digits as instructions over a kernel's axes.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "codegen/planner/domain.hpp"
#include "codegen/planner/kernel_builder.hpp"

namespace andon::planner {

class Coordinates {
 public:
  Coordinates(KernelBuilder& builder, const Digits& digits, Loops loops);

  IndexSpace& space() { return space_; }
  const IndexSpace& space() const { return space_; }
  /// The position along one axis of the domain.
  Affine position(int dim) const;
  Shape extents() const;
  /// The kernel's axes that hold a digit with one of these roles, as bits.
  std::uint32_t axes_with(std::initializer_list<int> roles) const;

  /// As a value of type `index`.
  ir::ExprId value(const Affine& index);
  /// `place` has its buffer and type; `offset` is in elements.
  ir::ExprId load(Place place, const Affine& offset, ir::ExprId predicate);
  ir::ExprId store(Place place, const Affine& offset, ir::ExprId value);

  /// The indices that the instructions in `live` compute.
  Usage usage(const std::vector<ir::ExprId>& live) const;

 private:
  /// Fills `strides`, and gives the rest of the terms, if there are any, as a value.
  ir::ExprId translate(const Affine& index, Shape& strides);
  ir::ExprId variable(int id);
  ir::ExprId quotient(ir::ExprId dividend, const Size& divisor);
  void add_term(ir::ExprId& sum, ir::ExprId term, const Size& coefficient);

  KernelBuilder& builder_;
  const Digits& digits_;
  Loops loops_;
  IndexSpace space_;
  std::vector<std::pair<ir::ExprId, Affine>> forms_;
  std::map<int, ir::ExprId> quotients_;
};

}  // namespace andon::planner
