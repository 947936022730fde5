// One pass forward. A reduction or a product starts a group. What follows from it, element for
// element, is tied to it. Everything else floats, until a user finds it too dear to compute again.
// A node joins only the latest group that it reads, so groups never form a cycle.
#include "codegen/planner/fuse.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "codegen/planner/cone.hpp"
#include "codegen/planner/storage.hpp"

namespace andon::planner {
namespace {

using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;

/// Past this, a kernel takes long to compile and runs out of registers.
constexpr int kMaxGroupWeight = 400;

bool keeps_elements(const Node& node) {
  return node.kind == NodeKind::reshape || node.kind == NodeKind::permute;
}

bool is_computed(const Node& node) { return !ir::is_leaf(node.kind) && !ir::is_view(node.kind); }

class Fuser {
 public:
  explicit Fuser(const ir::Graph& graph) : graph_(graph), notes_(graph.nodes.size()) {
    fusion_.homes.resize(graph.nodes.size());
    note_uses();
    for (int i = 0; i < std::ssize(fusion_.matches.found); ++i) {
      const AttentionMatch& match = fusion_.matches.found[i];
      for (const NodeId id : match.inner) notes_[id].within_match = i;
      notes_[match.root].root_of_match = i;
    }
  }

  Fusion run() {
    // Masks and tables go first: a kernel for one would otherwise end the group before it.
    std::vector<bool> late(graph_.nodes.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      late[id] = graph_[id].kind >= NodeKind::reduce ||
                 std::ranges::any_of(graph_[id].operands, [&](NodeId x) { return late[x]; });
      if (!late[id]) visit(id);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (late[id]) visit(id);
    }
    add_sinks();
    choose_transparent(graph_, fusion_);
    return std::move(fusion_);
  }

 private:
  struct Notes {
    int bound = 1;         // On its cone's nodes, while it floats.
    int after = -1;        // The last group that it reads, while it floats.
    bool output = false;   // It, or a reordering of it, is one.
    bool guarded = false;  // Likewise, by the user.
    int within_match = -1;
    int root_of_match = -1;
    int seen_in = -1;  // A group that reads all of it, in `seen_frame`.
    Frame seen_frame;
  };

  /// What a consumer takes in of the floating values below it.
  struct Intake {
    bool may_split = true;  // Whether new groups may come before the consumer's.
    std::map<NodeId, int> inside{};
    std::set<std::pair<NodeId, bool>> walked{};
    std::vector<NodeId> adopted{};
    std::vector<NodeId> seen{};
  };

  Home& home(NodeId id) { return fusion_.homes[id]; }
  bool floats(NodeId id) { return home(id).group < 0; }
  int after(NodeId id) { return floats(id) ? notes_[id].after : home(id).group; }
  int bound(NodeId id) { return floats(id) ? notes_[id].bound : 1; }
  int last_group() const { return static_cast<int>(fusion_.groups.size()) - 1; }
  Cone cone(NodeId id) const { return measure_cone(graph_, fusion_.homes, id); }

  void note_uses() {
    uses_.resize(graph_.nodes.size());
    for (const ir::Output& output : graph_.outputs) {
      ++uses_[output.node];
      notes_[output.node].output = true;
    }
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      if (node.kind == NodeKind::guard) {
        notes_[node.operands[0]].guarded |= node.guard.reason == ir::GuardReason::user;
        continue;
      }
      for (const NodeId operand : node.operands) ++uses_[operand];
      if (!keeps_elements(node)) continue;
      notes_[node.operands[0]].output |= notes_[id].output;
      notes_[node.operands[0]].guarded |= notes_[id].guarded;
    }
    fusion_.matches = match_attention(graph_, uses_);
  }

  void visit(NodeId id) {
    const Node& node = graph_[id];
    if (ir::is_leaf(node.kind) || node.kind == NodeKind::guard || notes_[id].within_match >= 0) {
      return;
    }
    if (notes_[id].root_of_match >= 0) {
      visit_attention(id);
    } else if (node.kind == NodeKind::contract) {
      for (const NodeId operand : node.operands) feed_product(operand);
      tie(id, new_group(Skeleton::matmul, node.shape), {});
    } else if (node.kind == NodeKind::reduce || node.kind == NodeKind::scan) {
      visit_reduction(id);
    } else if (!(node.kind == NodeKind::map ? join_map(id) : join_view(id))) {
      let_float(id);
    }
  }

  int new_group(Skeleton skeleton, const Shape& domain, std::vector<int> axes = {}) {
    fusion_.groups.push_back({.skeleton = skeleton, .domain = domain, .axes = std::move(axes)});
    return last_group();
  }

  void tie(NodeId id, int group, Frame frame) {
    home(id) = {.group = group, .frame = frame, .tied = true};
    choose_storage(graph_, fusion_.homes, id);
    fusion_.groups[group].tied.push_back(id);
    ++fusion_.groups[group].weight;
  }

  void adopt(NodeId id, int group, Frame frame) {
    if (!floats(id)) return;
    home(id) = {.group = group, .frame = frame};
    fusion_.groups[group].adopted.push_back(id);
  }

