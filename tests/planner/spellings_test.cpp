// Attention's speed must not depend on how it is written, so its spellings must give one kernel.
#include "tests/support/spellings.hpp"

#include <gtest/gtest.h>

#include "codegen/pipeline.hpp"
#include "support/fields.hpp"
#include "support/strings.hpp"

namespace andon::test {
namespace {

ir::Plan plan_of(const Graph& graph) {
  return codegen::make_plan(codegen::prepare_graph(*ir::GraphAccess::graph(graph), {}));
}

/// At a depth of 16, the scale and its square root are exact in every type.
ir::Kernel kernel_of(const Spelling& spelling, DType dtype, const Size& queries = 96) {
  Graph graph;
  const Value q = graph.input("q", dtype, {3, queries, 16});
  const Value k = graph.input("k", dtype, {3, 96, 16});
  const Value v = graph.input("v", dtype, {3, 96, 16});
  graph.output("y", spell_attention(graph, q, k, v, spelling));
  const ir::Plan plan = plan_of(graph);
  EXPECT_EQ(plan.steps.size(), 1) << graph.to_text();
  return *plan.steps.back().kernel;
}

std::string tree_text(const ir::Kernel& kernel, ir::ExprId id) {
  if (id == ir::kNoExpr) return "";
  const ir::Instr& instr = kernel.expr[id];
  std::string text = key_of(instr.form, instr.type, instr.op, instr.slot, instr.number.real,
                            instr.number.integer, instr.storage, instr.checks);
  for (const ir::ExprId arg : instr.args) text += cat('(', tree_text(kernel, arg), ')');
  return text;
}

/// All that the backends are given, but for the order of the instructions.
std::string summary(const ir::Kernel& kernel) {
  const auto& body = std::get<ir::AttentionBody>(kernel.body);
  std::string text =
      key_of(kernel.extents, kernel.accesses, body.operand, body.bad_rows, body.causal_offset);
  for (const ir::ExprId root : ir::roots(kernel)) text += cat('\n', tree_text(kernel, root));
  return text;
}

/// The forms that zero bad rows ask the skeleton for that, and so have another key.
Spelling without_zeroing(Random& random) {
  Spelling spelling = random_spelling(random);
  spelling.form = random.pick({Form::softmax, Form::four_passes, Form::divide_last});
  return spelling;
}

TEST(Spellings, InF16AllGiveTheKernelOfTheAttentionOp) {
  Random random(1);
  for (int i = 0; i < 300; ++i) {
    const Spelling spelling = without_zeroing(random);
    const ir::Kernel op = kernel_of({.form = Form::op, .causal = spelling.causal}, f16);
    const ir::Kernel kernel = kernel_of(spelling, f16);
    ASSERT_EQ(summary(kernel), summary(op)) << kernel.key << op.key;
  }
}

TEST(Spellings, InOtherTypesReadKeysAsTheyAreAndAtMostScaleTheProduct) {
  Random random(2);
  for (int i = 0; i < 200; ++i) {
    Spelling spelling = without_zeroing(random);
    if (spelling.casts == Casts::wide_operands) spelling.scaling = Scaling::alpha;
    const DType dtype = random.pick({f32, bf16});
    const ir::Kernel kernel = kernel_of(spelling, dtype);
    const auto& body = std::get<ir::AttentionBody>(kernel.body);
    ASSERT_EQ(body.operand, dtype) << kernel.key;
    ASSERT_NE(ir::plain_load(kernel, body.k), ir::kNoExpr) << kernel.key;
    ASSERT_NE(ir::plain_load(kernel, body.v), ir::kNoExpr) << kernel.key;
    // The product, a constant and a multiplication.
    ASSERT_LE(ir::needed(kernel.expr, body.score).size(), 3) << kernel.key;
    ASSERT_EQ(body.causal_offset.has_value(), spelling.causal != Causal::no) << kernel.key;
  }
}

TEST(Spellings, AllAreOneKernelForOneQueryAndForAnyNumber) {
  Random random(3);
  for (int i = 0; i < 200; ++i) {
    const Spelling spelling = random_spelling(random);
    const ir::Kernel kernel = kernel_of(spelling, f16, random.pick<Size>({1, "queries"}));
    ASSERT_EQ(skeleton_name(kernel), "attention") << i;
  }
}

TEST(Spellings, ScoresThatNeedTwoElementsOfTheProductAreNotAttention) {
  Graph graph;
  const Value x = graph.input("x", f32, {20, 16});
  const Value product = matmul(x, transpose(graph.input("k", f32, {20, 16})));
  graph.output("y", matmul(softmax(product + transpose(product)), x));
  const ir::Plan plan = plan_of(graph);
  for (const ir::Step& step : plan.steps) {
    EXPECT_NE(skeleton_name(*step.kernel), "attention");
  }
}

}  // namespace
}  // namespace andon::test
