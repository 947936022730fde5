// The schedules for AMX. A host that has it runs the real instructions, and any other runs plain
// loops in their place.
#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "andon/inspect.hpp"
#include "engine/targets/targets.hpp"
#include "runtime/cpu/host.hpp"
#include "support/strings.hpp"
#include "tests/cpu/scenarios.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/quantized.hpp"

namespace andon::test {
namespace {

class Amx : public testing::Test {
 protected:
  static constexpr GemmOptions kWide{.dtype = f32};

  struct AmxTrial : CpuTrial {
    explicit AmxTrial(bool has_small_caches = true) {
      target = has_small_caches ? with_small_caches(host_with_amx()) : host_with_amx();
    }
    /// Runs it, and expects this many kernels to have used AMX.
    void run_on_amx(int kernels, const SizeValues& sizes = {}) {
      run(sizes);
      const auto on_amx = [](const KernelInfo& info) {
        return info.method.find("AMX") != std::string::npos;
      };
      EXPECT_EQ(std::ranges::count_if(describe(executable(), inputs(sizes)).kernels, on_amx),
                kernels);
    }
    Value matrix(const Size& rows, const Size& columns, bool by_columns, DType dtype = bf16) {
      return by_columns ? transpose(input({columns, rows}, dtype)) : input({rows, columns}, dtype);
    }
  };
};

TEST_F(Amx, ProductsOfEveryLayoutAreRightAtAnySize) {
  for (int layout = 0; layout < 4; ++layout) {
    SCOPED_TRACE(layout);
    AmxTrial trial(layout % 3 == 0);
    const Value a = trial.matrix("m", "k", layout / 2 == 1);
    const Value y = matmul(a, trial.matrix("k", "n", layout % 2 == 1), kWide) + trial.input({"n"});
    trial.check(layout == 1 ? transpose(y) : y, 1e-5);
    for (const auto& [m, n, k] :
         {std::array{5, 7, 1}, {17, 33, 0}, {48, 64, 96}, {131, 150, 301}}) {
      trial.run_on_amx(1, {{"m", m}, {"n", n}, {"k", k}});
    }
  }
}

TEST_F(Amx, ProductsOfConstantShapeAreRight) {
  for (int seed = 0; seed < (full_run() ? 100 : 12); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    AmxTrial trial(random.chance(0.5));
    trial.options.threads = random.pick({1, 5});
    const auto size = [&] {
      return random.chance(0.3) ? 16 * random.integer(1, 8) : random.integer(24, 150);
    };
    const std::int64_t m = size();
    const std::int64_t n = size();
    const std::int64_t k = size();
    const Value a = trial.matrix(m, k, random.chance(0.5));
    const Value b = random.chance(0.6) ? trial.matrix(k, n, random.chance(0.5))
                                       : transpose(trial.weight({n, k}, bf16));
    const Value y = matmul(a, b, kWide);
    trial.check(random.chance(0.3) ? transpose(y) : y, 1e-5);
    trial.run_on_amx(1);
  }
}

TEST_F(Amx, OperandsThatAreComputedAreRoundedToNearest) {
  AmxTrial trial;
  trial.options.precision = Precision::bf16;
  trial.check(matmul(trial.input({2, 37, 75}), trial.weight({2, 75, 41})), 1e-5);
  trial.check(matmul(trial.matrix(37, 75, true, f32), trial.matrix(75, 41, true, f32)), 1e-5);
  trial.run_on_amx(2);
}

TEST_F(Amx, AConvolutionIsRight) {
  AmxTrial trial;
  const Value x = transpose(trial.input({1, 9, 8, 24}, bf16), {0, 3, 1, 2});
  trial.check(conv(x, trial.weight({35, 24, 3, 3}, bf16)));
  trial.run_on_amx(1);
}

TEST_F(Amx, AProductThatWouldLeaveItsTilesMostlyEmptyTakesVectors) {
  AmxTrial trial;
  trial.check(matmul(trial.input({40, 3}, bf16), trial.input({3, 40}, bf16)));
  trial.check(matmul(trial.input({40, 64}), trial.input({64, 40})));
  trial.run_on_amx(0);
}

TEST_F(Amx, ForcedTilesRunOnItOnlyWithItsMicroTile) {
  const Target target = host_with_amx();
  const Tiling chosen = choose_tiling(target, {.m = 70, .n = 130, .k = 100, .operand = bf16});
  for (const Tiling& tiling : {chosen, Tiling{{64, 128, 64}, {64, 64, 32}, {32, 32, 32}},
                               Tiling{{12, 64, 6}, {6, 32, 6}, {3, 32, 2}}}) {
    AmxTrial trial;
    trial.options.tiling = tiling;
    trial.check(matmul(trial.input({70, 100}, bf16), trial.input({100, 130}, bf16), kWide), 1e-5);
    trial.run_on_amx(tiling.micro.m == 32 ? 1 : 0);
  }
}

TEST_F(Amx, ALongSumKeepsItsDigits) {
  constexpr std::int64_t kDepth = 40001;
  constexpr double kTenthInBf16 = 0.10009765625;
  for (const int threads : {1, 3}) {
    AmxTrial trial(false);
    trial.options.threads = threads;
    const Value a = trial.given(Tensor::full(bf16, {9, kDepth}, 0.1));
    trial.expect(matmul(a, transpose(a), kWide), {kDepth * kTenthInBf16 * kTenthInBf16}, 2e-6);
    trial.run_on_amx(1);
  }
}

TEST_F(Amx, ANanOrAnInfinityReachesOnlyItsOwnRowAndColumn) {
  const auto ones_but = [](const Dims& shape, std::int64_t place, double value) {
    return tabulate(bf16, shape, [=](std::int64_t i) { return i == place ? value : 1; });
  };
  for (const GuardMode guard : {GuardMode::off, GuardMode::on}) {
    AmxTrial trial;
    trial.options.guard = guard;
    // Each lies last along an odd depth, beside the padding.
    const Value a = trial.given(ones_but({35, 67}, 4 * 67 - 1, kNan));
    trial.check(matmul(a, trial.given(ones_but({67, 37}, 66 * 37 + 5, kInf))), 0);
    if (guard == GuardMode::off) {
      trial.run_on_amx(1);
    } else {
      EXPECT_THROW(trial.executable()(trial.inputs()), GuardError);
    }
  }
}

TEST_F(Amx, ASubnormalOperandCountsAsZero) {
  AmxTrial trial;
  const Value a =
      trial.given(tabulate(bf16, {16, 32}, [](auto i) { return i < 32 ? 0x1p-126 : 0x1p-127; }));
  trial.graph.output("y", matmul(a, trial.given(Tensor::full(bf16, {32, 16}, 0x1p121))));
  const Tensor y = trial.executable()(trial.inputs())["y"];
  EXPECT_EQ(y.at({0, 3}), 1);
  EXPECT_EQ(y.at({1, 3}), 0);
}

TEST_F(Amx, AttentionIsRightAtAnySize) {
  for (const bool causal : {false, true}) {
    AmxTrial trial;
    const Value q = trial.input({2, "q", 40}, bf16, -3, 3);
    const Value k = trial.input({2, "k", 40}, bf16);
    const Value v = trial.input({2, "k", 19}, bf16);
    trial.check(causal ? attention(q, k, v, {.causal = true, .offset = Size("k") - Size("q")})
                       : attention(q, k, v, trial.input({"q", "k"}, boolean)));
    for (const auto& [queries, keys] : {std::pair{9, 1}, {70, 131}, {150, 34}, {290, 303}}) {
      trial.run_on_amx(1, {{"q", queries}, {"k", keys}});
    }
  }
}

TEST_F(Amx, AttentionOfConstantShapeIsRight) {
  for (int seed = 0; seed < (full_run() ? 60 : 6); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    AmxTrial trial;
    trial.options.threads = random.pick({1, 5});
    const auto size = [&](int most) {
      return random.chance(0.4) ? 32 * random.integer(1, most / 32) : random.integer(20, most);
    };
    const std::int64_t queries = size(200);
    const std::int64_t keys = size(300);
    const std::int64_t depth = size(140);
    const Value q = trial.matrix(queries, depth, random.chance(0.3)) * 4;
    const Value k = trial.matrix(keys, depth, random.chance(0.3));
    const std::int64_t value_depth = size(100);
    const Value v = trial.matrix(keys, value_depth, random.chance(0.3));
    AttentionOptions options{.causal = random.chance(0.5)};
    if (options.causal) options.offset = random.integer(-20, 60);
    const Value y = attention(q, k, v, options);
    trial.check(random.chance(0.3) ? transpose(y) : y);
    trial.run_on_amx(1);
  }
}

TEST_F(Amx, AttentionOverManyKeysRescalesAllThatItHasSummed) {
  constexpr std::int64_t kKeys = 17001;
  AmxTrial trial;
  const Value k = trial.given(tabulate(bf16, {kKeys, 16}, [](auto i) {
    return i / 16 == kKeys - 100 ? 5 : static_cast<double>(i) / kKeys / 16;
  }));
  trial.check(
      attention(trial.input({9, 16}, bf16, -0.5, 1), k, trial.input({kKeys, 5}, bf16, 0, 1)));
  trial.run_on_amx(1);
}

TEST_F(Amx, AQuantisedWeightMeetsManyRowsOfBf16AsItsValues) {
  for (const char* format : {"q4_k", "q8_0", "u4_g48"}) {
    SCOPED_TRACE(format);
    AmxTrial trial(false);
    const Value w = cast(trial.graph.weight("w", random_quantized(format, {83, 256}, 1)), bf16);
    trial.check(matmul(trial.input({"rows", 256}, bf16), transpose(w)));
    trial.run_on_amx(0, {{"rows", 9}});
    trial.run_on_amx(1, {{"rows", 71}});
  }
}

TEST(Processor, HasAmxOnlyWithLinuxsPermission) {
  const std::vector<std::string> avx512{"+avx512f", "+avx512bw", "+avx512dq", "+avx512vl",
                                        "+avx512bf16"};
  int questions = 0;
  const auto described = [&](std::vector<std::string> features, bool permitted) {
    features.insert(features.end(), avx512.begin(), avx512.end());
    return runtime::describe_processor("x86-64", "x86-64-v4", features, [&] {
      ++questions;
      return permitted;
    });
  };
  EXPECT_FALSE(described({"-amx-tile"}, true).amx);
  EXPECT_EQ(questions, 0);
  const std::vector<std::string> amx{"+amx-tile", "+amx-bf16", "+amx-int8"};
  EXPECT_TRUE(described(amx, true).amx);
  EXPECT_FALSE(described(amx, false).amx);
  // Without AMX, Intel's processors multiply bf16 as f32.
  EXPECT_FALSE(described(amx, false).bf16_dot);
  EXPECT_TRUE(described({"+sse4a"}, false).bf16_dot);
}

#if defined(__x86_64__)
TEST(Processor, MultipliesWithVectorsWhereLinuxRefusesAmx) {
  if (!in_new_process()) {
    if (!find_target("host").cpu.amx) GTEST_SKIP() << "this processor has no AMX";
    return run_in_new_process();
  }
  // Linux refuses while a signal stack has no room for the tile registers.
  static std::array<char, 8192> memory;
  const stack_t small{.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  ASSERT_EQ(sigaltstack(&small, nullptr), 0);
  EXPECT_FALSE(find_target("host").cpu.amx);
  CpuTrial trial;
  trial.check(matmul(trial.input({64, 64}, bf16), trial.input({64, 64}, bf16)));
  trial.run();
  EXPECT_TRUE(fails([] { device_target("cpu", "x86-64-amx"); }, ErrorKind::device, {"refused"}));
}

TEST(Processor, KeepsTheTileConfigurationOfAnotherLibrary) {
  if (!find_target("host").cpu.amx) GTEST_SKIP() << "this processor has no AMX";
  using Configuration = std::array<std::uint8_t, 64>;
  Configuration own{1};
  own[16] = 12;  // The first register has 5 rows of 12 bytes.
  own[48] = 5;
  CpuTrial trial;
  trial.options.threads = 1;
  trial.check(matmul(trial.input({64, 64}, bf16), trial.input({64, 64}, bf16)));
  for (const Configuration& before : {own, Configuration{}}) {
    asm volatile("ldtilecfg %0" : : "m"(before));
    trial.run();
    Configuration after{};
    asm volatile("sttilecfg %0" : "=m"(after));
    EXPECT_EQ(after, before);
  }
}
#endif

}  // namespace
}  // namespace andon::test
