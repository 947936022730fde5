#include <algorithm>

#include "andon/inspect.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

PlanInfo plan_of(const Graph& graph, const Options& options = {}) {
  return describe(graph, find_target("x86-64-v3"), options);
}

Graph two_products() {
  Graph graph;
  const Value x = graph.input("x", f32, {"rows", 32});
  const Value hidden = matmul(x, graph.input("a", f32, {32, 48})).named("hidden");
  graph.output("y", matmul(hidden, graph.input("b", f32, {48, 16})));
  return graph;
}

TEST(Describe, AProductCountsTwoOperationsForEachTermAndEachElementOnce) {
  const PlanInfo plan = plan_of(two_products(), {.sizes = {{"rows", 10}}});
  ASSERT_EQ(plan.kernels.size(), 2);
  const KernelInfo& first = plan.kernels[0];
  EXPECT_EQ(first.skeleton, "matmul");
  EXPECT_EQ(first.extents, (Dims{10, 48, 32}));
  EXPECT_EQ(first.operations, 2 * 10 * 32 * 48);
  EXPECT_EQ(first.bytes, 4 * (10 * 32 + 32 * 48 + 10 * 48));
  EXPECT_EQ(first.writes, std::vector<std::string>{"hidden: f32[10, 48]"});
  EXPECT_GE(plan.scratch_bytes, 4 * 10 * 48);
}

TEST(Describe, ABroadcastOperandAndASliceCountOnlyWhatIsRead) {
  Graph graph;
  const Value x = graph.input("x", f16, {100, 64});
  graph.output("y", slice(x, 0, 0, 10) + graph.input("bias", f16, {64}));
  const KernelInfo kernel = plan_of(graph).kernels.at(0);
  EXPECT_EQ(kernel.bytes, 2 * (640 + 64 + 640));
  EXPECT_EQ(kernel.operations, 640);
}

TEST(Describe, OneRowCountsEachMatrixOnceAndAnUpdateIsNamedAfterItsInput) {
  Graph graph;
  const Value x = graph.input("x", f32, {"seq", 32});
  const Value cache = graph.input("cache", f32, {1000, 16});
  graph.output("q", matmul(x, transpose(graph.input("a", f32, {64, 32}))));
  const Value keys = matmul(x, transpose(graph.input("b", f32, {16, 32})));
  graph.update(cache, update_slice(cache, keys, 0, Size("past")));
  const PlanInfo plan = plan_of(graph, {.sizes = {{"seq", 1}, {"past", 5}}});
  ASSERT_EQ(plan.kernels.size(), 2);
  EXPECT_EQ(plan.kernels[0].writes, std::vector<std::string>{"cache (old elements): f32[1, 16]"});
  const KernelInfo& kernel = plan.kernels[1];
  EXPECT_EQ(kernel.skeleton, "matvec");
  EXPECT_EQ(kernel.operations, 2 * 32 * (64 + 16));
  // The cache's row is written in place, and also as a hidden output.
  EXPECT_EQ(kernel.bytes, 4 * (32 + 32 * (64 + 16) + 64 + 2 * 16));
  EXPECT_EQ(std::ranges::count(kernel.writes, "cache (new elements): f32[1, 16]"), 1);
  EXPECT_EQ(std::ranges::count(kernel.guards, "NaN or Inf in the update of 'cache'"), 1);
}

