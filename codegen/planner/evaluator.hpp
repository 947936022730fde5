// Turns nodes, at an index, into a kernel's instructions.
#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "codegen/planner/buffers.hpp"
#include "codegen/planner/coordinates.hpp"

namespace andon::planner {

/// What every kernel of one plan is lowered with.
struct LowerContext {
  LowerContext(const ir::Graph& graph, const Fusion& fusion, const std::vector<Layout>& layouts);

  const ir::Graph& graph;
  const Fusion& fusion;
  BufferTable buffers;
  /// For each node, the guards that belong where it is computed; for a sink's, none.
  std::vector<std::vector<ir::NodeId>> guards_at;
  std::vector<ir::NodeId> output_guards;  ///< For each output, or kNoNode.
};

class Evaluator {
 public:
  using ExprId = ir::ExprId;
  using NodeId = ir::NodeId;

  Evaluator(LowerContext& context, int group, KernelBuilder& builder, Coordinates& coordinates);

  /// A value that needs nothing of this kernel's skeleton, but for those given to `define`.
  /// Where `predicate` is false it touches no memory and trips no guard.
  ExprId value(NodeId id, const Index& index, ExprId predicate = ir::kNoExpr);
  /// A map from its operands' values, with its guards.
  ExprId apply(NodeId id, const std::vector<ExprId>& operands, ExprId predicate = ir::kNoExpr);
  /// Says that a node has this value wherever the kernel reads it, and adds its guards.
  void define(NodeId id, ExprId value);
  std::optional<ExprId> defined(NodeId id) const;

  /// Tests a value for the guard node `guard`.
  void check(NodeId guard, ExprId value, ExprId predicate = ir::kNoExpr);
  /// The guard instructions made since the last call.
  std::vector<ExprId> take_guards() { return std::exchange(guards_, {}); }

  /// The index that a comparison of positions tests for being >= 0, if it is one.
  const Affine* condition(ExprId id) const;
  /// Says that `sum` adds up `term`, exponentials under their max. So it is at least 1, or NaN.
  void note_softmax_sum(ExprId sum, ExprId term) { softmax_sums_.emplace(sum, term); }
  /// While set, a division by a constant may round differently.
  void set_scoring(bool scoring) { scoring_ = scoring; }
  const std::set<NodeId>& computed() const { return computed_; }

 private:
  ExprId compute(NodeId id, const Index& index, ExprId predicate);
  ExprId load(NodeId id, const Index& index, ExprId predicate);
  ExprId position(const Affine& index, DType dtype);
  ExprId gather(NodeId id, const Index& index, ExprId predicate);
  ExprId concat(NodeId id, const Index& index, ExprId predicate);
  ExprId nonnegative(const Affine& index);
  ExprId divide(ExprId a, ExprId b);
  std::optional<Affine> as_affine(ExprId id) const;
  std::optional<Affine> affine_result(const ir::Node& node, const std::vector<ExprId>& x) const;
  ExprId compare_positions(ir::ScalarOp op, const std::vector<ExprId>& operands);
  ExprId inherits_mask(const ir::Node& guard, const std::vector<ExprId>& operands);
  void finish(NodeId id, ExprId value, const std::vector<ExprId>& operands, ExprId predicate);

  LowerContext& context_;
  const ir::Graph& graph_;
  int group_;
  KernelBuilder& builder_;
  Coordinates& coordinates_;
  struct Known {
    Index index;
    ExprId predicate;
    ExprId value;
  };
  std::unordered_map<NodeId, std::vector<Known>> known_;
  std::unordered_map<NodeId, ExprId> defined_;
  std::unordered_map<ExprId, Affine> affine_;
  std::unordered_map<ExprId, Affine> conditions_;
  std::unordered_map<ExprId, ExprId> softmax_sums_;
  std::set<NodeId> computed_;
  std::vector<ExprId> guards_;
  bool scoring_ = false;
};

}  // namespace andon::planner
