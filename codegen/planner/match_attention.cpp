#include "codegen/planner/match_attention.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "codegen/planner/passes.hpp"
#include "ir/limits.hpp"

namespace andon::planner {
namespace {

using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

constexpr double kMinusInf = -std::numeric_limits<double>::infinity();
/// How far from the score the product is looked for, and how many casts and reshapes are skipped.
constexpr std::size_t kMaxScoring = 64;
constexpr int kMaxSkipped = 16;

bool is_fusable_depth(const Size& depth) {
  return depth.is_constant() && depth.value() <= ir::kMaxAttentionDepth;
}

/// One attempt, from one root. Every node that it steps through goes into `inner_`.
class Matcher {
 public:
  Matcher(const ir::Graph& graph, const std::vector<int>& uses) : graph_(graph), uses_(uses) {}

  /// Whether the root is the product of softmax weights with anything.
  bool match_softmax(NodeId root) {
    match_.root = root;
    NodeId at = take_division(take_zeroing(root));
    if (graph_[at].kind != NodeKind::contract) return false;
    second_ = at;
    match_.v = graph_[at].operands[1];
    at = through(step(at, 0));
    // Zeroing must come after the division, or it would leave 0 / 0.
    if (sum_ == kNoNode) at = take_division(condition_ == kNoNode ? take_zeroing(at) : at);
    if (sum_ == kNoNode || !is(at, ScalarOp::exp)) return false;
    if (!is_row_reduction(sum_, ir::Reduction::sum) || through(step(sum_, 0)) != at) return false;

    const NodeId shifted = through(step(at, 0));
    if (!is(shifted, ScalarOp::sub)) return false;
    match_.score = exactly(step(shifted, 0));
    max_ = row(step(shifted, 1));
    return is_row_reduction(max_, ir::Reduction::max) && exactly(step(max_, 0)) == match_.score &&
           (condition_ == kNoNode || match_condition());
  }

  /// Why the weights' scores can't be computed tile by tile; empty when they can.
  std::string_view match_scores(const std::vector<bool>& guarded) {
    std::string_view why = "its scores are not elementwise in a product";
    for (const NodeId product : products()) {
      match_.product = product;
      find_scoring();
      std::set<NodeId> inner = inner_;
      inner.insert(match_.scoring.begin(), match_.scoring.end());
      match_.inner.assign(inner.begin(), inner.end());
      std::erase(match_.inner, match_.root);
      if (!is_fusable_depth(graph_[graph_[product].operands[0]].shape.back()) ||
          !is_fusable_depth(graph_[match_.root].shape.back())) {
        why = "attention needs head depths that are constants of at most 256";
      } else if (is_used_outside(inner)) {
        why = "the scores or the weights of this attention are also used elsewhere";
      } else if (!std::ranges::all_of(match_.inner,
                                      [&](NodeId id) { return !guarded[id] || can_guard(id); })) {
        why = "a guard asks for a value that fused attention never forms";
      } else {
        return {};
      }
    }
    return why;
  }

  const AttentionMatch& match() const { return match_; }
  NodeId second_product() const { return second_; }

 private:
  bool is(NodeId id, ScalarOp op) const { return is_map(graph_[id], op); }

  NodeId step(NodeId id, std::size_t operand) {
    inner_.insert(id);
    return graph_[id].operands[operand];
  }

  bool reshapes_batch(NodeId id) const {
    const Node& node = graph_[id];
    if (node.kind != NodeKind::reshape || node.rank() < 2) return false;
    const Shape& from = graph_[node.operands[0]].shape;
    return from.size() >= 2 && std::equal(from.end() - 2, from.end(), node.shape.end() - 2);
  }

  bool casts_float(NodeId id) const {
    return is(id, ScalarOp::cast) && is_float(graph_[id].dtype) &&
           is_float(graph_[graph_[id].operands[0]].dtype);
  }

  template <typename Test>
  NodeId skip(NodeId id, Test test) {
    for (int i = 0; i < kMaxSkipped && test(id); ++i) id = step(id, 0);
    return id;
  }

  /// Past what changes no value.
  NodeId exactly(NodeId id) {
    return skip(id, [&](NodeId at) {
      return reshapes_batch(at) || (casts_float(at) && graph_[at].dtype == f32);
    });
  }

