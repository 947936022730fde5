// Attention's gradients, whose score matrices every kernel computes again.
#include <limits>

#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class RecomputedScores : public OnPath {
 protected:
  static constexpr int kDepth = 12;
  static constexpr double kHidden = -std::numeric_limits<double>::infinity();

  /// A cooperative-matrix path uses its kernels only for rounded operands.
  static Trial start(GuardMode guard = GuardMode::on) {
    Trial trial(path(), guard);
    if (path().is_cooperative()) trial.options.precision = Precision::f16;
    return trial;
  }
  static double tolerance() { return path().is_cooperative() ? 3e-3 : 1e-5; }

  static Value visible_up_to(Trial& trial, const Value& scores, const Size& offset) {
    const Value queries = reshape(trial.graph.arange(scores.size(-2)), {scores.size(-2), 1});
    return le(trial.graph.arange(scores.size(-1)), queries + offset);
  }
};

/// Each case compiles several large kernels, so only a full run takes every path.
std::vector<Path> recomputing_paths() {
  std::vector<Path> paths = all_paths();
  std::erase_if(paths, [](const Path& each) {
    return !full_run() && each.name != "cpu_host" && each.name != "vulkan_plain" &&
           each.name != "vulkan_coopmat";
  });
  return paths;
}
ANDON_ON_PATHS(RecomputedScores, recomputing_paths());

TEST_P(RecomputedScores, TheGradientsOfAttentionStoreNoScores) {
  Trial trial = start();
  const Value q = trial.input({2, "queries", kDepth}, f32, -2, 2);
  const Value gradient = trial.input({2, "queries", kDepth});
  const Value k = trial.input({2, "keys", kDepth});
  const Value v = trial.input({2, "keys", kDepth});
  const Value weights = softmax(matmul(q, transpose(k)) * 0.5);
  const Value d_weights = matmul(gradient, transpose(v));
  const Value d_scores = weights * (d_weights - sum(weights * d_weights, -1, keepdims));
  trial.check(matmul(d_scores, k), tolerance());
  trial.check(matmul(transpose(q), d_scores), tolerance());
  trial.check(matmul(transpose(weights), gradient), tolerance());
  for (const auto& [queries, keys] : {std::pair(5, 0), {0, 5}, {3, 700}}) {
    if (full_run()) trial.run({{"queries", queries}, {"keys", keys}});
  }
  trial.run({{"queries", 131}, {"keys", 67}});
  EXPECT_EQ(trial.kernels(), "attention attention attention attention attention attention");
}

TEST_P(RecomputedScores, ACausalMaskSkipsKeysInEitherDirection) {
  Trial trial = start();
  const Value q = trial.input({"queries", kDepth});
  const Value k = trial.input({"keys", kDepth});
  const Value scores = matmul(q, transpose(k));
  const Value visible = visible_up_to(trial, scores, Size::named("keys") - Size::named("queries"));
  const Value peak = maximum(max(where(visible, scores, kHidden), -1, keepdims), -9);
  const Value weights = where(visible, exp(scores - peak), 0);
  trial.check(sum(weights, -1), tolerance());
  trial.check(matmul(weights, k), tolerance());
  trial.check(matmul(transpose(weights), q), tolerance());
  for (const auto& [queries, keys] : {std::pair(70, 150), {600, 70}, {131, 131}}) {
    trial.run({{"queries", queries}, {"keys", keys}});
  }
  EXPECT_EQ(trial.kernels(), "attention attention attention attention");
}

TEST_P(RecomputedScores, LongRowsAreSummedAccurately) {
  ANDON_FULL_ONLY();
  Trial trial = start();
  const Value k = trial.input({20'000, 4});
  const Value scores = matmul(trial.input({3, 4}), transpose(k));
  const Value weights = exp(scores - max(scores, -1, keepdims));
  trial.check(sum(weights, -1), tolerance());
  trial.check(matmul(weights, trial.input({20'000, 5}, f32, 0, 1)), tolerance());
  trial.run();
  EXPECT_EQ(trial.kernels().find("matmul"), std::string::npos);
}

class ScoresOrNot : public RecomputedScores {};
ANDON_ON_PATHS(ScoresOrNot, one_path_a_backend());

TEST_P(ScoresOrNot, ScoresThatAreWantedOrSmallAreStored) {
  for (const int length : {2 * kDepth, 50}) {
    Trial trial = start();
    const Value q = trial.input({length, kDepth});
    const Value scores = matmul(q, transpose(trial.input({length, kDepth})));
    const Value weights = exp(scores - trial.input({length, 1}, f32, 2, 3));
    trial.check(matmul(transpose(weights), q), tolerance());
    if (length > 2 * kDepth) trial.check(weights, tolerance());
    trial.run();
    EXPECT_EQ(trial.kernels().find("attention"), std::string::npos);
  }
}

TEST_P(ScoresOrNot, ThoseOverAVocabularyAreStoredInPaddedRows) {
  Trial trial = start();
  const Value logits = trial.input({2, "rows", 1027});
  const Value gradient = reshape(softmax(logits), {Size::named("rows") * 2, 1027});
  trial.check(matmul(gradient, trial.input({1027, 5})), tolerance());
  trial.check(matmul(transpose(gradient), trial.input({Size::named("rows") * 2, 5})), tolerance());
  trial.check(take_along_axis(log_softmax(logits), trial.input({2, "rows", 1}, i64, 0, 1026), -1));
  trial.run({{"rows", 9}});
}

TEST_P(ScoresOrNot, ANanIsTracedThroughThemToItsInput) {
  Trial trial = start();
  std::vector<float> keys(std::size_t{40} * kDepth, 0.5F);
  keys[33 * kDepth + 2] = std::numeric_limits<float>::quiet_NaN();
  const Value q = trial.input({40, kDepth});
  const Value scores = matmul(q, transpose(trial.given(Tensor::from(keys, {40, kDepth}))));
  trial.check(matmul(transpose(exp(scores - max(scores, -1, keepdims))), q));
  try {
    trial.executable()(trial.inputs());
    FAIL() << "no guard tripped";
  } catch (const GuardError& error) {
    EXPECT_EQ(error.report().origin.primitive, "input");
    EXPECT_EQ(error.report().origin.index, (Dims{33, 2}));
  }
}

}  // namespace
}  // namespace andon::test
