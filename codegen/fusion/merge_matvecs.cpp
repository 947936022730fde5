// A matvec kernel computes each value of its members where it is needed, down to a dot product with
// one column of a matrix. So a member may read another at any position, at the price of reading
// that column again. The kernel takes the place of its first member, and a later group can join
// only if all else that it reads is ready by then.
#include "codegen/fusion/merge_matvecs.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "codegen/passes/one_row.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::codegen {
namespace {

using ir::NodeId;

/// Each thread of a matvec holds this many sums for each of its columns, at most.
constexpr int kMostProductsInSegment = 4;
constexpr std::size_t kMostSegments = 8;
/// Reading this many elements again, mostly from a cache, takes about as long as a launch.
constexpr std::int64_t kMostElementsReadAgain = 4 << 20;
/// Every thread group computes the row for itself, so a norm must be small beside the products.
constexpr int kMostRowNodes = 64;
constexpr std::int64_t kFewestColumnsForNorm = 64;

class MatvecMerger {
 public:
  MatvecMerger(const ir::Graph& graph, Fusion& fusion)
      : graph_(graph), fusion_(fusion), reads_(fusion.groups.size()), readers_(reads_.size()) {
    for (int group = 0; group < std::ssize(reads_); ++group) {
      position_.push_back(group);
      for (const NodeId id : inputs_of(group)) {
        visit_loads(id, group, [&](int owner) { reads_[group].insert(owner); });
      }
      for (const int owner : reads_[group]) readers_[owner].insert(group);
      if (is_product(group)) products_of_[row_of(group)].push_back(group);
    }
  }

  void run() {
    for (int group = 0; group < std::ssize(reads_); ++group) {
      if (position_[group] == group && is_product(group)) merge_into(group);
    }
    for (Assignment& assignment : fusion_.assignments) {
      if (assignment.group >= 0) assignment.group = position_[assignment.group];
    }
  }

 private:
  bool is_product(int group) const {
    const Group& own = fusion_.groups[group];
    return own.skeleton == Skeleton::matmul && is_matvec(graph_, own.anchor());
  }
  NodeId row_of(int group) const { return graph_[fusion_.groups[group].anchor()].operands[0]; }
  int owner(NodeId id) const { return fusion_.assignments[id].group; }

  /// The nodes that a group's kernel uses and that are not fused into it.
  std::set<NodeId> inputs_of(int group) const {
    const Group& own = fusion_.groups[group];
    std::set<NodeId> inputs(own.producers.begin(), own.producers.end());
    for (const NodeId id : own.fused)
      inputs.insert(graph_[id].operands.begin(), graph_[id].operands.end());
    for (const Sink& sink : own.sinks) inputs.insert(sink.value);
    for (const NodeId id : own.fused) inputs.erase(id);
    return inputs;
  }

  /// Calls `visit` with each other group whose results `group` loads in order to compute `root`.
  template <typename Visit>
  void visit_loads(NodeId root, int group, const Visit& visit) const {
    std::set<NodeId> seen;
    for (std::vector<NodeId> stack{root}; !stack.empty();) {
      const NodeId id = stack.back();
      stack.pop_back();
      if (!seen.insert(id).second) continue;
      if (owner(id) >= 0 && owner(id) != group) {
        visit(owner(id));
      } else if (!fusion_.assignments[id].is_stored_elsewhere) {
        stack.insert(stack.end(), graph_[id].operands.begin(), graph_[id].operands.end());
      }
    }
  }

  /// Adds to `products` each dot product of the kernel at `leader` that one element of `id` needs.
  /// `path` is the nodes on the way that change the position, with the operand taken at each.
  using Path = std::vector<std::pair<NodeId, std::size_t>>;
  using Reached = std::set<std::pair<NodeId, Path>>;
  void find_products(NodeId id, int group, int leader, const Path& path, Reached& reached) const {
    const ir::Node& node = graph_[id];
    const bool is_loaded = owner(id) >= 0 && owner(id) != group && position_[owner(id)] != leader;
    if (is_loaded || std::ssize(reached) > kMostReached || !reached.emplace(id, path).second ||
        node.kind == ir::NodeKind::contract || fusion_.assignments[id].is_stored_elsewhere) {
      return;
    }
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      Path longer = path;
      if (node.kind != ir::NodeKind::map) longer.emplace_back(id, i);
      find_products(node.operands[i], group, leader, longer, reached);
    }
  }
  static constexpr int kMostReached = 400;