  /// Past roundings too, which the fused kernel leaves out.
  NodeId through(NodeId id) {
    return skip(id, [&](NodeId at) { return reshapes_batch(at) || casts_float(at); });
  }

  /// Past the views of a value that has one element for each row.
  NodeId within_row(NodeId id) {
    return skip(id,
                [&](NodeId at) { return graph_[at].kind == NodeKind::reshape || casts_float(at); });
  }

  /// The same, for one that is repeated along its row.
  NodeId row(NodeId id) {
    id = through(id);
    const Node& node = graph_[id];
    if (node.kind == NodeKind::broadcast) {
      const Shape& from = graph_[node.operands[0]].shape;
      if (std::equal(from.begin(), from.end() - 1, node.shape.begin())) id = step(id, 0);
    }
    return within_row(id);
  }

  bool is_row_reduction(NodeId id, ir::Reduction reduction) const {
    const Node& node = graph_[id];
    return node.kind == NodeKind::reduce && node.reduction == reduction && node.axes.size() == 1 &&
           node.axes[0] == node.rank() - 1;
  }

  /// where(condition, 0, x), or where(condition, x, 0).
  NodeId take_zeroing(NodeId id) {
    if (!is(id, ScalarOp::where)) return id;
    zero_when_ = is_splat(graph_, graph_[id].operands[1], 0);
    if (!zero_when_ && !is_splat(graph_, graph_[id].operands[2], 0)) return id;
    condition_ = step(id, 0);
    zeroes_result_ = id == match_.root;
    kept_ = through(step(id, zero_when_ ? 2 : 1));
    zeroing_ = id;
    return kept_;
  }

  /// x / sum, or x * (1 / sum).
  NodeId take_division(NodeId id) {
    division_ = id;
    if (is(id, ScalarOp::div)) {
      sum_ = row(step(id, 1));
      return through(step(id, 0));
    }
    for (std::size_t side = 0; side < 2 && is(id, ScalarOp::mul); ++side) {
      const auto before = inner_;
      const NodeId factor = row(step(id, side));
      if (is(factor, ScalarOp::div) && is_splat(graph_, graph_[factor].operands[0], 1)) {
        sum_ = within_row(step(factor, 1));
        return through(step(id, 1 - side));
      }
      inner_ = before;
    }
    return id;
  }

  /// What `truth` gives: that the test holds just for what is hidden, just for the rest, or
  /// neither.
  static constexpr int kHidden = 1;
  static constexpr int kVisible = -1;

  /// Steps past negations, and gives what they do to the sense.
  int take_negations(NodeId& id, bool of_row) {
    int sense = 1;
    for (int i = 0; i < kMaxSkipped && is(id, ScalarOp::logical_not); ++i) {
      id = of_row ? within_row(step(id, 0)) : through(step(id, 0));
      sense = -sense;
    }
    return sense;
  }

  /// For a comparison of `subject`, the max or the score, with -Inf.
  int truth(NodeId id, NodeId subject) {
    const bool equal = is(id, ScalarOp::eq);
    if (!equal && !is(id, ScalarOp::ne)) return 0;
    const std::size_t side = is_splat(graph_, graph_[id].operands[0], kMinusInf) ? 1 : 0;
    if (!is_splat(graph_, graph_[id].operands[1 - side], kMinusInf)) return 0;
    const NodeId tested = subject == max_ ? within_row(step(id, side)) : exactly(step(id, side));
    if (tested != subject) return 0;
    return equal ? kHidden : kVisible;
  }

  /// For `any(visible)` and `all(hidden)`, which reduce 0 and 1.
  int truth_of_reduction(NodeId id) {
    if (!is_splat(graph_, graph_[id].operands[1], 0)) return 0;
    const NodeId reduction = within_row(step(id, 0));
    const bool any = is_row_reduction(reduction, ir::Reduction::max);
    if (!any && !is_row_reduction(reduction, ir::Reduction::min)) return 0;
    const NodeId counted = through(step(reduction, 0));
    if (!is(counted, ScalarOp::cast)) return 0;
    NodeId test = through(step(counted, 0));
    int sense = take_negations(test, false);
    sense *= truth(test, match_.score);
    return sense == (any ? kVisible : kHidden) ? sense : 0;
  }

