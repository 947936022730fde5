// update_slice, scatter and scatter_add as pure ops. state_test.cpp has them change an input.
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Scatter : public OnPath {};
ANDON_ON_PATHS(Scatter, all_paths());

Value positions_in(Trial& trial, const std::vector<std::int64_t>& values, const Dims& shape) {
  return trial.given(Tensor::from_integers(values, shape));
}

TEST_P(Scatter, TheLastOfEqualIndicesWinsAndSumsTakeThemAll) {
  Trial trial(path());
  const Value x = trial.given(Tensor::from({1, 2, 3, 4, 5}, {5}));
  const Value at = positions_in(trial, {3, 0, 3, -1}, {4});
  const Value values = trial.given(Tensor::from({10, 20, 30, 40}, {4}));
  trial.expect(scatter(x, at, values, 0), {20, 2, 3, 30, 40});
  trial.expect(scatter_add(x, at, values, 0), {21, 2, 3, 44, 45});
  trial.expect(scatter(x, at, 7, 0) * 2, {14, 4, 6, 14, 14});
  trial.run();
}

TEST_P(Scatter, AlongEachAxisWithItsNeighboursFused) {
  Trial trial(path());
  const Value x = trial.input({3, "n", 21});
  trial.check(
      scatter_add(x * 2, trial.input({3, "m", 21}, i32, 0, 4), exp(trial.input({3, "m", 21})), 1));
  trial.check(scatter(x, trial.input({3, "n", 40}, i64, -21, 20), trial.input({40}), 2));
  trial.run({{"n", 5}, {"m", 9}});
  EXPECT_EQ(trial.kernels(), "scatter scatter");
  trial.run({{"n", 70}, {"m", 0}});
}

TEST_P(Scatter, AnEmbeddingsGradientHasTheSameBitsOnEveryRun) {
  Trial trial(path());
  const Value zeros = broadcast_to(trial.graph.scalar(0), {300, 70});
  const std::string y = trial.check(
      scatter_add(zeros, trial.input({1000, 1}, i64, 0, 99), trial.input({1000, 70}), 0));
  const Tensor first = trial.run()[y];
  EXPECT_TRUE(same_bits(trial.run()[y], first));
}

TEST_P(Scatter, AddsOneConvertedFloatManyTimes) {
  // NVIDIA's driver dropped every term of such a sum.
  Trial trial(path(), GuardMode::off);
  const Value term = cast(slice(trial.input({"a", 36}, f32, 2, 9), 1, 9, 10), i64);
  const Value at = broadcast_to(trial.input({1, 1}, i64, 0, 36), {"a", 33});
  trial.check(
      scatter_add(trial.input({"a", 37}, i64, 0, 99), at, broadcast_to(term, {"a", 33}), 1));
  trial.run({{"a", 1}});
}

TEST_P(Scatter, TakesEveryType) {
  Trial trial(path());
  const Value at = trial.input({2, 50}, i64, 0, 8);
  for (const DType type : {f16, bf16, i64, boolean}) {
    const Value x = trial.input({2, 9}, type, -5, 5);
    const Value values = trial.input({2, 50}, type, -5, 5);
    trial.check(type == boolean || type == f16 ? scatter(x, at, values, 1)
                                               : scatter_add(x, at, values, 1));
  }
  trial.run();
}

TEST_P(Scatter, AnIndexOutOfRangeIsAnErrorInEveryGuardMode) {
  Trial trial(path(), GuardMode::off);
  const Value at = trial.graph.input("at", i64, {2});
  trial.graph.output("y", scatter(trial.graph.input("x", f32, {"n"}), at, 1, 0));
  for (const std::int64_t n : {0, 4}) {
    const TensorMap inputs{{"x", Tensor::full(f32, {n}, 0)},
                           {"at", Tensor::from_integers({4, 4}, {2})}};
    EXPECT_TRUE(
        fails([&] { trial.executable()(inputs); }, ErrorKind::index, {"scatter", "4", "'at'"}));
  }
}

TEST_P(Scatter, ANanThatIsOverwrittenIsNoFault) {
  Trial trial(path());
  const Value x = trial.given(Tensor::from({1, kNan, 3}, {3}));
  trial.expect(scatter(x, positions_in(trial, {1}, {1}), 0, 0), {1, 0, 3});
  trial.run();
}

TEST_P(Scatter, ASliceIsReplacedFromASizeOrFromATensor) {
  Trial trial(path());
  const Value x = trial.given(tabulate(f32, {2, 4}, [](std::int64_t i) { return i; }));
  const Value values = trial.given(Tensor::from({10, 11, 12, 13}, {2, 2}));
  trial.expect(update_slice(x, values, 1, 1), {0, 10, 11, 3, 4, 12, 13, 7});
  trial.expect(update_slice(x, values, -1, positions_in(trial, {2}, {})),
               {0, 1, 10, 11, 4, 5, 12, 13});
  const Value longer = trial.input({3, "n", 5});
  const Value part = trial.input({3, "m", 5});
  trial.check(softmax(update_slice(longer, part * 2, 1, Size("n - m"))));
  for (const std::int64_t m : {0, 1, 6}) trial.run({{"n", 6}, {"m", m}});
  EXPECT_TRUE(fails([&] { trial.executable()(trial.inputs({{"n", 6}, {"m", 7}})); },
                    ErrorKind::input, {"update_slice"}));
}

}  // namespace
}  // namespace andon::test
