#include "codegen/passes/place_guards.hpp"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "codegen/passes/mask_paths.hpp"
#include "codegen/passes/masked_rows.hpp"
#include "codegen/passes/nan_tests.hpp"
#include "codegen/passes/patterns.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using ir::GuardReason;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

/// How deep to search a condition, or a chain of `where`s, for a test that replaces an infinity. If
/// one is missed, a guard may trip needlessly, and the diagnosis then dismisses it.
constexpr int kMaxSearchDepth = 4;

class Placer {
 public:
  explicit Placer(const ir::Graph& graph) : graph_(graph), masks_(graph) {}

  void guard_indices() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const NodeKind kind = graph_[id].kind;
      if (kind == NodeKind::gather || kind == NodeKind::scatter) {
        add({.reason = GuardReason::index}, {id});
      }
    }
  }

  /// An output that may hold a mask can't be checked for -Inf. Instead, the nodes on the mask's
  /// path are checked for computing one.
  void guard_outputs() {
    std::vector<bool> on_path(graph_.nodes.size());
    for (std::int32_t i = 0; std::cmp_less(i, graph_.outputs.size()); ++i) {
      const ir::Output& output = graph_.outputs[i];
      if (!output.guarded || !is_float(graph_[output.node].dtype)) continue;
      ir::Guard guard{.reason = GuardReason::output, .output = i};
      if (masks_.may_hold_mask(output.node)) {
        guard.checks = ir::kNan | ir::kPositiveInf;
        on_path[output.node] = true;
      }
      add(guard, {output.node});
    }
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (on_path[id]) guard_mask_path(id, on_path);
    }
  }

  /// Guards each value whose NaNs would vanish in a comparison, a sort or an integer cast, unless
  /// the graph is sure to test each of those elements for NaN. Where it tests only some, the
  /// diagnosis dismisses those.
  void guard_lost_nans() {
    const NanTests tests(graph_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId value : nans_lost_by(graph_, graph_[id])) {
        if (tests.covers(value, id)) continue;
        add({.reason = GuardReason::lost_nan, .checks = ir::kNan}, {value, id});
      }
    }
  }

  /// Guards each product whose overflow could make a row look fully masked.
  void guard_masked_rows() {
    for (const MaskedRows& rows : find_masked_rows(graph_)) {
      add({.reason = GuardReason::made_inf, .checks = ir::kNegativeInf}, {rows.product});
    }
  }

  std::vector<Node> take() { return std::move(guards_); }

 private:
  void add(const ir::Guard& guard, std::vector<NodeId> operands) {
    const Node& value = graph_[operands.front()];
    const std::int32_t source = graph_[operands.back()].source;
    guards_.push_back({.kind = NodeKind::guard,
                       .dtype = value.dtype,
                       .shape = value.shape,
                       .operands = std::move(operands),
                       .source = source,
                       .guard = guard});
  }

  /// Visits a node from which a -Inf could reach an output and pass for a mask's. Guards it if it
  /// can compute a -Inf, and marks in `on_path` the operands that it could inherit one from.
  void guard_mask_path(NodeId id, std::vector<bool>& on_path) {
    const Node& node = graph_[id];
    ir::Guard guard{.reason = GuardReason::made_inf, .checks = ir::kNegativeInf};
    if (!masks_.may_hold_mask(id)) {
      if (!ir::is_leaf(node.kind)) add(guard, {id});
      return;
    }
    bool may_compute_inf = can_overflow(node);
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const NodeId operand = node.operands[i];
      if (masks_.inherits(id, i) && !removes_infinity(node, operand)) {
        on_path[operand] = true;
        if (node.kind == NodeKind::map) guard.inherits |= 1U << i;
      } else if (node.kind == NodeKind::map) {
        // This operand doesn't pass a mask on to the node, so a -Inf that it causes there is a
        // fault, and the node needs a guard. A maximum is the exception: it is -Inf only where both
        // operands are, and the other operand is checked.
        may_compute_inf |= node.op != ScalarOp::maximum &&
                           (masks_.may_hold_mask(operand) || masks_.may_hold_computed_inf(operand));
      } else if (masks_.may_hold_computed_inf(operand)) {
        on_path[behind_views(graph_, operand)] = true;
      }
    }
    if (may_compute_inf) add(guard, {id});
  }

  bool can_overflow(const Node& node) const {
    using enum ScalarOp;
    if (is_map(node, cast)) return node.dtype != f32;
    return is_map_of(node, {add, sub, mul, div}) || (node.kind == NodeKind::scatter && node.adds);
  }

  /// Whether `node` is a `where` whose condition tests `branch` for infinity. Then the branch needs
  /// no guards of its own, and it is enough to check the result of the `where`.
  bool removes_infinity(const Node& node, NodeId branch) const {
    return is_map(node, ScalarOp::where) &&
           !ir::is_leaf(graph_[behind_views(graph_, branch)].kind) &&
           finds_infinity(node.operands[0], branch, kMaxSearchDepth);
  }

  /// Whether any part of `condition` tests, for infinity, a value that `branch` may select.
  bool finds_infinity(NodeId condition, NodeId branch, int depth) const {
    const Node& test = graph_[behind_views(graph_, condition)];
    if (test.kind != NodeKind::map || depth == 0) return false;
    if (graph_[test.operands[0]].dtype == boolean) {
      return std::ranges::any_of(
          test.operands, [&](NodeId part) { return finds_infinity(part, branch, depth - 1); });
    }
    if (test.op != ScalarOp::isinf && !has_infinite_operand(graph_, test)) return false;
    return std::ranges::any_of(test.operands, [&](NodeId subject) {
      if (is_map(graph_[subject], ScalarOp::abs)) subject = graph_[subject].operands[0];
      return selects(branch, subject, kMaxSearchDepth);
    });
  }

  /// Whether `id` is `value`, or a tree of `where`s that has `value` as a branch.
  bool selects(NodeId id, NodeId value, int depth) const {
    const Node& node = graph_[id];
    return id == value || (depth > 0 && is_map(node, ScalarOp::where) &&
                           (selects(node.operands[1], value, depth - 1) ||
                            selects(node.operands[2], value, depth - 1)));
  }

  const ir::Graph& graph_;
  MaskPaths masks_;
  std::vector<Node> guards_;
};

}  // namespace

ir::Graph place_guards(ir::Graph graph, GuardMode mode) {
  Placer placer(graph);
  placer.guard_indices();
  if (mode != GuardMode::off) {
    placer.guard_outputs();
    placer.guard_lost_nans();
    placer.guard_masked_rows();
  }
  std::ranges::move(placer.take(), std::back_inserter(graph.nodes));
  return graph;
}

const std::string& output_name(const ir::Graph& graph, int output) {
  const ir::Output& port = graph.outputs[output];
  return port.write < 0 ? port.name : graph[graph.inputs[graph.writes[port.write].input]].name;
}

std::string output_text(const ir::Graph& graph, int output) {
  const bool is_hidden = graph.outputs[output].write >= 0;
  return cat(is_hidden ? "the update of '" : "output '", output_name(graph, output), "'");
}

}  // namespace andon::codegen
