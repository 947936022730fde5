// Emits affine indices as instructions. Indices are written over loop variables, and a kernel has
// only coordinates along its axes, each of which may merge several loop variables.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "codegen/lowering/kernel_builder.hpp"
#include "codegen/lowering/loop_nest.hpp"

namespace andon::codegen {

class IndexEmitter {
 public:
  IndexEmitter(KernelBuilder& builder, const LoopVars& vars, Loops loops);

  IndexSpace& space() { return space_; }
  const IndexSpace& space() const { return space_; }
  /// The position along one axis of the group's domain, in terms of its loop variables.
  Affine position(int dim) const;
  /// The extent of each of the kernel's axes.
  Shape extents() const;
  /// A bit mask of the kernel's axes that hold a loop variable with one of these roles.
  std::uint32_t axes_with(std::initializer_list<AxisRole> roles) const;

  /// Emits `index` as a value of type `index`.
  ir::ExprId value(const Affine& index);
  /// Emits a load or a store. The caller sets the buffer and the type of `access`, and these fill
  /// in the rest from `offset`, which is in elements.
  ir::ExprId load(SymbolicAccess access, const Affine& offset, ir::ExprId predicate);
  /// As `KernelBuilder::load_of_bits`. A value that is not a load is given back as it is.
  ir::ExprId load_of_bits(ir::ExprId value);
  ir::ExprId store(SymbolicAccess access, const Affine& offset, ir::ExprId value);
  /// Emits the element of a quantised buffer at `position` in `row`.
  ir::ExprId dequantize(int buffer, const Affine& row, const Affine& position,
                        ir::ExprId predicate);

  /// Collects the indices that the instructions in `live`, a sorted list, compute.
  IndexUsage usage(const std::vector<ir::ExprId>& live) const;

 private:
  /// Splits `index`, without its constant offset, into a stride for each of the kernel's axes and a
  /// remainder that strides can't express. Returns the remainder, or kNoExpr if there is none.
  ir::ExprId translate(const Affine& index, Shape& strides);
  ir::ExprId variable(int id);
  ir::ExprId quotient(ir::ExprId dividend, const Size& divisor);
  void add_term(ir::ExprId& sum, ir::ExprId term, const Size& coefficient);

  KernelBuilder& builder_;
  const LoopVars& vars_;
  Loops loops_;
  IndexSpace space_;
  std::vector<std::pair<ir::ExprId, Affine>> indices_;  // Each emitted index, by its instruction.
  std::map<int, ir::ExprId> quotients_;                 // By variable.
};

}  // namespace andon::codegen
