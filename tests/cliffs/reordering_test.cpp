// Sorts that need no positions, and scatters that need no sort.
#include <cmath>

#include "tests/cliffs/plans.hpp"

namespace andon::test {
namespace {

class SortOnEachCpu : public OnPath {};
ANDON_ON_PATHS(SortOnEachCpu, cpu_paths());

TEST_P(SortOnEachCpu, KeysAloneAreSortedAtEveryLength) {
  Trial trial(path());
  trial.options.threads = 1;
  trial.check(sort(trial.input({2, "n"}), 1, true), 0);
  for (const std::int64_t n : {1, 31, 33, 64, 65, 128, 129, 256, 257, 1000, 9001}) {
    trial.run({{"n", n}});
  }
  EXPECT_EQ(has_method(only_kernel(trial, {{"n", 1000}}), "without positions"),
            path().resolve().cpu.vector_bytes >= 32);
}

TEST_P(SortOnEachCpu, NoPatternOfKeysDefeatsThePivots) {
  constexpr std::int64_t kLength = 5000;
  Random random(1);
  const Tensor rows = tabulate(i32, {8, kLength}, [&](std::int64_t at) {
    const std::int64_t i = at % kLength;
    const std::array<std::int64_t, 8> patterns{i,
                                               -i,
                                               7,
                                               random.integer(0, 2),
                                               std::min(i, kLength - i),
                                               i % 555 == 0 ? INT32_MAX : i,
                                               random.chance(0.8) ? INT32_MAX : INT32_MIN + i,
                                               std::int64_t{1} << random.integer(0, 30)};
    return static_cast<double>(patterns[at / kLength]);
  });
  Trial trial(path());
  trial.check(sort(trial.given(rows)));
  trial.run();
}

TEST_P(SortOnEachCpu, ZerosOfBothSignsKeepTheirOrder) {
  const Tensor x = tabulate(f32, {300}, [](std::int64_t i) { return i % 3 == 0 ? -0.0 : 0.0; });
  Graph graph;
  graph.output("y", sort(graph.input("x", f32, {300})));
  EXPECT_TRUE(same_bits(compile(graph, path().options())({{"x", x}})["y"], x));
}

TEST_P(SortOnEachCpu, PositionsThatAreUsedAreKept) {
  Trial trial(path());
  const Value x = trial.input({300});
  trial.check(sort(x) + cast(argsort(x), f32));
  trial.run();
  EXPECT_EQ(only_kernel(trial).method, "whole rows");
}

class ScatterOnGpu : public OnPath {};
ANDON_ON_PATHS(ScatterOnGpu, plain_vulkan_path());

TEST_P(ScatterOnGpu, ManySourcesClaimTheirTargetsWithoutASort) {
  struct Problem {
    Shape targets, indices, sources;
    int axis;
  };
  for (const auto& [targets, indices, sources, axis] :
       {Problem{{3001}, {9000}, {9000}, 0}, Problem{{2, 700}, {2, 5000}, {2, 5000}, 1},
        Problem{{700, 8}, {5000, 1}, {5000, 8}, 0}, Problem{{700, 3}, {5000, 3}, {5000, 3}, 0}}) {
    for (const bool in_place : {false, true}) {
      Trial trial(path());
      const Value x = trial.input(targets);
      const Value where = broadcast_to(trial.input(indices, i64, -600, 600), sources);
      const Value result = scatter(x, where, trial.input(sources), axis);
      if (in_place) trial.graph.update(x, result);
      trial.check(in_place ? result + 1 : result);
      trial.run();
      const PlanInfo plan = plan_of(trial);
      EXPECT_TRUE(std::ranges::any_of(
          plan.kernels, [](const KernelInfo& kernel) { return has_method(kernel, "claimed"); }));
    }
  }
}

}  // namespace
}  // namespace andon::test
