// What the planner fuses, and what it keeps apart. The case list checks the numbers.
#include <gtest/gtest.h>

#include <algorithm>

#include "andon/ops.hpp"
#include "codegen/pipeline.hpp"
#include "support/strings.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

class Fusion : public testing::Test {
 protected:
  Value input(const Shape& shape, DType dtype = f32) {
    return graph_.input(cat('x', count_++), dtype, shape);
  }
  void output(const Value& value) { graph_.output(cat('y', count_++), value); }

  const ir::Plan& plan(GuardMode guard = GuardMode::on) {
    const ir::Graph& graph = *ir::GraphAccess::graph(graph_);
    return plan_ = codegen::make_plan(codegen::prepare_graph(graph, {.guard = guard}));
  }
  /// The skeleton of each kernel. It also expects them to be the same with guards on and off.
  std::string kernels() {
    const auto names = [](const ir::Plan& plan) {
      std::string text;
      for (const ir::Step& step : plan.steps) {
        text += cat(text.empty() ? "" : " ", skeleton_name(*step.kernel));
      }
      return text;
    };
    const std::string unguarded = names(plan(GuardMode::off));
    EXPECT_EQ(names(plan()), unguarded);
    return unguarded;
  }
  int count(ir::ScalarOp op) const {
    int total = 0;
    for (const ir::Step& step : plan_.steps) {
      for (const ir::Instr& instr : step.kernel->expr.instrs) {
        total += instr.form == ir::Form::scalar && instr.op == op ? 1 : 0;
      }
    }
    return total;
  }
  const ir::Kernel& kernel(std::size_t step) const { return *plan_.steps.at(step).kernel; }

  Graph graph_;
  ir::Plan plan_;
  int count_ = 0;
};

TEST_F(Fusion, ACheapSharedValueIsComputedAgain) {
  const Value scaled = input({"n", 64}) * 3;
  output(sum(scaled, 0));
  output(sum(scaled, 1));
  EXPECT_EQ(kernels(), "reduce reduce");
  EXPECT_EQ(count(ir::ScalarOp::mul), 2);
}

TEST_F(Fusion, AnExpensiveSharedValueIsComputedOnceByItsFirstUser) {
  const Value expensive = erf(input({"n", 64}));
  output(sum(expensive, 0));
  output(sum(expensive, 1));
  EXPECT_EQ(kernels(), "reduce reduce");
  EXPECT_EQ(count(ir::ScalarOp::erf), 1);
}

TEST_F(Fusion, AnExpensiveOperandOfAProductGetsAKernelAndAReason) {
  output(matmul(tanh(input({"n", 64})).named("t"), input({64, 64})));
  ASSERT_EQ(kernels(), "map matmul");
  const ir::Refusal& refusal = plan_.steps[1].refusals.at(0);
  EXPECT_EQ(plan_.graph.source_of(refusal.producer).name, "t");
  EXPECT_NE(refusal.reason.find("many times"), std::string::npos);
}

TEST_F(Fusion, AResidualThatIsAlsoAnOutputIsStoredByItsNorm) {
  const Value hidden = input({"n", 64}) + input({"n", 64});
  output(hidden);
  output(rms_norm(hidden, input({64})));
  EXPECT_EQ(kernels(), "reduce");
}

TEST_F(Fusion, TwoMomentsOfARowTakeOnePass) {
  const Value x = input({"n", 64});
  const Value first = mean(x, -1, keepdims);
  output((x - first) * rsqrt(mean(x * x, -1, keepdims) - first * first));
  ASSERT_EQ(kernels(), "reduce");
  EXPECT_EQ(std::get<ir::ReduceBody>(kernel(0).body).stages.at(1).pass, 0);
}

TEST_F(Fusion, SoftmaxIsMarkedOnlineAndGuardedOnceARow) {
  output(softmax(input({"n", 64})));
  ASSERT_EQ(kernels(), "reduce");
  const auto& body = std::get<ir::ReduceBody>(kernel(0).body);
  EXPECT_EQ(body.stages.at(1).max_stage, 0);
  EXPECT_EQ(body.per_row.effects.size(), 1);
  EXPECT_EQ(body.per_element.effects.size(), 1);
}