  /// Whether `group` may compute the members' values that it reads, in place of loading them.
  bool can_recompute(int group, int leader) const {
    std::int64_t columns = 0;  // Of the members that it reads, which then need no segment.
    for (const int read : reads_[group]) {
      if (position_[read] != leader) continue;
      if (readers_[read].size() > 1 || !fusion_.groups[read].sinks.empty()) return false;
      columns += ir::product(fusion_.groups[read].domain).value();
    }
    if (columns == 0) return true;
    Reached reached;
    for (const NodeId id : inputs_of(group)) find_products(id, group, leader, {}, reached);
    const auto products = std::ranges::count_if(
        reached, [&](const auto& at) { return graph_[at.first].kind == ir::NodeKind::contract; });
    const Size elements = ir::product(fusion_.groups[group].domain);
    if (std::ssize(reached) > kMostReached || !elements.is_constant() ||
        elements.value() > columns ||
        products + (is_product(group) ? 1 : 0) > kMostProductsInSegment) {
      return false;
    }
    const std::int64_t depth = graph_[row_of(leader)].shape.back().value();
    return (products * elements.value() - columns) * depth <= kMostElementsReadAgain;
  }

  bool can_join(int group, int leader) const {
    const Group& own = fusion_.groups[group];
    const bool fits =
        is_product(group) ? row_of(group) == row_of(leader) : own.skeleton == Skeleton::map;
    return fits && position_[group] == group && own.follows < leader &&
           std::ranges::all_of(
               reads_[group], [&](int read) { return position_[read] <= leader; }) &&
           can_recompute(group, leader);
  }

  /// The reduce group over the one row that `leader`'s row is computed from, or -1.
  int norm_of(int leader) const {
    const NodeId row = row_of(leader);
    int last = -1;
    visit_loads(row, leader, [&](int read) { last = std::max(last, read); });
    if (last < 0) return -1;
    const Group& norm = fusion_.groups[last];
    const bool fits = norm.skeleton == Skeleton::reduce && norm.node_count <= kMostRowNodes &&
                      ir::product(graph_[norm.anchor()].shape) == 1 &&
                      ir::product(norm.domain) == graph_[row].shape.back() &&
                      fusion_.groups[leader].domain.back().value() >= kFewestColumnsForNorm;
    return fits ? last : -1;
  }

  void merge_into(int leader) {
    const std::vector<int>& siblings = products_of_.at(row_of(leader));
    std::set<int> candidates(std::ranges::upper_bound(siblings, leader), siblings.end());
    candidates.insert(readers_[leader].begin(), readers_[leader].end());
    std::vector<int> members{leader};
    while (!candidates.empty() && members.size() < kMostSegments) {
      const int group = candidates.extract(candidates.begin()).value();
      if (!can_join(group, leader)) continue;
      position_[group] = leader;
      members.push_back(group);
      candidates.insert(readers_[group].begin(), readers_[group].end());
    }
    const int norm = norm_of(leader);
    for (const int member : members) fusion_.groups[member].is_merged = member != leader;
    Group& group = fusion_.groups[leader];
    group.skeleton = Skeleton::matvec;
    group.members = std::move(members);
    group.norm = norm;
  }

  const ir::Graph& graph_;
  Fusion& fusion_;
  std::vector<std::set<int>> reads_;    // For each group, the groups whose results it loads.
  std::vector<std::set<int>> readers_;  // The reverse.
  std::vector<int> position_;           // For each group, the one in whose kernel it runs.
  std::map<NodeId, std::vector<int>> products_of_;  // The groups of the products of each row.
};

}  // namespace

void merge_matvecs(const ir::Graph& graph, Fusion& fusion) {
  const bool has_any = std::ranges::any_of(fusion.groups, [&](const Group& group) {
    return group.skeleton == Skeleton::matmul && is_matvec(graph, group.anchor());
  });
  if (has_any) MatvecMerger(graph, fusion).run();
}

}  // namespace andon::codegen
