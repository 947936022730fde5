#include "codegen/fusion/gathers.hpp"

#include "codegen/fusion/inline_cost.hpp"
#include "codegen/passes/patterns.hpp"

namespace andon::codegen {
namespace {

/// Up to this reuse a product takes as long as reading its operand, so a copy would treble its
/// time. Beyond it, the copy is a small part of the work, and gives the tiles evenly spaced rows.
constexpr std::int64_t kMostReuseOfGatheredRows = 8;

/// Whether each matrix of the view is one of its operand's, as it is or transposed.
bool keeps_whole_matrices(const ir::Graph& graph, const ir::Node& view) {
  if (view.kind != ir::NodeKind::broadcast) {
    return reshapes_batch(graph, view) || transposes_matrices(graph, view);
  }
  const Shape& from = graph[view.operands[0]].shape;
  return view.rank() >= 2 && std::equal(from.end() - 2, from.end(), view.shape.end() - 2);
}

}  // namespace

ir::NodeId gather_read_in_place(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                                ir::NodeId operand, const Size& reuse) {
  bool whole_matrices = true;
  ir::NodeId id = operand;
  for (; assignments[id].group < 0; id = graph[id].operands[0]) {
    if (casts_float(graph, graph[id])) continue;
    if (!ir::is_view(graph[id].kind)) break;
    whole_matrices &= keeps_whole_matrices(graph, graph[id]);
  }
  const ir::Node& node = graph[id];
  if (assignments[id].group >= 0 || node.kind != ir::NodeKind::gather) return ir::kNoNode;
  const int axes = axes_gathered_whole(graph, node);
  // To pick a whole matrix is only to add to its address, however often it is read.
  if (whole_matrices && axes >= 2) return id;
  const bool is_read_once = reuse.is_constant() && reuse.value() <= kMostReuseOfGatheredRows;
  return axes >= 1 && is_read_once &&
                 inline_cost(graph, assignments, node.operands[0]).is_cheap_in_product()
             ? id
             : ir::kNoNode;
}

}  // namespace andon::codegen
