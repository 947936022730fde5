#include "codegen/lowering/causal.hpp"

namespace andon::codegen {
namespace {

using ir::ExprId;
using ir::kNoExpr;
using ir::ScalarOp;

constexpr int kMaxDepth = 6;

/// Each method looks for the mask within an expression. If it finds the mask, it sets `offset` and
/// returns the expression simplified for the keys that are not masked. Otherwise it returns
/// kNoExpr.
struct Splitter {
  Affine distance;  // query - key
  double hidden;
  const ElementEmitter& elements;
  KernelBuilder& builder;
  Size offset{};

  /// Matches a condition that has the value `masked_value` at every masked key.
  ExprId condition(ExprId id, bool masked_value, int depth) {
    if (const Affine* tested = elements.condition(id)) {
      const Affine rest = (masked_value ? Affine{-1} - *tested : *tested) - distance;
      if (!rest.terms.empty()) return kNoExpr;
      offset = rest.offset;
      return builder.bool_constant(!masked_value);
    }
    if (depth == kMaxDepth) return kNoExpr;
    const auto [a, b, unused] = builder[id].args;
    if (builder.is(id, ScalarOp::logical_not)) {
      const ExprId rest = condition(a, !masked_value, depth + 1);
      return rest == kNoExpr ? rest : builder.scalar(ScalarOp::logical_not, rest);
    }
    const ScalarOp join = masked_value ? ScalarOp::logical_or : ScalarOp::logical_and;
    if (!builder.is(id, join)) return kNoExpr;
    if (const ExprId rest = condition(a, masked_value, depth + 1); rest != kNoExpr) {
      return builder.scalar(join, rest, b);
    }
    const ExprId rest = condition(b, masked_value, depth + 1);
    return rest == kNoExpr ? rest : builder.scalar(join, a, rest);
  }

  /// Matches a `where` that has `hidden` as one branch.
  ExprId select(ExprId id, int depth) {
    auto args = builder[id].args;
    for (const int side : {1, 2}) {
      if (!builder.is_constant(args[side], hidden)) continue;
      if (const ExprId rest = condition(args[0], side == 1, 0); rest != kNoExpr) {
        return builder.scalar(ScalarOp::where, rest, args[1], args[2]);
      }
      args[3 - side] = score(args[3 - side], depth + 1);
      if (args[3 - side] == kNoExpr) break;
      return builder.scalar(ScalarOp::where, args[0], args[1], args[2]);
    }
    return kNoExpr;
  }

  /// Looks through the ops that keep `hidden`: roundings, scaling by a positive constant, and for
  /// -Inf additions.
  ExprId score(ExprId id, int depth) {
    if (depth == kMaxDepth) return kNoExpr;
    const ir::Instr instr = builder[id];
    if (builder.is(id, ScalarOp::where)) return select(id, depth);
    if (instr.form == ir::Form::round) {
      const ExprId rest = score(instr.value(), depth + 1);
      return rest == kNoExpr ? rest : builder.cast(rest, instr.storage);
    }
    const bool adds = hidden != 0 && builder.is(id, ScalarOp::add);
    if (!adds && !builder.is(id, ScalarOp::mul)) return kNoExpr;
    for (const int side : {1, 0}) {
      const ExprId other = instr.args[1 - side];
      if (!adds &&
          (builder[other].form != ir::Form::constant || !(builder[other].number.real > 0))) {
        continue;
      }
      const ExprId rest = score(instr.args[side], depth + 1);
      if (rest == kNoExpr) continue;
      return adds && builder.is_constant(rest, 0) ? other : builder.scalar(instr.op, rest, other);
    }
    return kNoExpr;
  }
};

}  // namespace

std::optional<CausalScore> split_causal(ExprId score, const Affine& query, const Affine& key,
                                        double hidden, const ElementEmitter& elements,
                                        KernelBuilder& builder) {
  Splitter splitter{query - key, hidden, elements, builder};
  const ExprId rest = splitter.score(score, 0);
  if (rest == kNoExpr) return std::nullopt;
  return CausalScore{rest, splitter.offset};
}

}  // namespace andon::codegen
