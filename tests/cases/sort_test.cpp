#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Sort : public OnPath {};
ANDON_ON_PATHS(Sort, all_paths());

TEST_P(Sort, IsStableWithNanLargestAndZerosEqual) {
  Trial trial(path(), GuardMode::off);
  const Value x = trial.given(Tensor::from({2, kNan, 0, -kInf, -0.0F, 2, kInf, -kNan, -1}, {9}));
  trial.expect(argsort(x), {3, 8, 2, 4, 0, 5, 6, 1, 7});
  trial.expect(argsort(x, 0, true), {1, 7, 6, 0, 5, 2, 4, 8, 3});
  trial.run();
}

TEST_P(Sort, RowsOfAnyLengthAlongAnyAxis) {
  Trial trial(path());
  const Value x = trial.input({3, "n"}, i32, -20, 20);
  trial.check(argsort(x));
  trial.check(argsort(transpose(x), 0, true));
  for (const std::int64_t n : {0, 1, 2, 33, 700, 9001}) trial.run({{"n", n}});
}

TEST_P(Sort, TheValuesAndTheirIndicesComeFromOneKernel) {
  Trial trial(path());
  const Value x = trial.input({2, 20'000});
  trial.check(top_k(x, 50) * 2);
  trial.check(argsort(x, -1, true, 50));
  trial.run();
  EXPECT_EQ(trial.kernels(), "sort");
}

TEST_P(Sort, ACountMayBeNamedAndTiesAtItsEdgeGoToTheFirst) {
  Trial trial(path());
  const Value k = trial.input({"k"});
  trial.check(argsort(trial.input({"n"}, i64, 0, 3), 0, false, k.size(0)));
  for (const std::int64_t count : {0, 1, 7, 300, 5000}) trial.run({{"n", 5000}, {"k", count}});
  EXPECT_TRUE(fails([&] { trial.executable()(trial.inputs({{"n", 2}, {"k", 3}})); },
                    ErrorKind::input, {"argsort"}));
}

TEST_P(Sort, TakesEveryType) {
  Trial trial(path());
  trial.check(sort(trial.input({5, 40}, f16)), 0);
  trial.check(sort(trial.input({5, 40}, bf16), 0, true), 0);
  trial.check(argsort(trial.input({70}, boolean)));
  trial.expect(
      argsort(trial.given(Tensor::from_integers({INT64_MAX, 1LL << 40, INT64_MIN, -1}, {4})), 0,
              true),
      {0, 1, 3, 2});
  trial.run();
}

TEST_P(Sort, ANanThatASortWouldHideTrips) {
  Trial trial(path());
  trial.graph.output("y", argsort(log(trial.graph.input("x", f32, {4})), 0, false, 1));
  const TensorMap inputs{{"x", Tensor::from({1, 2, -1, 3}, {4})}};
  EXPECT_TRUE(fails([&] { trial.executable()(inputs); }, ErrorKind::guard, {"NaN", "log", "[2]"}));
}

}  // namespace
}  // namespace andon::test
