// Each form that the map, row and scan skeletons can take, and Targets with low limits.
#include <algorithm>
#include <limits>
#include <set>

#include "codegen/pipeline.hpp"
#include "tests/vulkan/fixture.hpp"

namespace andon::test {
namespace {

class Skeletons : public OnDevice {
 protected:
  /// On a device of any size, a few long rows are then split and many are not.
  static Trial trial_on_small_device(GuardMode guard = GuardMode::on) {
    Trial trial(path(), guard);
    trial.target = path().resolve();
    trial.target->gpu.compute_units = 2;
    trial.target->gpu.max_workgroup_threads = std::max(64, trial.target->gpu.subgroup_size);
    return trial;
  }
};
ANDON_ON_PATHS(Skeletons, plain_vulkan_path());

TEST_P(Skeletons, MoreWorkgroupsThanAnAxisAllowsAreFolded) {
  for (const std::array<std::int64_t, 3> limits :
       {std::array<std::int64_t, 3>{65535, 65535, 65535}, {64, 64, 64}, {4, 3, 2}}) {
    Trial trial(path());
    trial.target = path().resolve();
    trial.target->gpu.max_workgroups = limits;
    const Tensor zeros = Tensor::full(f32, {70000, 4}, 0);
    trial.graph.output("y", softmax(trial.graph.input("x", f32, {70000, 4})));
    EXPECT_TRUE(
        matches(trial.executable()({{"x", zeros}})["y"], Tensor::full(f32, {70000, 4}, 0.25)));
  }
}

TEST_P(Skeletons, TransposesPassThroughATileAtEveryEdge) {
  for (const DType dtype : {f32, f16, i64, boolean}) {
    for (const Shape& shape : {Shape{2, 72, 136}, Shape{67, 9}}) {
      Trial trial(path());
      trial.check(transpose(trial.input(shape, dtype)), 0);
      trial.run();
      EXPECT_EQ(method_of(trial), "through a shared tile");
    }
  }
}

TEST_P(Skeletons, TilesShrinkToFitSharedMemory) {
  for (const std::int64_t bytes : {2048, 64}) {
    Trial trial(path());
    trial.target = path().resolve();
    trial.target->gpu.shared_bytes = bytes;
    const Value product = trial.input({"m", "n"}) * trial.input({"m", "n"});
    trial.check(transpose(product) + trial.input({"n", "m"}));
    for (const std::int64_t m : {1, 70}) trial.run({{"m", m}, {"n", 33}});
    EXPECT_EQ(method_of(trial, {{"m", 70}, {"n", 33}}),
              bytes > 64 ? "through a shared tile" : "direct");
  }
}

TEST_P(Skeletons, RowsAreHeldStreamedOrSplitByTheirLength) {
  Trial trial = trial_on_small_device();
  const Value x = trial.input({"rows", "n"}, f32, -8, 8);
  trial.check(log_softmax(x));
  const auto method = [&](std::int64_t rows, std::int64_t n) {
    trial.run({{"rows", rows}, {"n", n}});
    return method_of(trial, {{"rows", rows}, {"n", n}});
  };
  // ThreadGroups within a subgroup and across several, with rows that happen to be aligned and not.
  for (const std::int64_t n : {1, 31, 32, 300, 301}) {
    EXPECT_EQ(method(11, n), "rows in registers");
  }
  EXPECT_EQ(method(3, 1500), "rows in registers");
  EXPECT_EQ(method(3, 4500), "rows streamed");
  EXPECT_EQ(method(2, 20001), "rows split and merged");
}

TEST_P(Skeletons, RowsOfAnOuterAxisStandSideBySide) {
  Trial trial = trial_on_small_device();
  const Value x = trial.input({2, "n", 44}, f32, -8, 8);
  trial.check(softmax(x, 1));
  for (const std::int64_t n : {5, 30, 130, 700}) trial.run({{"n", n}});
  EXPECT_EQ(method_of(trial, {{"n", 5}}), "rows in registers, side by side");
  EXPECT_EQ(method_of(trial, {{"n", 700}}), "rows split and merged, side by side");
}

TEST_P(Skeletons, ASplitRowRunsEveryPassAndStoresOnce) {
  Trial trial = trial_on_small_device();
  const Value x = trial.input({2, 9000}, f32, 3, 5) + trial.input({2, 9000});
  trial.check(layer_norm(x, trial.weight({9000}), trial.weight({9000})), 1e-4);
  trial.check(x);
  trial.check(mean(x, -1));
  trial.run();
  const PlanInfo plan = describe(trial.executable(), trial.inputs());
  EXPECT_GT(std::ranges::count(plan.kernels, "rows split and merged", &KernelInfo::method), 0);
}

TEST_P(Skeletons, TheOnlineSumAgreesWithTheWrittenOneOnSpecialRows) {
  constexpr std::int64_t kLength = 9000;
  const auto element = [](std::int64_t i) -> double {
    const std::int64_t column = i % kLength;
    switch (i / kLength) {
      case 0: return -kInf;
      case 1: return column < kLength - 2 ? -kInf : 3;
      case 2: return column == 5000 ? kNan : 1;
      case 3: return column == 17 ? kInf : 1;
      case 4: return std::numeric_limits<float>::lowest();
      default: return static_cast<double>(column) / 8;  // The max grows all the way.
    }
  };
  for (const int units : {2, 0}) {  // With none to fill, no row is split.
    Trial trial = trial_on_small_device(GuardMode::off);
    trial.target->gpu.compute_units = units;
    const Value x = trial.given(tabulate(f32, {6, kLength}, element));
    const Value top = max(x, -1, keepdims);
    const Value total = sum(exp_sub(x, top), -1, keepdims);
    trial.check(top);
    trial.check(total);
    trial.run();
    EXPECT_EQ(method_of(trial), units > 0 ? "rows split and merged" : "rows streamed");
  }
}

TEST_P(Skeletons, SplitRowsOfIntegersAreExact) {
  Trial trial = trial_on_small_device();
  const Value wide = trial.input({9001}, i64, -1e15, 1e15);
  trial.check(sum(wide));
  trial.check(min(wide));
  trial.check(max(trial.input({9001}, i32, -2e9, -1e9)));
  trial.check(argmax(trial.input({9001})));
  trial.run();
}

TEST_P(Skeletons, RowsNeedNoSubgroupOfAKnownSize) {
  Trial trial(path());
  trial.target = path().resolve();
  trial.target->gpu.pins_subgroup_size = false;
  trial.target->gpu.shared_bytes = 512;
  trial.check(softmax(trial.input({5, "n"})));
  for (const std::int64_t n : {7, 300, 9000}) trial.run({{"n", n}});
}

TEST_P(Skeletons, ALoopLimitSplitsRowsOrIsNamed) {
  Trial trial = trial_on_small_device();
  trial.target->gpu.compute_units = 0;
  trial.target->gpu.max_loop_iterations = 8;
  trial.check(sum(trial.input({"n"}, f32, 0, 1)));
  trial.run({{"n", 5000}});
  EXPECT_EQ(method_of(trial, {{"n", 5000}}), "rows split and merged");
  EXPECT_TRUE(fails(
      [&] {
        trial.executable()({{trial.graph.inputs()[0].name, Tensor::full(f32, {1 << 20}, 1)}});
      },
      ErrorKind::limit, {"max_loop_iterations"}));
}

TEST_P(Skeletons, TooLittleSharedMemoryIsNamed) {
  Trial trial(path());
  trial.target = path().resolve();
  trial.target->gpu.shared_bytes = 2;
  trial.check(sum(trial.input({100, 8}), 0));
  EXPECT_TRUE(fails([&] { trial.executable(); }, ErrorKind::limit, {"shared_bytes"}));
}

TEST_P(Skeletons, ScansCarryAcrossBlocksAndSplits) {
  for (const int axis : {1, 0}) {
    Trial trial = trial_on_small_device();
    const Shape shape = axis == 1 ? Shape{3, "n"} : Shape{"n", 9};
    trial.check(cumsum(trial.input(shape, i64, -1e12, 1e12), axis));
    for (const std::int64_t n : {3, 50, 3001}) trial.run({{"n", n}});
    EXPECT_EQ(method_of(trial, {{"n", 3001}}), "rows split, totals first");
  }
}

TEST_P(Skeletons, AScanKeepsWhatComesBeforeAnInfinity) {
  Trial trial = trial_on_small_device(GuardMode::off);
  const auto element = [](std::int64_t i) { return i == 2222 ? kInf : 1.0F; };
  trial.check(cumsum(trial.given(tabulate(f32, {3000}, element))), 0);
  trial.run();
}

TEST(Variants, NoSweepOfANamedSizeNeedsMoreThanEight) {
  using Build = Value (*)(const Value&);
  const std::vector<Build> builds{
      [](const Value& x) { return softmax(x, 1); }, [](const Value& x) { return softmax(x, 0); },
      [](const Value& x) { return sum(x, 1); },     [](const Value& x) { return max(x, 0); },
      [](const Value& x) { return cumsum(x, 1); },  [](const Value& x) { return cumsum(x, 0); },
      [](const Value& x) { return transpose(x); }};
  const Target target = find_target("vulkan-plain");
  for (std::size_t i = 0; i < builds.size(); ++i) {
    for (const Shape& shape : {Shape{"n", 96}, Shape{96, "n"}, Shape{"n", "n"}}) {
      Graph graph;
      graph.output("y", builds[i](graph.input("x", f32, shape)));
      const auto plan = std::make_shared<const ir::Plan>(
          codegen::make_plan(codegen::prepare_graph(*ir::GraphAccess::graph(graph), {})));
      std::set<std::string> variants;
      for (std::int64_t n = 1; n < 200'000; n += 1 + n / 8) {
        variants.insert(
            codegen::size_plan(plan, target, {{{"n", n}}}).steps.at(0).schedule.variant);
      }
      EXPECT_LE(variants.size(), 8U) << "graph " << i << " on " << shape[0].to_string();
    }
  }
}

}  // namespace
}  // namespace andon::test
