

#include "codegen/pipeline.hpp"
#include "support/strings.hpp"
#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

const char* name_of(ir::GuardReason reason) {
  switch (reason) {
    case ir::GuardReason::user: return "user";
    case ir::GuardReason::output: return "output";
    case ir::GuardReason::lost_nan: return "lost_nan";
    case ir::GuardReason::made_inf: return "made_inf";
    case ir::GuardReason::index: return "index";
  }
  unhandled_enumerator();
}

class Placement : public testing::Test {
 protected:
  ir::Graph prepared(GuardMode mode) const {
    return codegen::prepare_graph(*ir::GraphAccess::graph(g), {.guard = mode});
  }

  /// Each guard, as its reason and the primitive that it watches.
  std::string guards(GuardMode mode = GuardMode::on) const {
    const ir::Graph graph = prepared(mode);
    std::string text;
    for (const ir::Node& node : graph.nodes) {
      if (node.kind != ir::NodeKind::guard) continue;
      text += std::string(text.empty() ? "" : " ") + name_of(node.guard.reason);
      text += ":" + std::string(ir::primitive_name(graph[node.operands[0]]));
    }
    return text;
  }

  Graph g;
  Value x = g.input("x", f32, {8, 8});
};

TEST_F(Placement, AnOutputThatCanHoldNoMaskHasOneGuard) {
  g.output("y", softmax(attention(x + x, x, x, {.causal = true})));
  EXPECT_EQ(guards(), "output:div");
}

TEST_F(Placement, AttentionWithAMaskAlsoGuardsItsScaledScores) {
  g.output("y", attention(x + x, x, x, x, {.causal = true}));
  EXPECT_EQ(guards(), "output:matmul made_inf:mul");
}

TEST_F(Placement, ANormsOwnFactorIsNotOnAMasksPath) {
  g.output("y", rms_norm(x, 1));
  EXPECT_EQ(guards(), "output:mul");
}

TEST_F(Placement, AMasksPathIsGuardedOnlyWhereItCanMakeAnInfinity) {
  g.output("y", concat({where(eq(x, 0), x + matmul(x, x), 0), log(x), exp(x)}));
  EXPECT_EQ(guards(), "output:concat made_inf:log made_inf:add");
}

TEST_F(Placement, OnlyValuesThatCanBeNanAreGuardedOnTheirWayIntoAComparison) {
  g.output("y", logical_and(log(x) > 0, cast(g.arange(8), f32) * 2 < 3));
  EXPECT_EQ(guards(), "lost_nan:log");
}

TEST_F(Placement, AnArgmaxDoesNotCountAsATestForNan) {
  g.output("top", argmax(x, -1));
  EXPECT_EQ(guards(), "lost_nan:input");
  g.output("bad", isnan(x));
  EXPECT_EQ(guards(), "");
}

TEST_F(Placement, TheModeOffKeepsOnlyTheChecksOfIndices) {
  g.output("y", take(guard(log(x)), g.input("i", i64, {2}), 0));
  EXPECT_EQ(guards(GuardMode::off), "index:take");
}

TEST_F(Placement, GuardsAddNoKernel) {
  const Value hidden = layer_norm(x + attention(matmul(x, x), x, x, x), 1, 0);
  const Value logits = hidden + matmul(gelu(matmul(hidden, x)), x);
  g.output("residual", x + logits);
  g.output("logs", log_softmax(guard(logits) + x));
  g.output("top", argmax(logits, -1));
  g.output("cache", concat({x, matmul(logits, x)}));
  EXPECT_EQ(codegen::make_plan(prepared(GuardMode::on)).steps.size(),
            codegen::make_plan(prepared(GuardMode::off)).steps.size());
}

}  // namespace
}  // namespace andon::test