  bool has_room(int group, int weight) const {
    return fusion_.groups[group].weight + weight < kMaxGroupWeight;
  }

  /// The frame of a reshape or a permutation of a value in `frame`.
  Frame frame_of_view(const Node& view, int group, Frame frame) {
    if (view.kind == NodeKind::reshape) return frame;
    auto& reorders = fusion_.groups[group].reorders;
    const Reorder reorder{frame.order, graph_[view.operands[0]].shape, view.axes};
    auto found = std::ranges::find(reorders, reorder);
    if (found == reorders.end()) found = reorders.insert(found, reorder);
    return {static_cast<int>(found - reorders.begin()) + 1, frame.per_row};
  }

  bool join_view(NodeId id) {
    const Node& node = graph_[id];
    const Home& from = home(node.operands[0]);
    if (!ir::is_view(node.kind) || from.group < 0 || !has_room(from.group, 1)) return false;
    const Group& group = fusion_.groups[from.group];
    if (group.skeleton == Skeleton::map) return false;
    if (keeps_elements(node)) {
      tie(id, from.group, frame_of_view(node, from.group, from.frame));
      return true;
    }
    // A row's value, repeated along that row.
    const bool fills_rows = node.kind == NodeKind::broadcast && from.frame == Frame{0, true} &&
                            node.shape == group.domain &&
                            graph_[node.operands[0]].shape == graph_[group.tied[0]].shape;
    if (fills_rows) tie(id, from.group, {});
    return fills_rows;
  }

  bool join_map(NodeId id) {
    const Node& node = graph_[id];
    int group = -1;
    int weight = 0;
    for (const NodeId operand : node.operands) {
      group = std::max(group, after(operand));
      weight += bound(operand);
    }
    if (group < 0 || fusion_.groups[group].skeleton == Skeleton::map || !has_room(group, weight)) {
      return false;
    }
    const Frame* frame = nullptr;
    for (const NodeId operand : node.operands) {
      if (after(operand) < group) continue;
      if (floats(operand) || (frame != nullptr && *frame != home(operand).frame)) return false;
      frame = &home(operand).frame;
    }
    take_in(settle(node.operands, true, false), group, *frame);
    tie(id, group, *frame);
    return true;
  }

  void let_float(NodeId id) {
    const Node& node = graph_[id];
    if (node.kind == NodeKind::broadcast) {
      const NodeId source = behind_floating_views(node.operands[0]);
      const bool is_scalar =
          std::ranges::count(graph_[source].shape, Size(1)) == graph_[source].rank();
      if (floats(source) && is_computed(graph_[source]) && !is_scalar && !cone(source).is_cheap()) {
        materialise(source, "a broadcast would compute each element many times");
      }
    }
    Notes& notes = notes_[id];
    for (const NodeId operand : node.operands) {
      notes.after = std::max(notes.after, after(operand));
      notes.bound += bound(operand);
    }
    if (notes.bound <= kMaxCone) return;
    const Cone exact = cone(id);
    notes.bound = exact.nodes;
    notes.after = std::max(notes.after, exact.after);
    // With some room to spare, so that a long chain is not measured at every node.
    if (exact.nodes > kMaxCone * 3 / 4) materialise(id, "the kernel would grow too large");
  }

  NodeId behind_floating_views(NodeId id) {
    while (floats(id) && ir::is_view(graph_[id].kind)) id = graph_[id].operands[0];
    return id;
  }

  void feed_product(NodeId operand) {
    const NodeId source = behind_floating_views(operand);
    if (floats(source) && is_computed(graph_[source]) && !cone(source).suits_a_product()) {
      materialise(source, "a product reads its operands many times, and this is dear to compute");
    }
    settle({operand}, false, true);
  }

  void visit_attention(NodeId id) {
    const int index = notes_[id].root_of_match;
    const AttentionMatch& match = fusion_.matches.found[index];
    const auto& qk = graph_[match.product].operands;
    feed_product(qk[1]);
    feed_product(match.v);
    // Each element of Q, and of what joins the scores, is read once.
    std::vector<NodeId> once{qk[0]};
    for (const NodeId scoring : match.scoring) {
      if (scoring == match.product) continue;
      for (const NodeId operand : graph_[scoring].operands) {
        if (notes_[operand].within_match != index) once.push_back(operand);
      }
    }
    settle(once, false, true);
    const int group = new_group(Skeleton::attention, graph_[id].shape);
    fusion_.groups[group].match = index;
    tie(id, group, {});
  }

  void visit_reduction(NodeId id) {
    const Node& node = graph_[id];
    const NodeId x = node.operands[0];
    const bool scans = node.kind == NodeKind::scan;
    const auto has_same_rows = [&](int index) {
      if (scans || index < 0 || !has_room(index, bound(x))) return false;
      const Group& group = fusion_.groups[index];
      return group.skeleton == Skeleton::reduce && group.axes == node.axes &&
             group.domain == graph_[x].shape;
    };
    int group = home(x).group;
    if (!has_same_rows(group) || home(x).frame != Frame{}) {
      // Two reductions over the same rows, such as a mean and a mean square, share one pass.
      const bool is_sibling = has_same_rows(last_group()) && after(x) < last_group();
      const Intake intake = settle({x}, true, !is_sibling);
      group = is_sibling ? last_group()
                         : new_group(scans ? Skeleton::scan : Skeleton::reduce, graph_[x].shape,
                                     node.axes);
      take_in(intake, group, {});
    }
    tie(id, group, {.per_row = !scans});
  }

