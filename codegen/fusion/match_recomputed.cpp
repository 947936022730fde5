// A product of small depth is far larger than its operands. If all that is computed from it,
// element by element, ends in further products and in reductions of its rows, it need never be in
// memory. That costs arithmetic, so it is done only where weights of the form exp(score - row's
// value) enter a product: there the matrix grows with the square of a sequence's length.
#include "codegen/fusion/match_recomputed.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "codegen/passes/patterns.hpp"
#include "support/limits.hpp"

namespace andon::codegen {
namespace {

using ir::KeyReduction;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;

/// The search behind one user visits at most this many nodes.
constexpr std::size_t kMaxWeightNodes = 96;
/// Scores whose sides are both at most this many times the depth are small enough to store.
constexpr std::int64_t kStoredSidesPerDepth = 2;

class WeightFinder {
 public:
  WeightFinder(const ir::Graph& graph, const std::vector<bool>& taken)
      : graph_(graph), taken_(taken) {}

  /// The match whose weights are operand `side` of `root`, if one or two products give them.
  std::optional<AttentionMatch> match(NodeId root, std::size_t side, KeyReduction reduction) {
    const Node& node = graph_[root];
    AttentionMatch match{.root = root, .score = node.operands[side], .reduction = reduction};
    match.root_transposed = match.score_transposed = match.v_transposed = side == 1;
    if (reduction == KeyReduction::weighted_sum) {
      match.v = node.operands[1 - side];
      if (!is_small_constant(node.shape[node.rank() - 1 - static_cast<int>(side)])) return {};
    }
    if (!visit(match.score, match.score_transposed) || failed_ || products_.size() > 2) return {};
    if (reduction == KeyReduction::weighted_sum && !has_shifted_exp_) return {};
    const Size depth = depth_of(products_.begin()->first);
    const Shape& shape = graph_[match.score].shape;
    const auto is_short = [&](const Size& size) {
      return size.is_constant() && size.value() <= kStoredSidesPerDepth * depth.value();
    };
    if (!is_small_constant(depth) || depth != depth_of(products_.rbegin()->first) ||
        std::all_of(shape.end() - 2, shape.end(), is_short) ||
        std::any_of(shape.end() - 2, shape.end(), [](const Size& size) { return size == 1; })) {
      return {};
    }
    std::tie(match.product, match.product_transposed) = *products_.begin();
    if (products_.size() == 2) {
      std::tie(match.second_product, match.second_transposed) = *products_.rbegin();
    }
    for (const auto& [id, state] : visited_) {
      if (state.is_score) match.score_nodes.push_back(id);
    }
    match.inner = match.score_nodes;
    return match;
  }

 private:
  struct State {
    bool transposed = false;  ///< Whether its rows are the keys.
    bool is_score = false;    ///< Whether it is computed from a product.
  };

  static bool is_small_constant(const Size& size) {
    return size.is_constant() && size.value() >= 1 && size.value() <= kMaxAttentionDepth;
  }
  Size depth_of(NodeId product) const { return graph_[graph_[product].operands[0]].shape.back(); }

  /// Returns whether `id` is computed, element by element, from a product.
  bool visit(NodeId id, bool transposed) {
    if (const auto known = visited_.find(id); known != visited_.end()) {
      failed_ |= known->second.is_score && known->second.transposed != transposed;
      return known->second.is_score;
    }
    const Node& node = graph_[id];
    failed_ |= visited_.size() == kMaxWeightNodes;
    if (failed_ || taken_[id] || node.rank() < 2 || node.operands.empty()) return false;
    State& state = visited_[id] = {transposed};
    if (node.kind == NodeKind::contract) {
      products_.emplace(id, transposed);
      failed_ |= !is_float(node.dtype) || std::ranges::any_of(node.operands, [&](NodeId x) {
        return is_quantized(graph_, x);
      });
      state.is_score = true;
    } else if (const bool flips = transposes_matrices(graph_, node);
               flips || node.kind == NodeKind::map || reshapes_batch(graph_, node)) {
      for (const NodeId operand : node.operands) {
        state.is_score |= visit(operand, transposed != flips);
      }
    }
    if (state.is_score && is_map(node, ir::ScalarOp::exp)) {
      const Node& shifted = graph_[node.operands[0]];
      has_shifted_exp_ |= is_map(shifted, ir::ScalarOp::sub) &&
                          graph_[shifted.operands[1]].kind == NodeKind::broadcast &&
                          !splat_value(graph_, shifted.operands[1]);
    }
    return state.is_score;
  }

  const ir::Graph& graph_;
  const std::vector<bool>& taken_;
  std::map<NodeId, State> visited_;
  std::map<NodeId, bool> products_;  // With whether each is transposed.
  bool has_shifted_exp_ = false;
  bool failed_ = false;
};

std::vector<AttentionMatch> find_candidates(const ir::Graph& graph, std::vector<bool> taken) {
  std::vector<AttentionMatch> found;
  std::set<NodeId> products;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind != NodeKind::contract || taken[id] || !is_float(graph[id].dtype)) continue;
    for (std::size_t side = 0; side < 2 && !taken[id]; ++side) {
      auto match = WeightFinder(graph, taken).match(id, side, KeyReduction::weighted_sum);
      if (!match) continue;
      products.insert({match->product, match->second_product});
      found.push_back(*std::move(match));
      taken[id] = true;  // Its result is stored, so no later match computes it again.
    }
  }
  for (NodeId id = 0; id < graph.size() && !products.empty(); ++id) {
    const Node& node = graph[id];
    if (node.kind != NodeKind::reduce || taken[id] || !is_float(node.dtype) ||
        node.axes != std::vector{node.rank() - 1}) {
      continue;
    }
    const bool sums = node.reduction == ir::Reduction::sum;
    if (!sums && node.reduction != ir::Reduction::max) continue;
    auto match =
        WeightFinder(graph, taken).match(id, 0, sums ? KeyReduction::sum : KeyReduction::max);
    if (match && products.contains(match->product)) found.push_back(*std::move(match));
  }
  return found;
}

/// Drops each match with a node that something outside all the matches reads. Returns whether
/// there was one, since the others then have more such readers.
bool drop_exposed(const ir::Graph& graph, const std::vector<int>& uses,
                  std::vector<AttentionMatch>& matches) {
  std::set<NodeId> inner;
  std::map<NodeId, int> inside;
  for (const AttentionMatch& match : matches) {
    inner.insert(match.inner.begin(), match.inner.end());
    ++inside[match.score];
  }
  for (const NodeId id : inner) {
    if (graph[id].kind == NodeKind::contract) continue;
    for (const NodeId operand : graph[id].operands) ++inside[operand];
  }
  return std::erase_if(matches, [&](const AttentionMatch& match) {
           return std::ranges::any_of(match.inner,
                                      [&](NodeId id) { return inside[id] != uses[id]; });
         }) > 0;
}

}  // namespace

void match_recomputed_scores(const ir::Graph& graph, const std::vector<int>& uses,
                             AttentionMatches& matches) {
  std::vector<bool> taken(graph.nodes.size());
  for (const AttentionMatch& match : matches.found) {
    for (const NodeId id : match.inner) taken[id] = true;
    taken[match.root] = true;
  }
  std::vector<AttentionMatch> found = find_candidates(graph, std::move(taken));
  while (drop_exposed(graph, uses, found)) {
  }
  for (AttentionMatch& match : found) {
    std::erase_if(matches.refused, [&](const auto& each) { return each.first == match.root; });
    matches.found.push_back(std::move(match));
  }
}

}  // namespace andon::codegen
