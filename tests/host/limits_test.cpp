#include "support/limits.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "andon/inspect.hpp"
#include "tests/host/process.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

/// A limit error that gives the limit, and comes before any large allocation.
testing::AssertionResult is_refused(const std::function<void()>& action, std::int64_t limit) {
  const std::int64_t before = resident_bytes();
  auto refused = fails(action, ErrorKind::limit, {std::to_string(limit)});
  if (refused && !kSanitized && resident_bytes() - before > 32 << 20) {
    return testing::AssertionFailure() << "it took much memory first";
  }
  return refused;
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST(Limits, TheHighestRankRunsAndOneMoreIsRefused) {
  Graph graph;
  const Value x = graph.input("x", f32, Shape(kMaxRank, 2));
  std::vector<int> reversed(kMaxRank);
  std::ranges::generate(reversed, [axis = kMaxRank]() mutable { return --axis; });
  graph.output("y", x + transpose(x, reversed));
  expect_like_reference(graph, {.device = "cpu"},
                        {{"x", random_tensor(f32, Dims(kMaxRank, 2), 1)}});
  EXPECT_TRUE(is_refused([&] { graph.input("z", f32, Shape(kMaxRank + 1, 1)); }, kMaxRank));
  EXPECT_TRUE(is_refused([] { Tensor::empty(f32, Dims(kMaxRank + 1, 1)); }, kMaxRank));
}

TEST(Limits, DeepNestingIsRefused) {
  const auto calls = [](int depth) {
    return "input x: f32[2]\ny = " + repeated("neg(", depth) + "x" + repeated(")", depth) +
           "\noutput y\n";
  };
  EXPECT_EQ(Graph::parse(calls(kMaxNesting / 2)).outputs().size(), 1);
  EXPECT_TRUE(is_refused([&] { Graph::parse(calls(100'000)); }, kMaxNesting));
  EXPECT_TRUE(is_refused([] { (void)Size(repeated("(", 100'000) + "n" + repeated(")", 100'000)); },
                         kMaxNesting));
}

TEST(Limits, ASizeThatExpandsToTooManyTermsIsRefused) {
  const auto expand = [] {
    Size product = 1;
    for (int i = 0; i < 40; ++i) product = product * (Size::named("n" + std::to_string(i)) + 1);
  };
  EXPECT_TRUE(is_refused(expand, kMaxSizeTerms));
}

TEST(Limits, AHugeTensorIsRefusedWhereverItsSizeBecomesKnown) {
  constexpr std::int64_t kSide = std::int64_t{1} << 22;
  EXPECT_TRUE(is_refused([] { Tensor::empty(f32, {kSide, kSide}); }, kMaxTensorBytes));
  EXPECT_TRUE(fails([] { Tensor::empty(f32, {kSide, kSide, kSide}); }, ErrorKind::limit));

  for (const char* device : {"cpu", "reference"}) {
    for (const Size& side : {Size(kSide), Size("n")}) {
      const auto outer_product = [&] {
        Graph graph;
        const Value x = graph.input("x", f32, {side, 1});
        graph.output("y", x * transpose(x));
        compile(graph,
                {.device = device})({{"x", Tensor::full(f32, {1}, 1).view({kSide, 1}, {0, 0})}});
      };
      EXPECT_TRUE(is_refused(outer_product, kMaxTensorBytes)) << device;
    }
  }
}

TEST(Limits, RunningOutOfHostMemoryIsAnErrorAndTheExecutableRunsAgain) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer reserves more address space than this allows";
  if (!in_new_process()) return run_in_new_process();
  const rlimit room{.rlim_cur = rlim_t{8} << 30, .rlim_max = rlim_t{8} << 30};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &room), 0);
  for (const bool as_scratch : {false, true}) {
    Graph graph;
    const Value x = graph.input("x", f32, {"n", 1});
    const Value square = cumsum(x * transpose(x), 1);
    graph.output("y", as_scratch ? max(square, 0, keepdims) : square);
    const Executable executable = compile(graph, {.device = "cpu", .threads = 1});
    const auto call = [&](std::int64_t n) {
      return executable({{"x", Tensor::full(f32, {n, 1}, 1)}})["y"];
    };
    EXPECT_TRUE(fails([&] { call(1 << 16); }, ErrorKind::out_of_memory, {"bytes"}));
    EXPECT_EQ(call(3).at({0, 2}), 3);
  }
}

TEST(Limits, TooManyNodesAreRefused) {
  ANDON_FULL_ONLY();
  const auto grow = [] {
    Graph graph;
    Value x = graph.input("x", f32, {});
    for (int i = 0; i < kMaxNodes; ++i) x = -x;
  };
  EXPECT_TRUE(fails(grow, ErrorKind::limit, {std::to_string(kMaxNodes)}));
}

TEST(Limits, DeeperAttentionRunsAsSeparateKernels) {
  Trial trial({"cpu_host", "cpu", "host"});
  const Value x = trial.input({5, kMaxAttentionDepth + 1});
  trial.check(attention(x, x, x));
  trial.run();
  EXPECT_EQ(trial.kernels().find("attention"), std::string::npos);
}

class HugeTensors : public OnPath {};
ANDON_ON_PATHS(HugeTensors, cpu_paths());

TEST_P(HugeTensors, EverySkeletonReachesPastTwoBillionElements) {
  constexpr std::int64_t kRows = 20;
  constexpr std::int64_t kStride = std::int64_t{1} << 28;
  const auto spread_out = [](const Dims& shape) {
    const auto mapping = sparse_mapping(kRows * kStride * size_of(f16));
    return Tensor::wrap(mapping.get(), f16, shape, {kStride, 1}, mapping);
  };
  Graph graph;
  const Value x = graph.input("x", f16, {kRows, kRows});
  graph.output("map", x + transpose(x));
  graph.output("reduce", softmax(x, 0));
  graph.output("scan", cumsum(x, 0));
  graph.output("matmul", matmul(x, x));
  graph.output("attention", attention(x, x, x));
  graph.output("gather", take(x, graph.input("ids", i32, {kRows}), 0));

  const TensorMap inputs{{"x", spread_out({kRows, kRows})},
                         {"ids", random_tensor(i32, {kRows}, 1, 0, kRows - 1)}};
  inputs.at("x").copy_from(random_tensor(f16, {kRows, kRows}, 1));
  const TensorMap expected = reference_outputs(graph, inputs);
  TensorMap outputs;
  for (const auto& [name, tensor] : expected) outputs[name] = spread_out(tensor.shape());
  for (const auto& [name, actual] : compile(graph, path().options())(inputs, outputs)) {
    EXPECT_TRUE(matches(actual, expected.at(name), usual_tolerance(f16))) << name;
  }
}

TEST(HugeOutputs, AreWrittenToTheirLastElement) {
  ANDON_FULL_ONLY();
  constexpr std::int64_t kLength = (std::int64_t{1} << 31) + 8;
  Graph graph;
  graph.output("y", graph.arange(kLength) >= graph.input("from", i64, {}));
  const Tensor from = Tensor::from_integers({kLength - 3}, {});
  const Tensor y = compile(graph, {.device = "cpu"})({{"from", from}})["y"];
  EXPECT_EQ(y.view({5}, {1}, kLength - 5).to_integers(), (Dims{0, 0, 1, 1, 1}));
  EXPECT_EQ(y.at({7}), 0);
}

}  // namespace
}  // namespace andon::test
