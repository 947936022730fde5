#include "codegen/lowering/group_results.hpp"

#include <algorithm>

namespace andon::codegen {

using ir::ExprId;
using ir::NodeId;

bool has_results(const LowerContext& context, const Group& group) {
  const auto is_wanted = [&](NodeId id) { return context.buffers.loaded_scratch(id) >= 0; };
  return !group.sinks.empty() || std::ranges::any_of(group.fused, is_wanted) ||
         std::ranges::any_of(group.producers, is_wanted);
}

GroupResults::GroupResults(LowerContext& context, const Group& group, ElementEmitter& elements,
                           IndexEmitter& indices, Index point)
    : context_(context),
      graph_(context.graph),
      group_(group),
      elements_(elements),
      indices_(indices),
      point_(std::move(point)) {}

Index GroupResults::index_in(IndexMap index_map, const Shape& shape) {
  Index index;
  Shape from = group_.domain;
  if (index_map.permutation == 0) {
    for (int dim = 0; dim < std::ssize(from); ++dim) {
      if (index_map.per_row && std::ranges::count(group_.axes, dim) > 0) from[dim] = 1;
      index.push_back(from[dim] == 1 ? Affine{} : point_[dim]);
    }
  } else {
    const Permutation& permutation = group_.permutations[index_map.permutation - 1];
    const Index before = index_in({permutation.parent, index_map.per_row}, permutation.shape);
    from.clear();
    for (const int axis : permutation.axes) {
      index.push_back(before[axis]);
      from.push_back(permutation.shape[axis]);
    }
  }
  return indices_.space().reshape(index, from, shape);
}

ExprId GroupResults::current_value(NodeId id, IndexMap index_map) {
  const auto defined = elements_.defined(id);
  return defined ? *defined : elements_.value(id, index_in(index_map, graph_[id].shape));
}

void GroupResults::emit_fused(NodeId id) {
  const ir::Node& node = graph_[id];
  const IndexMap index_map = context_.fusion.assignments[id].index_map;
  if (ir::is_view(node.kind)) {
    const NodeId operand = node.operands[0];
    elements_.define(id, current_value(operand, context_.fusion.assignments[operand].index_map));
  } else if (node.kind == ir::NodeKind::gather) {
    const ExprId given = current_value(node.operands[1], index_map);
    elements_.define(id, elements_.gather(id, index_in(index_map, node.shape), given));
  } else {
    std::vector<ExprId> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands)
      operands.push_back(current_value(operand, index_map));
    elements_.define(id, elements_.apply(id, operands));
  }
}

void GroupResults::store_at(int buffer, const Index& index, ExprId value, IndexMap index_map) {
  const ir::Buffer& target = context_.buffers[buffer];
  (index_map.per_row ? row_stores_ : stores_)
      .push_back(indices_.store({buffer, graph_[target.node].dtype}, linear(index, target.strides),
                                value));
}

void GroupResults::store(int buffer, ExprId value, IndexMap index_map) {
  store_at(buffer, index_in(index_map, graph_[context_.buffers[buffer].node].shape), value,
           index_map);
}

void GroupResults::write_in_place(const Sink& sink, ExprId value) {
  const ir::Write& write = graph_.writes[sink.write];
  const NodeId values = write.is_whole() ? write.in_place : graph_[write.in_place].operands[1];
  Index index = index_in(sink.output_map, graph_[values].shape);
  if (!write.is_whole()) index[write.axis] = index[write.axis] + Affine{write.start};
  store_at(BufferTable::of_input(write.input), index, value, sink.output_map);
}

void GroupResults::store_results() {
  for (const Sink& sink : group_.sinks) {
    const ExprId value = current_value(sink.value, sink.value_map);
    NodeId guard = sink.guard;
    if (sink.write >= 0) write_in_place(sink, value);
    if (sink.output >= 0) {
      // The elements that a write replaces may be anything, and must come back to the bit.
      const int write = graph_.outputs[sink.output].write;
      const bool saves = write >= 0 && graph_.writes[write].saved == sink.output;
      store(context_.buffers.of_output(sink.output), saves ? indices_.load_of_bits(value) : value,
            sink.output_map);
      guard = context_.output_guards[sink.output];
    }
    if (guard != ir::kNoNode) elements_.check(guard, value);
  }
  for (const auto* members : {&group_.fused, &group_.producers}) {
    for (const NodeId id : *members) {
      const int buffer = context_.buffers.loaded_scratch(id);
      const IndexMap index_map = context_.fusion.assignments[id].index_map;
      if (buffer >= 0) store(buffer, current_value(id, index_map), index_map);
    }
  }
}

ir::Hook GroupResults::take_stores() {
  ir::Hook hook{.effects = std::exchange(stores_, {})};
  const std::vector<ExprId> guards = elements_.take_guards();
  hook.effects.insert(hook.effects.end(), guards.begin(), guards.end());
  return hook;
}

}  // namespace andon::codegen
