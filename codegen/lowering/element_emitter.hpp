// Emits the instructions that compute one element of a node. Views become index arithmetic, inlined
// nodes become scalar ops, and the results of earlier kernels become loads.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "codegen/lowering/buffers.hpp"
#include "codegen/lowering/index_emitter.hpp"

namespace andon::codegen {

/// The state that the kernels of one plan share while they are lowered.
struct LowerContext {
  LowerContext(const ir::Graph& graph, const Fusion& fusion, const std::vector<Layout>& layouts);

  const ir::Graph& graph;
  const Fusion& fusion;
  BufferTable buffers;
  /// For each node, the guards to check wherever it is computed. The guards of sinks are not
  /// listed, since each is checked in just one kernel.
  std::vector<std::vector<ir::NodeId>> guards_at;
  std::vector<ir::NodeId> output_guards;  ///< For each output, its guard node or kNoNode.
};

class ElementEmitter {
 public:
  using ExprId = ir::ExprId;
  using NodeId = ir::NodeId;

  ElementEmitter(LowerContext& context, int group, KernelBuilder& builder, IndexEmitter& indices);

  /// Emits the element of a node at `index`. A result of this kernel's skeleton that it depends on
  /// must have been given to `define`. Where `predicate` is false, the code touches no memory and
  /// trips no guard.
  ExprId value(NodeId id, const Index& index, ExprId predicate = ir::kNoExpr);
  /// Emits a map node and its guards, given the values of its operands.
  ExprId apply(NodeId id, const std::vector<ExprId>& operands, ExprId predicate = ir::kNoExpr);
  /// Emits a gather and its guards, given the value of its index at `index`.
  ExprId gather(NodeId id, const Index& index, ExprId given, ExprId predicate = ir::kNoExpr);
  struct CheckedIndex {
    ExprId index;    ///< Of type `index`. It is 0 where the given one is out of range.
    ExprId outside;  ///< Whether it is.
  };
  /// Wraps an index of the gather or the scatter `id`, and emits the guard on its range.
  CheckedIndex check_index(NodeId id, ExprId given, ExprId predicate = ir::kNoExpr);
  /// Emits the guards on NaNs that `id` would hide, given the values of its operands.
  void check_lost_nans(NodeId id, const std::vector<ExprId>& operands,
                       ExprId predicate = ir::kNoExpr);

  /// Gives the element of a reduction or a product at an index, under a predicate.
  using AnchorEmitter = std::function<ExprId(NodeId, const Index&, ExprId)>;
  /// For a matvec, which computes every node where it is needed: `anchors` is asked for the anchors
  /// among them. The fused nodes of the earlier `group`, if that is not -1, are computed too.
  void recompute(int group, AnchorEmitter anchors) {
    recomputed_group_ = group;
    anchors_ = std::move(anchors);
  }

  /// Binds a fused node to its value at the kernel's current position, and emits its guards.
  void define(NodeId id, ExprId value);
  std::optional<ExprId> defined(NodeId id) const;

  /// Emits the test of `value` for the guard node `guard`.
  void check(NodeId guard, ExprId value, ExprId predicate = ir::kNoExpr);
  /// Returns the guard instructions that were emitted since the last call.
  std::vector<ExprId> take_guards() { return std::exchange(guards_, {}); }
  /// Returns whether overlapping windows were read since the last call.
  bool take_overlap() { return std::exchange(overlap_, false); }

  /// If `id` compares two positions, the affine expression that is >= 0 exactly where it is true.
  /// Otherwise null.
  const Affine* condition(ExprId id) const;
  /// Records that `sum` is the sum over a row of `term`, which is exp(x - max(x)). Such a sum is at
  /// least 1 or is NaN, so its reciprocal is safe to multiply by.
  void note_softmax_sum(ExprId sum, ExprId term) { softmax_sums_.emplace(sum, term); }
  /// Records that `top` is the max of `term` over a row.
  void note_max(ExprId top, ExprId term) { maxima_.emplace(term, top); }
  /// Set while attention's scores are emitted. There a division by a constant becomes a
  /// multiplication, though that may round differently.
  void set_in_scores(bool in_scores) { in_scores_ = in_scores; }
  /// The nodes that were emitted so far, without views and leaves.
  const std::set<NodeId>& computed() const { return computed_; }

 private:
  ExprId compute(NodeId id, const Index& index, ExprId predicate);
  ExprId load(NodeId id, const Index& index, ExprId predicate);
  /// Converts an index to a value of `dtype`, as for an iota or a size.
  ExprId position(const Affine& index, DType dtype);
  ExprId update_slice(NodeId id, const Index& index, ExprId predicate);
  ExprId shift(ir::ScalarOp op, ExprId x, ExprId count);
  ExprId concat(NodeId id, const Index& index, ExprId predicate);
  ExprId window(NodeId id, const Index& index, ExprId predicate);
  /// Emits `index >= 0`, as a constant where that can be decided.
  ExprId nonnegative(const Affine& index);
  ExprId divide(ExprId a, ExprId b);
  /// The affine expression that an integer value is known to equal.
  std::optional<Affine> as_affine(ExprId id) const;
  std::optional<Affine> affine_result(const ir::Node& node, const std::vector<ExprId>& x) const;
  /// If `op` is <, <=, > or >= and both operands are affine in the loop variables, emits the
  /// comparison in index arithmetic. Otherwise returns kNoExpr.
  ExprId compare_positions(ir::ScalarOp op, const std::vector<ExprId>& operands);
  ExprId inherits_mask(const ir::Node& guard, const std::vector<ExprId>& operands);
  /// Labels the value of a node, records the node as computed, and emits its guards.
  void finish(NodeId id, ExprId value, const std::vector<ExprId>& operands, ExprId predicate);

  LowerContext& context_;
  const ir::Graph& graph_;
  int group_;
  KernelBuilder& builder_;
  IndexEmitter& indices_;
  struct Emitted {
    Index index;
    ExprId predicate;
    ExprId value;
  };
  std::unordered_map<NodeId, std::vector<Emitted>> emitted_;
  std::unordered_map<NodeId, ExprId> defined_;
  std::unordered_map<ExprId, Affine> affine_;        // See `as_affine`.
  std::unordered_map<ExprId, Affine> conditions_;    // See `condition`.
  std::unordered_map<ExprId, ExprId> softmax_sums_;  // From a sum to its term.
  std::unordered_map<ExprId, ExprId> maxima_;        // From a term to its max.
  std::set<NodeId> computed_;
  std::vector<ExprId> guards_;
  bool in_scores_ = false;
  bool overlap_ = false;
  int recomputed_group_ = -1;
  AnchorEmitter anchors_;
};

}  // namespace andon::codegen
