// Attention on cooperative matrices visits most blocks of keys without looking for their maximum,
// and with a guess at which elements of a fragment each thread holds.
#include <array>
#include <cmath>

#include "tests/shaders/on_device.hpp"

namespace andon::test {
namespace {

class QuickVisits : public OnChangedTarget {
 protected:
  static constexpr std::int64_t kQueries = 70;
  static constexpr std::int64_t kKeys = 300;
  static constexpr std::int64_t kDepth = 16;

  /// Runs `check` under each guess. At least one is wrong on any device, and a right one is among
  /// them for the software device and for NVIDIA's.
  void under_each_guess(const auto& check) {
    using Steps = std::array<int, 3>;
    for (const Steps& steps : {Steps{8, 16, 32}, Steps{1, 2, 4}, Steps{1, 8, 128}}) {
      SCOPED_TRACE(testing::PrintToString(steps));
      trial = Trial(path());
      trial.target = path().resolve();
      if (full_run()) unroll_attention();
      gpu().unit.fragment_steps = steps;
      check();
      run_expecting("cooperative matrix");
    }
  }

  /// Every query is all ones, so a key's score is the depth times its value.
  void check_scores(const auto& value_of_key) {
    const Value q = trial.given(tabulate(f16, {kQueries, kDepth}, [](auto) { return 1; }));
    const Value k = trial.given(
        tabulate(f16, {kKeys, kDepth}, [&](std::int64_t i) { return value_of_key(i / kDepth); }));
    trial.check(attention(q, k, trial.input({kKeys, kDepth}, f16)), 2e-3);
  }
};

std::vector<Path> cooperative_paths() {
  std::vector<Path> paths = vulkan_paths();
  std::erase_if(paths, [](const Path& each) { return !each.is_cooperative(); });
  return paths;
}
ANDON_ON_PATHS(QuickVisits, cooperative_paths());

TEST_P(QuickVisits, AKeyFarAboveThoseBeforeItIsVisitedAgain) {
  under_each_guess([&] {
    check_scores([](std::int64_t key) { return key == 170 || key == 250 ? 30.0 : std::sin(key); });
    // These weights are above the maximum so far, and just within the range of f16.
    check_scores([](std::int64_t key) { return key > 130 ? 1.8 : 0.0; });
  });
}

TEST_P(QuickVisits, ScoresMayRiseInEveryBlock) {
  under_each_guess(
      [&] { check_scores([](std::int64_t key) { return static_cast<double>(key); }); });
}

TEST_P(QuickVisits, HugeEqualScoresGiveTheMeanOfTheValues) {
  under_each_guess([&] {
    const Value q = trial.given(tabulate(f16, {kQueries, kDepth}, [](auto) { return 3008; }));
    const Value k = trial.given(tabulate(f16, {kKeys, kDepth}, [](auto) { return -7040; }));
    trial.check(attention(q, k, trial.input({kKeys, kDepth}, f16)), 2e-3);
  });
}

TEST_P(QuickVisits, AHookLoadsEachScoresOwnBias) {
  under_each_guess([&] {
    const Value bias = trial.input({kQueries, kKeys}, f16, -4, 4);
    const Value k = trial.input({kKeys, kDepth}, f16);
    const Value q = trial.input({kQueries, kDepth}, f16);
    trial.check(attention(q, k, trial.input({kKeys, kDepth}, f16), bias), 2e-3);
  });
}

TEST_P(QuickVisits, RecomputedScoresLoadByQueryAndByKey) {
  under_each_guess([&] {
    const Value q = trial.input({kKeys, kDepth}, f16);
    const Value k = trial.input({kKeys, kDepth}, f16);
    const Value scores = matmul(q, transpose(k), {.dtype = f32}) * 0.25;
    const Value weights = cast(exp(scores - trial.input({kKeys, 1}, f32, 2, 5)), f16);
    trial.check(matmul(weights, k), 3e-3);
    trial.check(matmul(transpose(weights), q), 3e-3);
  });
}

}  // namespace
}  // namespace andon::test
