// Faults that random graphs found, reduced.
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Regressions : public OnPath {};
ANDON_ON_PATHS(Regressions, all_paths());

TEST_P(Regressions, AScaleIsNotDistributedOverASubtraction) {
  Trial trial(path());
  const Value x = trial.input({64}, f32, 9999, 10001);
  trial.check((10000 - x) * 0.3, 1e-6);
  trial.check((x + -10000) / 3, 1e-6);
  trial.run();
}

TEST_P(Regressions, EmptyRowsWithAResultForEachRowReadNothing) {
  Trial trial(path());
  const Value x = trial.input({16, "n"}, f16);
  trial.check(layer_norm(x, trial.input({"n"}, f16), 0));
  trial.check(sum(x, 1));
  trial.run({{"n", 0}});
  EXPECT_EQ(trial.kernels(), "reduce");
  trial.run({{"n", 5}});
}

TEST_P(Regressions, AttentionTakesWeightsAmongTheSubnormalsOfF16) {
  Trial trial(path());
  const Value x = trial.input({32, 24}, f16, -3, 3);
  trial.check(matmul(softmax(matmul(x, trial.input({24, 32}, f16, -3, 3))), x));
  trial.run();
}

TEST_P(Regressions, ASizeBesideF16KeepsItsValue) {
  Trial trial(path());
  trial.expect(trial.input({"n"}, f16, 35000, 35000) / Size("2 * n"), {0.5}, 1e-3);
  trial.run({{"n", 35000}});
}

TEST_P(Regressions, TheLargestCausalOffsetHidesNothing) {
  Trial trial(path());
  const Value ones = trial.input({3, 8}, f32, 1, 1);
  trial.expect(attention(ones, ones, ones, {.causal = true, .offset = INT64_MAX}), {1}, 1e-6);
  trial.run();
}

}  // namespace
}  // namespace andon::test
