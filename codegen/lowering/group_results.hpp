// Emits what a group computes at one point of its domain: its fused nodes, its sinks, and the
// stores of the values that later kernels load.
#pragma once

#include <vector>

#include "codegen/lowering/element_emitter.hpp"

namespace andon::codegen {

/// Whether anything needs a result of the group. Every later group must have been lowered.
bool has_results(const LowerContext& context, const Group& group);

class GroupResults {
 public:
  /// `point` is the kernel's current position in the group's domain.
  GroupResults(LowerContext& context, const Group& group, ElementEmitter& elements,
               IndexEmitter& indices, Index point);

  /// The value of a node at the current position.
  ir::ExprId current_value(ir::NodeId id, IndexMap index_map);
  /// Computes a fused node other than an anchor from its operands, and defines it.
  void emit_fused(ir::NodeId id);
  /// Stores `value` at the current position of a buffer.
  void store(int buffer, ir::ExprId value, IndexMap index_map);
  /// Emits the sinks, and the stores of the values that later kernels load.
  void store_results();
  /// A hook with the stores so far that are made for each element, and the guards that no hook has.
  ir::Hook take_stores();
  /// The stores that are made once for each reduced row.
  const std::vector<ir::ExprId>& row_stores() const { return row_stores_; }
  const std::vector<ir::ExprId>& element_stores() const { return stores_; }

 private:
  /// The index, in a value of this shape and index map, of the element at the current position.
  Index index_in(IndexMap index_map, const Shape& shape);
  void store_at(int buffer, const Index& index, ir::ExprId value, IndexMap index_map);
  void write_in_place(const Sink& sink, ir::ExprId value);

  LowerContext& context_;
  const ir::Graph& graph_;
  const Group& group_;
  ElementEmitter& elements_;
  IndexEmitter& indices_;
  Index point_;
  std::vector<ir::ExprId> stores_;
  std::vector<ir::ExprId> row_stores_;
};

}  // namespace andon::codegen
