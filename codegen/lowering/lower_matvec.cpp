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
    std::vector<DotProduct> products;
    elements.recompute(-1, [&](NodeId id, const Index& index, ExprId predicate) {
      return request(products, elements, id, {index.back(), predicate});
    });
    GroupResults results(
        context_, member, elements, indices_,
        indices_.space().reshape({indices_.position(kColumn)}, {columns}, member.domain));
    results.store_results();
    segment.store = results.take_stores();
    for (const DotProduct& product : products) add_product(segment, product);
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

  /// An element of a product, which is wanted where `predicate` holds.
  struct Use {
    Affine column;
    ExprId predicate = ir::kNoExpr;
    bool operator==(const Use&) const = default;
  };
  /// One dot product serves several uses if no two of them are ever wanted at once, as with the
  /// parts of a concat.
  struct DotProduct {
    NodeId node = ir::kNoNode;
    int result = 0;
    std::vector<Use> uses;
  };

  /// The expressions that are not negative wherever `predicate` holds.
  std::vector<Affine> conditions(const ElementEmitter& elements, ExprId predicate) const {
    std::vector<Affine> found;
    for (std::vector<ExprId> pending{predicate}; predicate != ir::kNoExpr && !pending.empty();) {
      const ExprId id = pending.back();
      pending.pop_back();
      if (const Affine* condition = elements.condition(id)) found.push_back(*condition);
      if (builder_.is(id, ir::ScalarOp::logical_and))
        pending.insert(pending.end(), {builder_[id].args[0], builder_[id].args[1]});
    }
    return found;
  }

  bool are_exclusive(const ElementEmitter& elements, const Use& a, const Use& b) const {
    for (const Affine& first : conditions(elements, a.predicate)) {
      for (const Affine& second : conditions(elements, b.predicate)) {
        if (indices_.space().provably_nonnegative(Affine{-1} - first - second)) return true;
      }
    }
    return false;
  }

  /// The element of the product `id` for `use`.
  ExprId request(std::vector<DotProduct>& products, const ElementEmitter& elements, NodeId id,
                 const Use& use) {
    auto found = std::ranges::find_if(products, [&](const DotProduct& known) {
      return known.node == id && std::ranges::count(known.uses, use) > 0;
    });
    if (found == products.end()) {
      found = std::ranges::find_if(products, [&](const DotProduct& known) {
        return known.node == id && std::ranges::all_of(known.uses, [&](const Use& other) {
                 return are_exclusive(elements, use, other);
               });
      });
      if (found == products.end()) found = products.insert(found, {id, next_result_++, {}});
      found->uses.push_back(use);
    }
    return builder_.result(found->result, ir::Type::f32, 1U << kColumn);
  }

  void add_product(ir::MatvecBody::Segment& segment, const DotProduct& product) {
    const ir::Node& node = graph_[product.node];
    Affine column = product.uses.front().column;
    // Where no element is wanted, its column may not exist. The loop over k has no predicate, so it
    // reads the first column there, which stays in the cache.
    if (product.uses.front().predicate != ir::kNoExpr) {
      ExprId safe = builder_.size(0);
      for (const Use& use : product.uses) {
        safe =
            builder_.scalar(ir::ScalarOp::where, use.predicate, indices_.value(use.column), safe);
      }
      column = indices_.space().add(
          {.kind = Variable::Kind::dynamic, .extent = node.shape.back(), .value = safe});
    }
    Index index(graph_[node.operands[1]].shape.size() - 2);
    index.insert(index.end(), {indices_.position(kDepth), column});
    ElementEmitter elements(context_, group_, builder_, indices_);
    const ExprId element = elements.value(node.operands[1], index);
    nodes_.insert(elements.computed().begin(), elements.computed().end());
    segment.products.push_back(
        {product.result, {element, elements.take_guards()}, node.byte_operand});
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
