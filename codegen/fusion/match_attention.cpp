#include "codegen/fusion/match_attention.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "codegen/passes/patterns.hpp"
#include "support/limits.hpp"

namespace andon::codegen {
namespace {

using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

constexpr double kMinusInf = -std::numeric_limits<double>::infinity();
/// The search for the first product visits at most this many nodes behind the score.
constexpr std::size_t kMaxScoreNodes = 64;
/// At most this many casts, reshapes or negations in a row are skipped.
constexpr int kMaxSkipped = 16;

bool is_fusable_depth(const Size& depth) {
  return depth.is_constant() && depth.value() <= kMaxAttentionDepth;
}

/// Tries to match attention backwards from one root. Each node that it steps through is added to
/// `inner_`.
class Matcher {
 public:
  Matcher(const ir::Graph& graph, const std::vector<int>& uses) : graph_(graph), uses_(uses) {}

  /// Whether the root is a product whose left operand is a softmax. The division by the sum, and
  /// the zeroing of masked rows, may each come before or after that product.
  bool match_softmax(NodeId root) {
    match_.root = root;
    NodeId at = match_division(match_zeroing(root));
    if (graph_[at].kind != NodeKind::contract) return false;
    second_ = at;
    match_.v = graph_[at].operands[1];
    at = skip_rounding(step(at, 0));
    // Zeroing must come after the division, or it would leave 0 / 0.
    if (sum_ == kNoNode) at = match_division(condition_ == kNoNode ? match_zeroing(at) : at);
    if (sum_ == kNoNode || !is(at, ScalarOp::exp)) return false;
    if (!is_row_reduction(sum_, ir::Reduction::sum) || skip_rounding(step(sum_, 0)) != at) {
      return false;
    }

    const NodeId shifted = skip_rounding(step(at, 0));
    if (!is(shifted, ScalarOp::sub)) return false;
    match_.score = skip_exact(step(shifted, 0));
    max_ = skip_row_broadcast(step(shifted, 1));
    return is_row_reduction(max_, ir::Reduction::max) &&
           skip_exact(step(max_, 0)) == match_.score &&
           (condition_ == kNoNode || match_condition());
  }

