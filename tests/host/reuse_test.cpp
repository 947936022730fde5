// Work that is done once: kernels over many lengths and across processes, memory across calls.
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <set>

#include "engine/engine.hpp"
#include "tests/host/encoder.hpp"
#include "tests/host/process.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

constexpr int kLongest = 512;

class Variants : public OnPath {};
ANDON_ON_PATHS(Variants, all_paths());

TEST_P(Variants, EveryLengthToFiveHundredAndTwelveTakesAtMostEightOfAKernel) {
  Options options = path().options();
  if (path().is_cooperative()) options.precision = Precision::f16;
  const Graph graph = encoder(1, "n", 256, 4);
  const auto plan = std::make_shared<const ir::Plan>(
      codegen::make_plan(codegen::prepare_graph(*ir::GraphAccess::graph(graph), options)));
  const Target target = path().resolve();
  for (const int threads : {1, 16}) {
    std::map<std::string, std::set<std::string>> variants;
    for (int n = 1; n <= kLongest; ++n) {
      const codegen::SizedPlan sized = codegen::size_plan(plan, target, {{{"n", n}}, threads});
      for (std::size_t i = 0; i < sized.steps.size(); ++i) {
        variants[plan->steps[i].kernel->key].insert(sized.steps[i].schedule.variant);
      }
    }
    for (const auto& [kernel, seen] : variants) EXPECT_LE(seen.size(), 8) << kernel;
  }
}

class Reuse : public OnPath {};
ANDON_ON_PATHS(Reuse, one_path_a_backend());

TEST_P(Reuse, ASecondSweepOfLengthsCompilesNothingHereOrInAnotherProcess) {
  if (path().is_vulkan()) {
    ANDON_FULL_ONLY();
  }
  constexpr int kWidth = 16;
  const Graph graph = encoder(1, "n", kWidth, 1);
  const Executable layer = compile(graph, path().options());
  const Tensor pool = random_tensor(f32, {kLongest, kWidth}, 1);
  const auto sweep = [&](bool checks) {
    const std::int64_t before = statistics().kernels_compiled;
    for (int n = 1; n <= kLongest; ++n) {
      const TensorMap inputs{{"x", pool.view({n, kWidth})}};
      const Tensor y = layer(inputs)["y"];
      if (!checks || (n > 20 && n % 51 != 0)) continue;
      EXPECT_TRUE(matches(y, reference_outputs(graph, inputs).at("y"), 1e-4)) << "length " << n;
    }
    return statistics().kernels_compiled - before;
  };
  if (in_new_process()) {
    EXPECT_EQ(sweep(false), 0);
    return;
  }
  const std::int64_t compiled = sweep(true);
  std::printf("The first sweep compiled %d kernels\n", static_cast<int>(compiled));
  EXPECT_GT(compiled, 0);
  EXPECT_EQ(sweep(false), 0);
  run_in_new_process();
}

TEST_P(Reuse, AWarmStartOfTwelveLayersCompilesNothing) {
  // MiniLM's width on the CPU; lavapipe would take seconds over that.
  const int width = path().is_vulkan() ? 48 : 384;
  const Graph graph = encoder(12, "n", width, 12);
  const TensorMap inputs{{"x", random_tensor(f32, {16, width}, 1)}};
  const std::int64_t before = statistics().kernels_compiled;

  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  };
  const Executable model = compile(graph, path().options());
  const double planned = elapsed();
  const Tensor first = model(inputs)["y"];
  const double ready = elapsed();
  EXPECT_TRUE(same_bits(model(inputs)["y"], first));
  std::printf("%s: compile %.1f ms; first call, which packs the weights, %.1f ms; next %.1f ms\n",
              in_new_process() ? "Warm" : "Cold", planned, ready - planned, elapsed() - ready);

  const std::int64_t compiled = statistics().kernels_compiled - before;
  if (in_new_process()) {
    EXPECT_EQ(compiled, 0);
    return;
  }
  EXPECT_GT(compiled, 0);
  EXPECT_LE(compiled, 12) << "equal layers share their kernels";
  run_in_new_process();
}

TEST(Calls, ARepeatedOneAllocatesNothing) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer has the allocator";
  const Graph graph = encoder(1, "n", 64, 2);
  for (const int threads : {1, 3}) {
    const Executable layer = compile(graph, {.device = "cpu", .threads = threads});
    const std::array inputs{random_tensor(f32, {200, 64}, 1), random_tensor(f32, {7, 64}, 1)};
    std::array outputs{Tensor::empty(f32, {200, 64}), Tensor::empty(f32, {7, 64})};
    const auto allocations_of_calls = [&] {
      const std::int64_t before = allocations();
      for (std::size_t call = 0; call < 20; ++call) {
        layer.run(std::span(inputs).subspan(call % 2, 1), std::span(outputs).subspan(call % 2, 1));
      }
      return allocations() - before;
    };
    EXPECT_GT(allocations_of_calls(), 0);
    EXPECT_EQ(allocations_of_calls(), 0) << "on " << threads << " threads";
  }
}

}  // namespace
}  // namespace andon::test