  /// Gives a floating node a map kernel.
  void materialise(NodeId id, std::string_view why) {
    const Node& node = graph_[id];
    const Intake intake = settle(node.operands, node.kind == NodeKind::map, true);
    const int group = new_group(Skeleton::map, node.shape);
    take_in(intake, group, {});
    adopt(id, group, {});
    home(id).why_apart = why;
  }

  /// Decides on the floating values below `operands` that others want too, so that none is
  /// computed twice unless that is cheap. `aligned` operands line up with the consumer.
  Intake settle(const std::vector<NodeId>& operands, bool aligned, bool may_split) {
    Intake intake{.may_split = may_split};
    for (std::vector<NodeId> stack = operands; !stack.empty();) {
      const NodeId id = stack.back();
      stack.pop_back();
      if (++intake.inside[id] > 1 || !floats(id)) continue;
      stack.insert(stack.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    for (const NodeId operand : operands) walk(operand, aligned, false, intake);
    return intake;
  }

  void walk(NodeId id, bool aligned, bool shared, Intake& intake) {
    const Node& node = graph_[id];
    if (!floats(id) || !intake.walked.emplace(id, aligned).second) return;
    if (aligned && notes_[id].guarded) intake.seen.push_back(id);
    shared = shared || uses_[id] > intake.inside[id];
    if (ir::is_view(node.kind)) {
      walk(node.operands[0], aligned && node.kind == NodeKind::reshape, shared, intake);
      return;
    }
    if (is_computed(node) && (notes_[id].output || (shared && !cone(id).is_cheap()))) {
      if (aligned) {
        intake.adopted.push_back(id);
      } else if (intake.may_split) {
        materialise(id, notes_[id].output ? "it is an output, so it is in memory anyway"
                                          : "it has several users, and is dear to compute again");
        return;
      }
    }
    for (const NodeId operand : node.operands) {
      walk(operand, aligned && node.kind == NodeKind::map, false, intake);
    }
  }

  void take_in(const Intake& intake, int group, Frame frame) {
    fusion_.groups[group].weight += static_cast<int>(intake.inside.size());
    for (const NodeId id : intake.adopted) adopt(id, group, frame);
    for (const NodeId id : intake.seen) {
      notes_[id].seen_in = group;
      notes_[id].seen_frame = frame;
    }
  }

  void add_sinks() {
    // The last value first, so that its kernel adopts the earlier ones on its way.
    std::vector<std::pair<NodeId, int>> outputs;
    for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
      outputs.emplace_back(graph_.outputs[i].node, i);
    }
    std::ranges::stable_sort(outputs, std::greater(), &std::pair<NodeId, int>::first);
    for (const auto& [id, output] : outputs) add_sink(id, {.output = output});
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      if (node.kind != NodeKind::guard || node.guard.reason != ir::GuardReason::user) continue;
      if (notes_[node.operands[0]].within_match < 0) add_sink(node.operands[0], {.guard = id});
    }
  }

  void add_sink(NodeId id, Sink sink) {
    std::vector<NodeId> views;
    for (; floats(id) && keeps_elements(graph_[id]); id = graph_[id].operands[0]) {
      views.push_back(id);
    }
    sink.value = id;
    int group = home(id).group;
    sink.value_frame = home(id).frame;
    if (group < 0 && sink.guard != kNoNode && notes_[id].seen_in >= 0) {
      group = notes_[id].seen_in;
      sink.value_frame = notes_[id].seen_frame;
    } else if (group < 0) {
      group = map_group_for(id);
    }
    sink.frame = sink.value_frame;
    for (; !views.empty(); views.pop_back()) {
      sink.frame = frame_of_view(graph_[views.back()], group, sink.frame);
    }
    fusion_.groups[group].sinks.push_back(sink);
  }

  /// The last kernel if it is a map of this shape, else a new one.
  int map_group_for(NodeId id) {
    const Shape& shape = graph_[id].shape;
    const Intake intake = settle({id}, true, true);
    int group = last_group();
    if (group < 0 || fusion_.groups[group].skeleton != Skeleton::map ||
        fusion_.groups[group].domain != shape || !has_room(group, bound(id)) ||
        (after(id) == group && cone(id).indexed)) {
      group = new_group(Skeleton::map, shape);
    }
    take_in(intake, group, {});
    return group;
  }

  const ir::Graph& graph_;
  std::vector<Notes> notes_;
  std::vector<int> uses_;
  Fusion fusion_;
};

}  // namespace

Fusion fuse(const ir::Graph& graph) { return Fuser(graph).run(); }

}  // namespace andon::planner