  bool match_condition() {
    const int wanted = zero_when_ ? kHidden : kVisible;
    const auto before = inner_;
    NodeId test = through(condition_);
    int sense = take_negations(test, false);
    const bool tests_nan =
        is(test, ScalarOp::isnan) ||
        (is(test, ScalarOp::ne) && graph_[test].operands[0] == graph_[test].operands[1]);
    if (tests_nan) {
      match_.bad_rows = ir::BadRows::zero;
      return !zeroes_result_ && sense == wanted && through(step(test, 0)) == kept_;
    }
    inner_ = before;
    test = row(condition_);
    sense = take_negations(test, true);
    sense *= is(test, ScalarOp::gt) ? truth_of_reduction(test) : truth(test, max_);
    match_.bad_rows = ir::BadRows::zero_if_masked;
    return sense == wanted;
  }

  bool is_elementwise(NodeId id) const {
    return graph_[id].kind == NodeKind::map || reshapes_batch(id);
  }

  /// The products that the score is elementwise in, nearest first.
  std::vector<NodeId> products() {
    reached_ = {match_.score};
    std::vector<NodeId> found;
    for (std::size_t i = 0; i < reached_.size() && reached_.size() < kMaxScoring; ++i) {
      const NodeId id = reached_[i];
      if (graph_[id].kind == NodeKind::contract) found.push_back(id);
      if (!is_elementwise(id)) continue;
      for (const NodeId operand : graph_[id].operands) {
        if (std::ranges::count(reached_, operand) == 0) reached_.push_back(operand);
      }
    }
    std::ranges::sort(reached_);
    return found;
  }

  void find_scoring() {
    auto& scoring = match_.scoring;
    scoring = {match_.product};
    const auto is_scoring = [&](NodeId id) { return std::ranges::binary_search(scoring, id); };
    for (const NodeId id : reached_) {
      if (is_elementwise(id) && std::ranges::any_of(graph_[id].operands, is_scoring)) {
        scoring.push_back(id);
      }
    }
  }

  bool is_used_outside(const std::set<NodeId>& inner) const {
    std::map<NodeId, int> inside;
    for (const NodeId id : inner) {
      for (const NodeId operand : graph_[id].operands) ++inside[operand];
    }
    return inner.contains(match_.v) ||
           std::ranges::any_of(match_.inner, [&](NodeId id) { return inside[id] != uses_[id]; });
  }

  /// A score is at hand in the kernel. The final weights are not, but a bad one spoils the result.
  bool can_guard(NodeId id) const {
    if (std::ranges::binary_search(match_.scoring, id)) return true;
    while (reshapes_batch(id) || casts_float(id)) id = graph_[id].operands[0];
    return id == (condition_ != kNoNode ? zeroing_ : division_);
  }

  const ir::Graph& graph_;
  const std::vector<int>& uses_;
  AttentionMatch match_;
  std::set<NodeId> inner_;
  std::vector<NodeId> reached_;
  NodeId second_ = kNoNode;
  NodeId division_ = kNoNode;
  NodeId sum_ = kNoNode;
  NodeId max_ = kNoNode;
  NodeId zeroing_ = kNoNode;
  NodeId condition_ = kNoNode;
  NodeId kept_ = kNoNode;
  bool zero_when_ = true;
  bool zeroes_result_ = false;
};

}  // namespace

AttentionMatches match_attention(const ir::Graph& graph, const std::vector<int>& uses) {
  std::vector<bool> guarded(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::guard && node.guard.reason == ir::GuardReason::user) {
      guarded[node.operands[0]] = true;
    }
  }
  AttentionMatches matches;
  std::vector<bool> taken(graph.nodes.size());
  // From the end, so that a root takes in the division and the zeroing that follow its product.
  for (NodeId root = graph.size(); root-- > 0;) {
    if (taken[root] || !is_float(graph[root].dtype)) continue;
    Matcher matcher(graph, uses);
    if (!matcher.match_softmax(root)) continue;
    if (const auto why = matcher.match_scores(guarded); !why.empty()) {
      matches.refused.emplace_back(matcher.second_product(), why);
      continue;
    }
    for (const NodeId id : matcher.match().inner) taken[id] = true;
    matches.found.push_back(matcher.match());
  }
  return matches;
}

}  // namespace andon::planner
