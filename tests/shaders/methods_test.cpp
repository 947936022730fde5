// Runs each method of the matmul and attention skeletons on the device.
#include <cmath>
#include <limits>

#include "andon/inspect.hpp"
#include "codegen/vulkan/schedule/matmul_tilings.hpp"
#include "ir/types/number.hpp"
#include "tests/shaders/on_device.hpp"

namespace andon::test {
namespace {

class Methods : public OnChangedTarget {
 protected:
  static DType operand() { return path().is_cooperative() ? f16 : f32; }

  // Small integers, whose products and sums are exact in any order.
  Value integers(const Dims& shape) {
    const Tensor whole = random_tensor(i32, shape, ++seed_, -3, 3);
    return trial.given(Tensor::from(whole.to_floats(), shape, operand()));
  }
  void check_product(std::int64_t m, std::int64_t n, std::int64_t k, bool transposed = false) {
    const Value a = transposed ? transpose(integers({k, m})) : integers({m, k});
    const Value b = transposed ? transpose(integers({n, k})) : integers({k, n});
    trial.check(matmul(a, b, {.dtype = f32}) + 1, 0);
  }
  // A tiling with this many subgroups, each of which has `parts` fragments, or 4 x 4 blocks.
  Tiling tiling(TileSize subgroups, TileSize parts) {
    TileSize micro{4, 4, 4};
    for (const MatrixShape& shape : gpu().matrix_shapes) {
      if (shape.operand == operand() && micro.m == 4) micro = {shape.m, shape.n, shape.k};
    }
    const TileSize midi{micro.m * parts.m, micro.n * parts.n, micro.k * parts.k};
    return {{midi.m * subgroups.m, midi.n * subgroups.n, midi.k}, midi, micro};
  }