TEST_F(Fusion, HeadsAreSplitAndJoinedWithNoIndexDivision) {
  const Value x = input({"b", "s", 64});
  const auto heads = [&] {
    return transpose(reshape(matmul(x, input({64, 64})), {"b", "s", 4, 16}), {0, 2, 1, 3});
  };
  const Value q = heads();
  const Value k = heads();
  const Value joined = transpose(attention(q, k, heads(), {.causal = true}), {0, 2, 1, 3});
  output(matmul(reshape(joined, {"b", "s", 64}), input({64, 64})));
  ASSERT_EQ(kernels(), "matmul matmul matmul attention matmul");
  EXPECT_EQ(count(ir::ScalarOp::quotient), 0);
  EXPECT_EQ(&kernel(0), &kernel(2));
  EXPECT_EQ(kernel(4).rank(), 3) << "the batch becomes rows";
  EXPECT_TRUE(std::get<ir::AttentionBody>(kernel(3).body).causal_offset.has_value());
  EXPECT_EQ(count(ir::ScalarOp::where), 0);
}

TEST_F(Fusion, AnAdditiveCausalMaskBesidePaddingSkipsTiles) {
  const Value q = input({2, "s", 16});
  const Value keys = graph_.arange("s");
  const Value visible =
      logical_and(input({2, 1, "s"}, boolean), le(keys, reshape(keys, {"s", 1}) - 2));
  output(matmul(softmax(matmul(q, transpose(q)) + where(visible, 0, -kInf)), q));
  ASSERT_EQ(kernels(), "attention");
  EXPECT_EQ(std::get<ir::AttentionBody>(kernel(0).body).causal_offset, ir::Dim{-2});
}

TEST_F(Fusion, OneQueryForEachHeadOfAGroupBecomesSeveralQueries) {
  const Value cache = input({2, "past + 1", 16});
  output(attention(input({8, 1, 16}), cache, cache, {.causal = true, .offset = "past"}));
  ASSERT_EQ(kernels(), "attention");
  EXPECT_TRUE(kernel(0).extents[ir::AttentionAxes(kernel(0)).query].is(4));
}

TEST_F(Fusion, AttentionWhoseWeightsAreAnOutputSaysWhyItIsApart) {
  const Value q = input({"s", 16});
  const Value weights = softmax(matmul(q, transpose(q)));
  output(weights);
  output(matmul(weights, q));
  ASSERT_EQ(kernels(), "matmul reduce matmul");
  EXPECT_NE(plan_.steps[2].refusals.at(0).reason.find("elsewhere"), std::string::npos);
}

TEST_F(Fusion, TheUsersGuardsBlockNothing) {
  const Value q = input({"s", 16});
  const Value mixed = matmul(guard(softmax(guard(matmul(q, transpose(q))))), q);
  output(softmax(guard(mixed) + guard(input({"s", 16}))));
  EXPECT_EQ(kernels(), "attention reduce");
  EXPECT_EQ(plan_.status_words, 5);
}

TEST_F(Fusion, DeepGraphsArePlannedInKernelsOfBoundedSize) {
  Value chain = input({"n", 8});
  Value crossed = input({8, 8});
  for (int i = 0; i < 10000; ++i) {
    chain = i % 500 == 0 ? softmax(chain) : chain * chain + chain;
    if (i < 2000) crossed = crossed + slice(transpose(crossed), 0, {}, {}, -1);
  }
  output(chain);
  output(crossed);
  for (const ir::Step& step : plan().steps) EXPECT_LT(step.kernel->expr.size(), 600);
  EXPECT_LT(plan_.steps.size(), 2000);
}

TEST_F(Fusion, ScratchIsSharedOnlyBetweenBuffersThatNeverLiveTogether) {
  Random random(3);
  std::vector<Value> values{input({"n", 8})};
  for (int i = 0; i < 60; ++i) {
    const Value a = values.back();
    const Value b = random.pick(values);
    const Size width = random.integer(1, 40);
    values.push_back(matmul(a, input({a.size(1), width})) + matmul(b, input({b.size(1), width})));
  }
  output(values.back());
  const auto shared = std::make_shared<const ir::Plan>(plan());
  const auto sized = codegen::size_plan(shared, find_target("x86-64-v3"), {{{"n", 100}}});
  std::int64_t apart = 0;
  for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
    if (plan_.buffers[i].kind != ir::BufferKind::scratch) continue;
    const codegen::SizedBuffer& x = sized.buffers[i];
    apart += x.bytes;
    EXPECT_LE(x.offset + x.bytes, sized.scratch_bytes);
    for (std::size_t j = i + 1; j < plan_.buffers.size(); ++j) {
      const codegen::SizedBuffer& y = sized.buffers[j];
      EXPECT_TRUE(plan_.buffers[i].last_step < plan_.buffers[j].first_step ||
                  x.offset + x.bytes <= y.offset || y.offset + y.bytes <= x.offset);
    }
  }
  EXPECT_LT(sized.scratch_bytes, apart / 2);
}

}  // namespace
}  // namespace andon::test