TEST(Describe, AScatterInPlaceMovesOnlyItsValues) {
  Graph graph;
  const Value counts = graph.input("counts", i32, {100'000});
  graph.update(counts, scatter_add(counts, graph.input("at", i32, {10}), 1, 0));
  std::int64_t bytes = 0;
  for (const KernelInfo& kernel : plan_of(graph).kernels) bytes += kernel.bytes;
  EXPECT_GE(bytes, 3 * 4 * 10);
  EXPECT_LT(bytes, 1000);
}

TEST(Describe, CausalAttentionCountsOnlyTheKeysThatEachQuerySees) {
  const auto operations = [](const AttentionOptions& options) {
    Graph graph;
    const Value keys = graph.input("k", f32, {12, 16});
    graph.output("y", attention(graph.input("q", f32, {8, 16}), keys, keys, options));
    return plan_of(graph).kernels.at(0).operations;
  };
  const double each = 2 * (16 + 16) + 4;
  const double all = operations({.scale = 1});
  EXPECT_EQ(all - operations({.scale = 1, .causal = true}), (96 - 36) * each);
  // The queries see 7, 8, 9, 10, 11, 12, 12 and 12 keys.
  EXPECT_EQ(all - operations({.scale = 1, .causal = true, .offset = 6}), (96 - 81) * each);
}

TEST(Describe, AKernelSaysWhyItsProducerWasNotFused) {
  const PlanInfo plan = plan_of(two_products());
  ASSERT_EQ(plan.kernels.at(1).refusals.size(), 1);
  const RefusedFusion& refusal = plan.kernels[1].refusals[0];
  EXPECT_EQ(refusal.producer.name, "hidden");
  EXPECT_NE(refusal.reason, "");
  EXPECT_NE(to_text(plan).find(refusal.reason), std::string::npos);
}

TEST(Describe, RoundingAnOperandDoesNotPutItsProductInTwoKernels) {
  const PlanInfo plan = plan_of(two_products(), {.precision = Precision::f16});
  ASSERT_EQ(plan.kernels.size(), 2);
  EXPECT_EQ(plan.kernels[0].ops.size(), 1);
  EXPECT_EQ(plan.kernels[0].writes, std::vector<std::string>{"hidden: f16[128, 48]"});
  EXPECT_EQ(plan.kernels[1].refusals.at(0).producer.name, "hidden");
}

TEST(Describe, GuardsShowUnlessTheyAreOff) {
  EXPECT_EQ(plan_of(two_products()).kernels.at(1).guards,
            std::vector<std::string>{"NaN or Inf in output 'y'"});
  EXPECT_TRUE(plan_of(two_products(), {.guard = GuardMode::off}).kernels.at(1).guards.empty());
}

TEST(Describe, ASizeThatNobodyGivesIsAssumedAndMarked) {
  const PlanInfo plan = plan_of(two_products());
  EXPECT_EQ(plan.sizes.at("rows"), kAssumedSize);
  EXPECT_NE(to_text(plan).find("rows = 128 (assumed)"), std::string::npos);
  EXPECT_TRUE(fails([] { plan_of(two_products(), {.sizes = {{"row", 3}}}); }, ErrorKind::input,
                    {"'row'", "did you mean 'rows'"}));
}

TEST(Describe, AKernelWithNothingToDoIsSkipped) {
  const KernelInfo kernel = plan_of(two_products(), {.sizes = {{"rows", 0}}}).kernels.at(0);
  EXPECT_TRUE(kernel.skipped);
  EXPECT_EQ(kernel.bytes, 0);
}

TEST(Describe, ACallHasJustItsNamedSizesOnAnyDeviceAndWithAnyStrides) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {"rows", 3}) + 1);
  const Tensor strided = Tensor::full(f32, {3, 5}, 1).view({5, 3}, {1, 5});
  for (const char* device : {"cpu", "reference"}) {
    EXPECT_EQ(describe(compile(graph, {.device = device}), {{"x", strided}}).sizes,
              (SizeValues{{"rows", 5}}))
        << device;
  }
}

class Profiles : public OnPath {};
ANDON_ON_PATHS(Profiles, one_path_a_backend());

TEST_P(Profiles, GiveEachKernelItsRatesAndItsShareOfACeiling) {
  const TensorMap inputs{{"x", random_tensor(f32, {40, 32}, 1)},
                         {"a", random_tensor(f32, {32, 48}, 2)},
                         {"b", random_tensor(f32, {48, 16}, 3)}};
  int reports = 0;
  const Progress count = [&](std::string_view, double done) { reports += done >= 0 && done <= 1; };
  const Profile result = profile(compile(two_products(), path().options()), inputs,
                                 {.min_seconds = 0, .min_calls = 7, .progress = count});
  EXPECT_EQ(result.calls, 7);
  EXPECT_GE(reports, 7);
  EXPECT_LE(result.best_seconds, result.seconds);
  EXPECT_EQ(result.device_seconds > 0, path().is_vulkan());
  EXPECT_EQ(result.plan.sizes.at("rows"), 40);
  ASSERT_EQ(result.kernels.size(), 2);
  const KernelTime& time = result.kernels[0];
  EXPECT_DOUBLE_EQ(time.gflops * 1e9 * time.seconds, 2 * 40 * 32 * 48);
  EXPECT_DOUBLE_EQ(time.share,
                   std::max(time.gflops / time.ceiling_gflops,
                            time.gigabytes_per_second / time.ceiling_gigabytes_per_second));
}

}  // namespace
}  // namespace andon::test
