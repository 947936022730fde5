// Faults that random graphs found, reduced.
#include <cmath>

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

TEST_P(Regressions, ProductsAndQuotientsAreNotRegrouped) {
  Trial trial(path());
  const auto filled = [&](double value) { return trial.input({64}, f32, value, value); };
  trial.expect(filled(1e30) / filled(1e25) / filled(1e25) > 1e-21, {1});
  trial.expect(filled(1e-30) / filled(1e-25) / filled(1e-25), {1e20}, 1e-6);
  trial.expect(filled(1e-30) * 1e25 * 1e25, {1e20}, 1e-6);
  trial.run();
}

/// Attention over two keys: the first has the scores 0 to 63 and no value, and the second scores
/// `gap` less.
Value second_weight_times(Trial& trial, float gap, float value) {
  std::vector<float> queries;
  for (int score = 0; score < 64; ++score)
    queries.insert(queries.end(), {static_cast<float>(score), 1});
  const Value q = trial.given(Tensor::from(queries, {64, 2}));
  const Value k = trial.given(Tensor::from({1, 0, 1, -gap}, {2, 2}));
  return matmul(softmax(matmul(q, transpose(k))), trial.given(Tensor::from({0, value}, {2, 1})));
}

TEST_P(Regressions, AttentionRoundsItsWeightsToTheNearestBf16) {
  Trial trial(path());
  trial.options.precision = Precision::bf16;
  // The second weight is 0.07% below one bf16, and 0.5% above the next.
  trial.expect(second_weight_times(trial, 8, 4096), {4096 / (1 + std::exp(8.0))}, 2e-3);
  trial.run();
  EXPECT_EQ(trial.kernels(), "attention");
}

TEST_P(Regressions, ATinyWeightKeepsItsDigitsInF16) {
  Trial trial(path());
  trial.options.precision = Precision::f16;
  // The reference rounds the probability as the graph says, so it can't be the judge here.
  trial.graph.output("y", second_weight_times(trial, 16, 32768));
  const double answer = 32768 / (1 + std::exp(16.0));
  for (const float y : trial.executable()(trial.inputs())["y"].to_floats()) {
    EXPECT_NEAR(y, answer, answer * 0x1p-11);
  }
}

TEST_P(Regressions, ASizeBesideF16KeepsItsValue) {
  Trial trial(path());
  trial.expect(trial.input({"n"}, f16, 35000, 35000) / Size("2 * n"), {0.5}, 1e-3);
  trial.run({{"n", 35000}});
}

TEST_P(Regressions, AProductReadsARepeatedRowInRuns) {
  Trial trial(path());
  const Value row = reshape(slice(trial.input({2, 30}), 1, 0, 24), {1, 48});
  trial.check(matmul(broadcast_to(row, {20, 48}), trial.input({48, 40})));
  trial.run();
}

TEST_P(Regressions, TheLargestCausalOffsetHidesNothing) {
  Trial trial(path());
  const Value ones = trial.input({3, 8}, f32, 1, 1);
  trial.expect(attention(ones, ones, ones, {.causal = true, .offset = INT64_MAX}), {1}, 1e-6);
  trial.run();
}

}  // namespace
}  // namespace andon::test