  /// Looks for the first product behind the softmax's scores. Returns why the attention can't be
  /// fused, or an empty string if it can.
  std::string_view match_scores(const std::vector<bool>& guarded) {
    std::string_view why = "its scores are not elementwise in a product";
    for (const NodeId product : products()) {
      match_.product = product;
      find_score_nodes();
      std::set<NodeId> inner = inner_;
      inner.insert(match_.score_nodes.begin(), match_.score_nodes.end());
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

  /// Skips the nodes that change no value: reshapes of the batch axes, and casts to f32.
  NodeId skip_exact(NodeId id) {
    return skip(id, [&](NodeId at) {
      return reshapes_batch(at) || (casts_float(at) && graph_[at].dtype == f32);
    });
  }

  /// Also skips casts to narrower floats. The fused kernel leaves those roundings out.
  NodeId skip_rounding(NodeId id) {
    return skip(id, [&](NodeId at) { return reshapes_batch(at) || casts_float(at); });
  }

  /// Skips the reshapes and float casts of a value that has one element for each row.
  NodeId skip_row_views(NodeId id) {
    return skip(id,
                [&](NodeId at) { return graph_[at].kind == NodeKind::reshape || casts_float(at); });
  }

  /// Skips to the per-row value that `id` broadcasts along each row.
  NodeId skip_row_broadcast(NodeId id) {
    id = skip_rounding(id);
    const Node& node = graph_[id];
    if (node.kind == NodeKind::broadcast) {
      const Shape& from = graph_[node.operands[0]].shape;
      if (std::equal(from.begin(), from.end() - 1, node.shape.begin())) id = step(id, 0);
    }
    return skip_row_views(id);
  }

  bool is_row_reduction(NodeId id, ir::Reduction reduction) const {
    const Node& node = graph_[id];
    return node.kind == NodeKind::reduce && node.reduction == reduction && node.axes.size() == 1 &&
           node.axes[0] == node.rank() - 1;
  }

  /// If `id` is where(condition, 0, x) or where(condition, x, 0), records that and returns x.
  /// Otherwise returns `id`.
  NodeId match_zeroing(NodeId id) {
    if (!is(id, ScalarOp::where)) return id;
    zero_when_ = is_splat(graph_, graph_[id].operands[1], 0);
    if (!zero_when_ && !is_splat(graph_, graph_[id].operands[2], 0)) return id;
    condition_ = step(id, 0);
    zeroes_result_ = id == match_.root;
    kept_ = skip_rounding(step(id, zero_when_ ? 2 : 1));
    zeroing_ = id;
    return kept_;
  }

  /// If `id` is x / sum or x * (1 / sum), records the sum and returns x. Otherwise returns `id`.
  NodeId match_division(NodeId id) {
    division_ = id;
    if (is(id, ScalarOp::div)) {
      sum_ = skip_row_broadcast(step(id, 1));
      return skip_rounding(step(id, 0));
    }
    for (std::size_t side = 0; side < 2 && is(id, ScalarOp::mul); ++side) {
      const auto before = inner_;
      const NodeId factor = skip_row_broadcast(step(id, side));
      if (is(factor, ScalarOp::div) && is_splat(graph_, graph_[factor].operands[0], 1)) {
        sum_ = skip_row_views(step(factor, 1));
        return skip_rounding(step(id, 1 - side));
      }
      inner_ = before;
    }
    return id;
  }

  /// The polarity of a condition: it is true exactly where the scores are masked, or exactly where
  /// they are not. 0 stands for neither, and a negation multiplies the polarity by -1.
  static constexpr int kMasked = 1;
  static constexpr int kVisible = -1;

  /// Moves `id` past any negations. Returns -1 if there was an odd number of them, and otherwise 1.
  int skip_negations(NodeId& id, bool of_row) {
    int polarity = 1;
    for (int i = 0; i < kMaxSkipped && is(id, ScalarOp::logical_not); ++i) {
      id = of_row ? skip_row_views(step(id, 0)) : skip_rounding(step(id, 0));
      polarity = -polarity;
    }
    return polarity;
  }

  /// The polarity of `id`, if it compares `subject` (the row's max or the score) with -Inf.
  int polarity_of_comparison(NodeId id, NodeId subject) {
    const bool equal = is(id, ScalarOp::eq);
    if (!equal && !is(id, ScalarOp::ne)) return 0;
    const std::size_t side = is_splat(graph_, graph_[id].operands[0], kMinusInf) ? 1 : 0;
    if (!is_splat(graph_, graph_[id].operands[1 - side], kMinusInf)) return 0;
    const NodeId tested =
        subject == max_ ? skip_row_views(step(id, side)) : skip_exact(step(id, side));
    if (tested != subject) return 0;
    return equal ? kMasked : kVisible;
  }

  /// The polarity of `id`, if it is `any(visible)` or `all(masked)` over a row. In primitives those
  /// are a max or a min of 0s and 1s, compared with 0.
  int polarity_of_reduction(NodeId id) {
    if (!is_splat(graph_, graph_[id].operands[1], 0)) return 0;
    const NodeId reduction = skip_row_views(step(id, 0));
    const bool any = is_row_reduction(reduction, ir::Reduction::max);
    if (!any && !is_row_reduction(reduction, ir::Reduction::min)) return 0;
    const NodeId counted = skip_rounding(step(reduction, 0));
    if (!is(counted, ScalarOp::cast)) return 0;
    NodeId test = skip_rounding(step(counted, 0));
    int polarity = skip_negations(test, false);
    polarity *= polarity_of_comparison(test, match_.score);
    return polarity == (any ? kVisible : kMasked) ? polarity : 0;
  }

  /// Whether the zeroing applies to just the NaN probabilities, or to just the fully masked rows.
  /// The skeleton can do either, and `bad_rows` is set to say which.
  bool match_condition() {
    const int wanted = zero_when_ ? kMasked : kVisible;
    const auto before = inner_;
    NodeId test = skip_rounding(condition_);
    int polarity = skip_negations(test, false);
    const bool tests_nan =
        is(test, ScalarOp::isnan) ||
        (is(test, ScalarOp::ne) && graph_[test].operands[0] == graph_[test].operands[1]);
    if (tests_nan) {
      match_.bad_rows = ir::BadRows::zero;
      return !zeroes_result_ && polarity == wanted && skip_rounding(step(test, 0)) == kept_;
    }
    inner_ = before;
    test = skip_row_broadcast(condition_);
    polarity = skip_negations(test, true);
    polarity *=
        is(test, ScalarOp::gt) ? polarity_of_reduction(test) : polarity_of_comparison(test, max_);
    match_.bad_rows = ir::BadRows::zero_if_masked;
    return polarity == wanted;
  }

  bool is_elementwise(NodeId id) const {
    return graph_[id].kind == NodeKind::map || reshapes_batch(id);
  }

  /// The products from which the score is computed element by element, nearest first.
  std::vector<NodeId> products() {
    reached_ = {match_.score};
    std::vector<NodeId> found;
    for (std::size_t i = 0; i < reached_.size() && reached_.size() < kMaxScoreNodes; ++i) {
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

  void find_score_nodes() {
    auto& score_nodes = match_.score_nodes;
    score_nodes = {match_.product};
    const auto is_scoring = [&](NodeId id) { return std::ranges::binary_search(score_nodes, id); };
    for (const NodeId id : reached_) {
      if (is_elementwise(id) && std::ranges::any_of(graph_[id].operands, is_scoring)) {
        score_nodes.push_back(id);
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

  /// Whether the fused kernel can check a user's guard on `id`. It computes the scores, so it can
  /// check those. It never forms the final probabilities, but a bad one makes its row of the result
  /// bad, so it checks the result in their place.
  bool can_guard(NodeId id) const {
    if (std::ranges::binary_search(match_.score_nodes, id)) return true;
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
  // Roots are tried from the last node to the first, so that the longest match wins: the one that
  // includes any division and zeroing after the second product.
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

}  // namespace andon::codegen
