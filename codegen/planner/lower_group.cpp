#include "codegen/planner/lower_group.hpp"

#include <algorithm>

#include "codegen/planner/causal.hpp"

namespace andon::planner {
namespace {

using ir::ExprId;
using ir::Form;
using ir::Hook;
using ir::kNoExpr;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

void append(std::vector<ExprId>& list, const std::vector<ExprId>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

/// The domain's axes, then those that a product sums over.
Digits whole_digits(const LowerContext& context, const Group& group) {
  const ir::Graph& graph = context.graph;
  Shape extents = group.domain;
  std::vector<int> roles(extents.size());
  for (const int axis : group.axes) roles[axis] = 1;
  if (group.skeleton == Skeleton::matmul) {
    roles.resize(roles.size() - 2);
    roles.insert(roles.end(), {1, 2, 3});
    extents.push_back(graph[graph[group.tied[0]].operands[0]].shape.back());
  } else if (group.skeleton == Skeleton::attention) {
    roles.resize(roles.size() - 2);
    roles.insert(roles.end(), {1, 4, 2, 3});
    const Node& product = graph[context.fusion.matches.found[group.match].product];
    extents.insert(extents.end(), {product.shape.back(), graph[product.operands[0]].shape.back()});
  }
  Digits digits;
  for (int dim = 0; dim < std::ssize(extents); ++dim) {
    if (extents[dim] != 1) digits.push_back({extents[dim], dim, roles[dim]});
  }
  return digits;
}

/// One lowering of a group, under one arrangement of its digits.
class GroupLowering {
 public:
  GroupLowering(LowerContext& context, int group, const Digits& digits,
                const Arrangement& arrangement)
      : context_(context),
        graph_(context.graph),
        group_(context.fusion.groups[group]),
        coordinates_(builder_, digits, arrangement.loops),
        evaluator_(context, group, builder_, coordinates_),
        rank_(static_cast<int>(group_.domain.size())) {
    switch (group_.skeleton) {
      case Skeleton::map: kernel_.body = ir::MapBody{store_hook()}; break;
      case Skeleton::reduce: lower_rows(); break;
      case Skeleton::scan: lower_scan(); break;
      case Skeleton::matmul: lower_matmul(arrangement.transposed); break;
      case Skeleton::attention: lower_attention(); break;
    }
  }

  Usage usage() const {
    Usage usage = coordinates_.usage(ir::needed(builder_.expr(), ir::roots(kernel_)));
    usage.causal = causal_offset_.has_value();
    usage.right_is_constant = true;
    for (const ExprId id : ir::needed(builder_.expr(), right_)) {
      usage.right_digits |= builder_[id].axes;
      if (builder_[id].form == Form::load) {
        const ir::BufferKind kind = context_.buffers[builder_.place(id).buffer].kind;
        usage.right_is_constant &=
            kind == ir::BufferKind::weight || kind == ir::BufferKind::constant;
      }
    }
    return usage;
  }

  LoweredGroup finish() {
    std::set<NodeId> nodes = evaluator_.computed();
    if (group_.match >= 0) {
      for (const NodeId id : context_.fusion.matches.found[group_.match].inner) {
        if (!ir::is_view(graph_[id].kind)) nodes.insert(id);
      }
    }
    return {builder_.finish(std::move(kernel_), coordinates_.extents(),
                            causal_offset_ ? &*causal_offset_ : nullptr),
            {nodes.begin(), nodes.end()}};
  }

 private:
  Affine at(int dim) const { return coordinates_.position(dim); }

  /// Where the kernel's current element lies in a value of this frame and shape.
  Index index_in(Frame frame, const Shape& shape) {
    Index index;
    Shape from = group_.domain;
    if (frame.order == 0) {
      for (int dim = 0; dim < rank_; ++dim) {
        if (frame.per_row && std::ranges::count(group_.axes, dim) > 0) from[dim] = 1;
        index.push_back(from[dim] == 1 ? Affine{} : at(dim));
      }
    } else {
      const Reorder& reorder = group_.reorders[frame.order - 1];
      const Index before = index_in({reorder.parent, frame.per_row}, reorder.shape);
      from.clear();
      for (const int axis : reorder.axes) {
        index.push_back(before[axis]);
        from.push_back(reorder.shape[axis]);
      }
    }
    return coordinates_.space().reshape(index, from, shape);
  }

  /// A position in a matrix of the current batch.
  ExprId matrix_element(NodeId id, int row_dim, int column_dim) {
    const Shape& shape = graph_[id].shape;
    Index batch;
    for (int dim = 0; dim < rank_ - 2; ++dim) batch.push_back(at(dim));
    Index index =
        coordinates_.space().reshape(batch, Shape(group_.domain.begin(), group_.domain.end() - 2),
                                     Shape(shape.begin(), shape.end() - 2));
    index.insert(index.end(), {at(row_dim), at(column_dim)});
    return evaluator_.value(id, index);
  }

  Hook hook(ExprId value) { return {value, evaluator_.take_guards()}; }

  ExprId member(NodeId id, Frame frame) {
    const auto tied = evaluator_.defined(id);
    return tied ? *tied : evaluator_.value(id, index_in(frame, graph_[id].shape));
  }

  void evaluate_tied(NodeId id) {
    const Node& node = graph_[id];
    const Frame frame = context_.fusion.homes[id].frame;
    if (ir::is_view(node.kind)) {
      evaluator_.define(id,
                        member(node.operands[0], context_.fusion.homes[node.operands[0]].frame));
      return;
    }
    std::vector<ExprId> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(member(operand, frame));
    evaluator_.define(id, evaluator_.apply(id, operands));
  }

  void store(int buffer, ExprId value, Frame frame) {
    const Node& node = graph_[context_.buffers[buffer].node];
    const Affine offset = linear(index_in(frame, node.shape), context_.buffers[buffer].strides);
    (frame.per_row ? row_stores_ : stores_)
        .push_back(coordinates_.store({buffer, node.dtype}, offset, value));
  }

  void store_results() {
    for (const Sink& sink : group_.sinks) {
      const ExprId value = member(sink.value, sink.value_frame);
      NodeId guard = sink.guard;
      if (sink.output >= 0) {
        store(context_.buffers.of_output(sink.output), value, sink.frame);
        guard = context_.output_guards[sink.output];
      }
      if (guard != ir::kNoNode) evaluator_.check(guard, value);
    }
    for (const auto* members : {&group_.tied, &group_.adopted}) {
      for (const NodeId id : *members) {
        const int buffer = context_.buffers.wanted_scratch(id);
        const Frame frame = context_.fusion.homes[id].frame;
        if (buffer >= 0) store(buffer, member(id, frame), frame);
      }
    }
  }

  /// All that follows the skeleton's one result, if it has one.
  Hook store_hook(ExprId result = kNoExpr) {
    for (const NodeId id : group_.tied) {
      if (id == group_.tied.front()) {
        evaluator_.define(id, result);
      } else {
        evaluate_tied(id);
      }
    }
    store_results();
    append(stores_, evaluator_.take_guards());
    return {.effects = stores_};
  }

  /// The first pass that has every stage result that `id` needs.
  int first_pass(const ir::ReduceBody& body, ExprId id) const {
    int pass = 0;
    for (const ExprId used : ir::needed(builder_.expr(), std::span(&id, 1))) {
      const ir::Instr& instr = builder_[used];
      if (instr.form == Form::result) pass = std::max(pass, body.stages[instr.slot].pass + 1);
    }
    return pass;
  }

  int max_stage(const ir::ReduceBody& body, ExprId term) const {
    if (!builder_.is(term, ScalarOp::exp)) return -1;
    const ExprId shifted = builder_[term].args[0];
    if (!builder_.is(shifted, ScalarOp::sub)) return -1;
    const ir::Instr& top = builder_[builder_[shifted].args[1]];
    if (top.form != Form::result) return -1;
    const ir::Stage& stage = body.stages[top.slot];
    const bool is_max =
        stage.reduction == ir::Reduction::max && stage.hook.value == builder_[shifted].args[0];
    return is_max ? top.slot : -1;
  }

  void add_stage(ir::ReduceBody& body, NodeId id) {
    const Node& node = graph_[id];
    const ExprId term = member(node.operands[0], {});
    ir::Stage stage{node.reduction, {term}, first_pass(body, term)};
    if (!body.stages.empty()) stage.pass = std::max(stage.pass, body.stages.back().pass);
    if (node.reduction == ir::Reduction::sum) stage.max_stage = max_stage(body, term);
    const ExprId result =
        builder_.result(static_cast<int>(body.stages.size()), ir::compute_type(node.dtype),
                        coordinates_.axes_with({0}));
    if (stage.max_stage >= 0) evaluator_.note_softmax_sum(result, term);
    body.stages.push_back(stage);
    evaluator_.define(id, result);
  }

  /// A guard goes where its value is at hand anyway, so that it adds no pass over the row.
  Hook& hook_for(ir::ReduceBody& body, ExprId guard) const {
    if ((builder_[guard].axes & coordinates_.axes_with({1})) == 0) return body.per_row;
    const auto holds = [&](const Hook& hook) {
      return std::ranges::binary_search(ir::needed(builder_.expr(), hook), builder_[guard].value());
    };
    if (holds(body.per_element)) return body.per_element;
    const int earliest = first_pass(body, guard);
    Hook* fallback = &body.per_element;
    for (ir::Stage& stage : body.stages) {
      if (stage.pass < earliest) continue;
      if (holds(stage.hook)) return stage.hook;
      if (fallback->effects.empty()) fallback = &stage.hook;
    }
    return *fallback;
  }

  void lower_rows() {
    ir::ReduceBody body;
    for (const NodeId id : group_.tied) {
      if (graph_[id].kind == NodeKind::reduce) {
        add_stage(body, id);
      } else {
        evaluate_tied(id);
      }
    }
    store_results();
    body.per_row.effects = row_stores_;
    body.per_element.effects = stores_;
    for (const ExprId guard : evaluator_.take_guards()) {
      hook_for(body, guard).effects.push_back(guard);
    }
    kernel_.body = std::move(body);
  }

  void lower_scan() {
    const Node& node = graph_[group_.tied[0]];
    ir::ScanBody body{hook(member(node.operands[0], {}))};
    body.store = store_hook(builder_.result(ir::ScanBody::kResult, ir::compute_type(node.dtype),
                                            coordinates_.axes_with({0, 1})));
    kernel_.body = std::move(body);
  }

  Hook right_hook(ExprId value) {
    Hook result = hook(value);
    right_.push_back(value);
    append(right_, result.effects);
    return result;
  }

  void lower_matmul(bool transposed) {
    const Node& node = graph_[group_.tied[0]];
    const int m = rank_ - 2;
    const int n = rank_ - 1;
    const int k = rank_;
    ir::MatmulBody body{.operand = graph_[node.operands[0]].dtype};
    body.a = hook(matrix_element(node.operands[0], m, k));
    body.b = right_hook(matrix_element(node.operands[1], k, n));
    if (transposed) std::swap(body.a, body.b);
    body.store = store_hook(
        builder_.result(ir::MatmulBody::kResult, ir::Type::f32, coordinates_.axes_with({0, 1, 2})));
    kernel_.body = std::move(body);
  }

  void lower_attention() {
    const AttentionMatch& match = context_.fusion.matches.found[group_.match];
    const Node& product = graph_[match.product];
    const int query = rank_ - 2;
    const int value_depth = rank_ - 1;
    const int key = rank_;
    const int depth = rank_ + 1;
    const DType operand = graph_[match.v].dtype;
    ir::AttentionBody body{.operand = graph_[product.operands[0]].dtype == operand ? operand : f32,
                           .bad_rows = match.bad_rows};
    body.q = hook(matrix_element(product.operands[0], query, depth));
    body.k = right_hook(matrix_element(product.operands[1], depth, key));
    body.v = right_hook(matrix_element(match.v, key, value_depth));

    evaluator_.set_scoring(true);
    evaluator_.define(match.product, builder_.result(ir::AttentionBody::kProduct, ir::Type::f32,
                                                     coordinates_.axes_with({0, 1, 2})));
    body.score = hook(matrix_element(match.score, query, key));
    evaluator_.set_scoring(false);
    // A guard must see the hidden scores too.
    if (body.score.effects.empty()) {
      if (auto causal = split_causal(body.score.value, at(query), at(key), evaluator_, builder_)) {
        body.score.value = causal->score;
        causal_offset_ = causal->offset;
      }
    }

    const ExprId result = builder_.result(ir::AttentionBody::kResult, ir::Type::f32,
                                          coordinates_.axes_with({0, 1, 4}));
    // The weights are never formed, but a bad one spoils its row of the result.
    for (const NodeId id : match.inner) {
      if (std::ranges::binary_search(match.scoring, id)) continue;
      for (const NodeId guard : context_.guards_at[id]) {
        if (graph_[guard].guard.reason == ir::GuardReason::user) evaluator_.check(guard, result);
      }
    }
    body.store = store_hook(result);
    kernel_.body = std::move(body);
  }

  LowerContext& context_;
  const ir::Graph& graph_;
  const Group& group_;
  KernelBuilder builder_;
  Coordinates coordinates_;
  Evaluator evaluator_;
  int rank_;
  ir::Kernel kernel_;
  std::optional<Size> causal_offset_;
  std::vector<ExprId> stores_;
  std::vector<ExprId> row_stores_;
  std::vector<ExprId> right_;  // What a product's right operands are made of.
};

}  // namespace

LoweredGroup lower_group(LowerContext& context, int group) {
  const Group& members = context.fusion.groups[group];
  Digits digits = whole_digits(context, members);
  Usage usage;
  for (bool splitting = true; splitting; splitting = split_a_digit(digits, usage)) {
    Arrangement trial;
    for (int digit = 0; digit < std::ssize(digits); ++digit) trial.loops.push_back({digit});
    usage = GroupLowering(context, group, digits, trial).usage();
  }
  return GroupLowering(context, group, digits, arrange(members.skeleton, digits, usage)).finish();
}

}  // namespace andon::planner
