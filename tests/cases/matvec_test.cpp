// Products of one row, and what joins their kernel.
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Matvec : public OnPath {};
ANDON_ON_PATHS(Matvec, all_paths());

/// x times a new weight that has a row for each of the result's columns.
Value linear(Trial& trial, const Value& x, std::int64_t columns) {
  const std::int64_t depth = x.size(-1).value();
  return matmul(x, transpose(trial.weight({columns, depth}, x.dtype(), -0.1, 0.1)));
}

/// Turns each pair of elements that are half a head apart.
Value rotated(Trial& trial, const Value& x) {
  const std::int64_t depth = x.size(-1).value();
  const Value turned = concat({-slice(x, -1, depth / 2), slice(x, -1, 0, depth / 2)}, -1);
  return x * trial.input({depth}, x.dtype()) + turned * trial.input({depth}, x.dtype());
}

TEST_P(Matvec, OddSizesOfEachType) {
  Trial trial(path());
  trial.check(linear(trial, trial.input({1, 17}), 16));
  trial.check(linear(trial, trial.input({1, 577}, f16), 333));
  trial.check(linear(trial, trial.input({1, 1, 1024}, bf16), 70));
  trial.check(linear(trial, trial.input({20'001}), 19));
  trial.run();
  EXPECT_EQ(trial.kernels(), "matvec matvec matvec matvec");
}

TEST_P(Matvec, ANormAndTheProductsThatShareItsRowAreOneKernel) {
  Trial trial(path());
  const Value x = layer_norm(trial.input({1, 200}), trial.weight({200}), trial.weight({200}));
  trial.check(linear(trial, x, 96) + trial.weight({96}));
  trial.check(rotated(trial, reshape(linear(trial, x, 64), {2, 32})));
  trial.check(linear(trial, x, 21));
  trial.run();
  EXPECT_EQ(trial.kernels(), "matvec");
}

TEST_P(Matvec, AGatedLayerIsTwoKernelsAtOneRowAndRightAtOthers) {
  Trial trial(path());
  const Value x = trial.input({"rows", 128}, path().matrix_type());
  const Value normed = rms_norm(x, trial.weight({128}, x.dtype()));
  const Value gate = linear(trial, normed, 300);
  trial.check(x + linear(trial, silu(gate) * linear(trial, normed, 300), 128));
  trial.run({{"rows", 3}});
  trial.run({{"rows", 1}});
  EXPECT_EQ(trial.kernels(), "matvec matvec");
}

TEST_P(Matvec, TheHalvesOfOneProductCombineInItsKernel) {
  Trial trial(path());
  const Value both = linear(trial, trial.input({1, 90}), 200);
  trial.check(gelu(slice(both, 1, 0, 100)) * slice(both, 1, 100));
  trial.run();
  EXPECT_EQ(trial.kernels(), "matvec");
}

TEST_P(Matvec, AValueThatOthersNeedIsStillStored) {
  Trial trial(path());
  const Value normed = rms_norm(trial.input({1, 64}), 1);
  const Value gate = linear(trial, normed, 64);
  trial.check(normed);
  trial.check(softmax(gate));
  trial.check(gate * linear(trial, normed, 64) + normed);
  trial.run();
}

TEST_P(Matvec, AStridedMatrixIsRight) {
  Trial trial(path());
  const Tensor by_columns = random_tensor(f32, {40, 70}, 3).view({70, 40}, {1, 70});
  trial.check(matmul(trial.input({1, 40}), transpose(trial.given(by_columns))));
  trial.run();
}

TEST_P(Matvec, ANanInOneWeightIsNamed) {
  Trial trial(path());
  const Tensor bad =
      tabulate(f32, {64, 32}, [](std::int64_t i) { return i == 40 * 32 + 5 ? kNan : 0.01; });
  const Value x = rms_norm(trial.graph.input("x", f32, {1, 32}), 1);
  trial.graph.output(
      "y", silu(linear(trial, x, 64)) * matmul(x, transpose(trial.graph.weight("up", bad))));
  EXPECT_TRUE(fails([&] { trial.executable()({{"x", Tensor::full(f32, {1, 32}, 1)}}); },
                    ErrorKind::guard, {"'up'", "[40, 5]", "[0, 40]"}));
}

}  // namespace
}  // namespace andon::test
