// Lowers the members of a matvec group to the segments of one kernel. A segment computes its values
// as a map would, and each element of a product that it meets becomes one dot product.
#include <algorithm>
#include <map>

#include "codegen/lowering/group_results.hpp"
#include "codegen/lowering/lower_group.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::codegen {
namespace {

using ir::ExprId;
using ir::NodeId;

class MatvecLowering {
 public:
  MatvecLowering(LowerContext& context, int group, std::int64_t columns)
      : context_(context),
        graph_(context.graph),
        group_(group),
        row_(graph_[context.fusion.groups[group].anchor()].operands[0]),
        depth_(graph_[row_].shape.back()),
        vars_{{columns, kColumn, AxisRole::n}, {depth_, kDepth, AxisRole::k}},
        indices_(builder_, vars_, {{kColumn}, {kDepth}}),
        body_{.operand = graph_[row_].dtype} {}

  /// Emits the row, with a stage for each reduction of its norm.
  void emit_row() {
    ElementEmitter elements(context_, group_, builder_, indices_);
    const auto along_k = [&](NodeId id) {
      return elements.value(
          id, indices_.space().reshape({indices_.position(kDepth)}, {depth_}, graph_[id].shape));
    };
    std::map<NodeId, ExprId> results;
    elements.recompute(context_.fusion.groups[group_].norm, [&](NodeId id, const Index&, ExprId) {
      if (!results.contains(id)) {
        const ExprId term = along_k(graph_[id].operands[0]);
        const auto stage = static_cast<int>(body_.stages.size());
        body_.stages.push_back({graph_[id].reduction, {term}, stage});
        results[id] = builder_.result(stage, ir::compute_type(graph_[id].dtype), 0);
      }
      return results[id];
    });
    body_.a.value = along_k(row_);
    body_.a.effects = elements.take_guards();
    next_result_ = static_cast<int>(body_.stages.size());
    nodes_ = elements.computed();
  }

  void emit_segment(const Group& member) {
    const Size columns = ir::product(member.domain);
    ir::MatvecBody::Segment segment{.columns = columns.value()};
    ElementEmitter elements(context_, group_, builder_, indices_);
    elements.recompute(-1, [&](NodeId id, const Index& index, ExprId predicate) {
      return add_product(segment, id, index.back(), predicate);
    });
    GroupResults results(
        context_, member, elements, indices_,
        indices_.space().reshape({indices_.position(kColumn)}, {columns}, member.domain));
    results.store_results();
    segment.store = results.take_stores();
    body_.segments.push_back(std::move(segment));
    nodes_.insert(elements.computed().begin(), elements.computed().end());
  }

  LoweredGroup finish() {
    ir::Kernel kernel;
    kernel.body = std::move(body_);
    return {builder_.finish(std::move(kernel), indices_.extents(), nullptr),
            {nodes_.begin(), nodes_.end()}};
  }

 private:
  static constexpr int kColumn = 0;
  static constexpr int kDepth = 1;

  /// The element of the product `id` in `column`.
  ExprId add_product(ir::MatvecBody::Segment& segment, NodeId id, Affine column, ExprId predicate) {
    const NodeId matrix = graph_[id].operands[1];
    // Where the element is not wanted, its column may not exist. The loop over k has no predicate,
    // so it reads the first column there, which stays in the cache.
    if (predicate != ir::kNoExpr) {
      const ExprId safe =
          builder_.scalar(ir::ScalarOp::where, predicate, indices_.value(column), builder_.size(0));
      column = indices_.space().add(
          {.kind = Variable::Kind::dynamic, .extent = graph_[id].shape.back(), .value = safe});
    }
    Index index(graph_[matrix].shape.size() - 2);
    index.insert(index.end(), {indices_.position(kDepth), column});
    ElementEmitter elements(context_, group_, builder_, indices_);
    const ExprId element = elements.value(matrix, index);
    nodes_.insert(elements.computed().begin(), elements.computed().end());
    auto found =
        std::ranges::find(segment.products, element, [](const auto& each) { return each.b.value; });
    if (found == segment.products.end()) {
      found = segment.products.insert(
          found, {next_result_++, {element, elements.take_guards()}, graph_[id].byte_operand});
    }
    return builder_.result(found->result, ir::Type::f32, 1U << kColumn);
  }

  LowerContext& context_;
  const ir::Graph& graph_;
  int group_;
  NodeId row_;
  Size depth_;
  LoopVars vars_;
  KernelBuilder builder_;
  IndexEmitter indices_;
  ir::MatvecBody body_;
  int next_result_ = 0;
  std::set<NodeId> nodes_;
};

}  // namespace

LoweredGroup lower_matvec(LowerContext& context, int group) {
  std::vector<const Group*> wanted;
  std::int64_t columns = 0;
  for (const int number : context.fusion.groups[group].members) {
    const Group& member = context.fusion.groups[number];
    if (!has_results(context, member)) continue;
    wanted.push_back(&member);
    columns = std::max(columns, ir::product(member.domain).value());
  }
  MatvecLowering lowering(context, group, columns);
  lowering.emit_row();
  for (const Group* member : wanted) lowering.emit_segment(*member);
  return lowering.finish();
}

}  // namespace andon::codegen