 private:
  std::uint64_t seed_ = 0;
};
ANDON_ON_PATHS(Methods, vulkan_paths());

TEST_P(Methods, OneRowIsSkinnyWithBEitherWayRound) {
  gpu().compute_units = 64;
  check_product(1, 37, 9001);
  check_product(1, 40, 1024, /*transposed=*/true);
  run_expecting("skinny, split K");
}

TEST_P(Methods, FewTilesSplitK) {
  gpu().compute_units = 64;
  check_product(19, 21, 3001);
  run_expecting("split K");
}

TEST_P(Methods, ALoopLimitSplitsK) {
  gpu().compute_units = 1;
  gpu().max_loop_iterations = 200;
  check_product(64, 64, 1000);
  run_expecting("split K");
}

TEST_P(Methods, MillionsOfTermsAreAllAdded) {
  ANDON_FULL_ONLY();
  gpu().compute_units = 1;
  const Value ones = trial.given(tabulate(operand(), {2'200'000}, [](auto) { return 1; }));
  const Value a = broadcast_to(ones, {9, 2'200'000});
  trial.expect(matmul(a, transpose(slice(a, 0, 0, 1) * slice(a, 0, 0, 9)), {.dtype = f32}),
               {2'200'000});
  run_expecting("split K");
}

TEST_P(Methods, ALoopLimitThatNoSplitMeetsIsNamed) {
  gpu().max_loop_iterations = 8;
  check_product(16, 16, 4096);
  EXPECT_TRUE(fails([&] { trial.run(); }, ErrorKind::limit, {"max_loop_iterations"}));
}

TEST_P(Methods, ForcedTilesNeedNotBePowersOfTwo) {
  trial.options.tiling = tiling({3, 1}, {1, 3, 3});
  const Value a = integers({2, 50, 70});
  trial.check(transpose(matmul(a, transpose(integers({45, 70})), {.dtype = f32})), 0);
  trial.run();
  EXPECT_EQ(describe(trial.executable(), trial.inputs()).kernels[0].tiles, trial.options.tiling);
}

TEST_P(Methods, EveryTilingThatThePlannerMayChooseIsExact) {
  ANDON_FULL_ONLY();
  for (const Tiling& candidate :
       codegen::vulkan::candidate_tilings(gpu(), {1, 1, 1, operand()}, /*all=*/true)) {
    SCOPED_TRACE(to_string(candidate));
    trial = Trial(path());
    trial.options.tiling = candidate;
    check_product(136, 200, 328);
    check_product(67, 131, 75, /*transposed=*/true);
    trial.run();
  }
}

TEST_P(Methods, AThreadsBlockMayHaveAnyShape) {
  trial.options.tiling = Tiling{{12, 20, 8}, {6, 10, 8}, {3, 5, 1}};
  check_product(25, 33, 19, /*transposed=*/true);
  run_expecting("plain tiles");
}

// Without a limit on loops, code is unrolled and prefetches, as it does for a hardware GPU.
TEST_P(Methods, PrefetchingProductsTakeStaggeredBlocksAndAnyRemainder) {
  gpu().max_loop_iterations = 0;
  gpu().software = false;
  gpu().compute_units = 1;
  const Tiling forced = tiling({2, 1}, {2, 1, 2});
  trial.options.tiling = forced;
  const Value a = trial.input({72, Size("k") * 8}, operand());
  trial.check(matmul(a, trial.input({Size("k") * 8, 40}, operand()), {.dtype = f32}), 1e-5);
  trial.input({"k"});
  for (const std::int64_t k : {0, 1, 3, 17, 43}) trial.run({{"k", k}});
}

// On real hardware the guards in a product's store share one test of the values' magnitudes.
TEST_P(Methods, AnUnrolledStoreTripsOnlyOnABadValue) {
  gpu().max_loop_iterations = 0;
  gpu().software = false;
  Options options = trial.options;
  options.tiling = tiling({1, 1}, {2, 2, 2});
  Graph graph;
  const Value product = matmul(graph.input("a", f16, {32, 16}), graph.input("b", f16, {16, 32}));
  graph.output("y", product + graph.input("bias", f16, {32}));
  const Executable executable = compile(graph, trial.target.value(), options);
  const auto filled = [](const Dims& shape, double value, std::int64_t at = -1, double other = 0) {
    return tabulate(f16, shape, [=](std::int64_t i) { return i == at ? other : value; });
  };
  // Every result is 32,000, so any three add up to more than f16 holds.
  TensorMap inputs{{"a", filled({32, 16}, 40)}, {"b", filled({16, 32}, 50)}};
  inputs["bias"] = filled({32}, 0, 5, -kInf);
  const std::vector<float> results = executable(inputs)["y"].to_floats();
  EXPECT_EQ(std::ranges::count(results, 32000.0F), 31 * 32);

  inputs["bias"] = filled({32}, 0);
  for (const float bad : {3000.0F, -3000.0F, kNan}) {
    inputs["a"] = filled({32, 16}, 0.01, 17 * 16 + 3, bad);
    EXPECT_THROW(executable(inputs), GuardError) << bad;
  }
}

TEST_P(Methods, AFewQueriesSplitTheKeysAndKeepMaskedRows) {
  gpu().compute_units = 64;
  constexpr std::int64_t kKeys = 1100;
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  // By head: nothing visible, only the last key, all at the lowest float, and rising scores.
  const Value mask = trial.given(tabulate(f32, {4, 1, kKeys}, [&](std::int64_t i) -> double {
    const std::int64_t key = i % kKeys;
    if (i < 2 * kKeys) return i == 2 * kKeys - 1 ? 0 : -kInf;
    return i < 3 * kKeys ? kLowest : static_cast<double>(key) / 50;
  }));
  trial.options.precision = path().is_cooperative() ? Precision::f16 : Precision::exact;
  // An odd depth is not streamed, so this takes the tiles.
  const Value k = trial.input({4, kKeys, 7});
  trial.check(attention(trial.input({4, 1, 7}), k, trial.input({4, kKeys, 8}), mask),
              path().is_cooperative() ? 2e-3 : 1e-5);
  run_expecting("split keys");
}

TEST_P(Methods, KeysPastTheDevicesLoopLimitAreSplit) {
  gpu().compute_units = 1;
  gpu().max_loop_iterations = 100;
  const Value k = trial.input({700, 8}, operand());
  trial.check(attention(trial.input({70, 8}, operand()), k, trial.input({700, 8}, operand()),
                        {.causal = true, .offset = 400}));
  run_expecting("split keys");
}

TEST_P(Methods, PrefetchingAttentionFollowsScoresThatKeepRising) {
  unroll_attention();
  constexpr std::int64_t kKeys = 700;
  // Most blocks' scores are about as large as the previous block's, and some are much larger.
  const Value k = trial.given(tabulate(operand(), {kKeys, 8}, [](std::int64_t i) {
    return std::floor(static_cast<double>(i) / 800) + std::sin(static_cast<double>(i)) / 4;
  }));
  const Value q = trial.input({"queries", 8}, operand(), -1, 3);
  trial.check(attention(q, k, trial.input({kKeys, 8}, operand()),
                        {.causal = true, .offset = Size("offset") - 20}));
  trial.input({"offset"});
  for (const std::int64_t offset : {0, 33, 600, 900})
    trial.run({{"queries", 70}, {"offset", offset}});
}

TEST_P(Methods, DepthsOf256FitSixteenKibibytes) {
  gpu().shared_bytes = 16 << 10;
  const Value k = trial.input({21, 256}, operand());
  trial.check(attention(trial.input({35, 256}, operand()), k, trial.input({21, 256}, operand())));
  trial.run();
  EXPECT_EQ(trial.kernels(), "attention");
}

TEST_P(Methods, KeysAndValuesMayBeStoredTransposed) {
  const Value q = transpose(trial.input({2, 24, 40}, operand()));
  const Value k = transpose(trial.input({2, 24, 56}, operand()));
  trial.check(attention(q, k, transpose(trial.input({2, 12, 56}, operand()))));
  trial.run();
  EXPECT_EQ(trial.kernels(), "attention");
}

class MatrixMethods : public Methods {};
ANDON_ON_PATHS(MatrixMethods, matrix_paths());

TEST_P(MatrixMethods, UnalignedOperandsOfLargeTilesArePacked) {
  const TileSize micro = tiling({1, 1}, {1, 1, 1}).micro;
  trial.options.tiling = tiling({4, 4}, {32 / micro.m, 32 / micro.n, 1});
  check_product(515, 517, 21);
  run_expecting("A packed, B packed");
}

class Rounding : public OnPath {};
ANDON_ON_PATHS(Rounding, plain_vulkan_path());

// Every finite f16, the point halfway to the next, and the f32 on each side of that.
std::vector<float> f16_boundaries() {
  constexpr std::uint16_t kInfinity = 0x7c00;
  std::vector<float> values{kInf, -kInf, kNan, 1e30F, -1e-30F};
  for (std::uint16_t bits = 0; bits < kInfinity; ++bits) {
    const float low = ir::from_f16(bits);
    const float high = bits + 1 == kInfinity ? 65536 : ir::from_f16(bits + 1);
    const float half = (low + high) / 2;
    for (const float x : {low, half, std::nextafter(half, low), std::nextafter(half, high)}) {
      values.push_back(bits % 3 == 0 ? -x : x);
    }
  }
  return values;
}

TEST_P(Rounding, StoresRoundToNearestEvenWithOrWithoutTheDevicesHelp) {
  const std::vector<float> values = f16_boundaries();
  for (const bool helped : {true, false}) {
    Trial trial(path(), GuardMode::off);
    Target target = path().resolve();
    target.gpu.rounds_f16_to_even = target.gpu.rounds_f16_to_even && helped;
    trial.target = target;
    const Value x = trial.given(Tensor::from(values, {std::ssize(values)}, f32));
    trial.check(cast(x, f16), 0);
    trial.check(cast(x, bf16), 0);
    trial.check(cast(cast(x, f16), f32) * 2, 0);
    trial.run();
  }
}

}  // namespace
}  // namespace andon::test
