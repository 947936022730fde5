// Views and slices that are repeated far more often than any one index expression could hold.
#include <algorithm>
#include <functional>
#include <numeric>

#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class LongChains : public OnPath {};
ANDON_ON_PATHS(LongChains, one_path_a_backend());

constexpr int kRepeats = 200;

Value repeated(Value x, const std::function<Value(const Value&)>& step, int times = kRepeats) {
  for (int i = 0; i < times; ++i) x = step(x);
  return x;
}

Value trimmed(const Value& x) { return slice(x, 0, 1, -1); }

TEST_P(LongChains, PaddingAndTrimmingGiveTheInputBack) {
  Trial trial(path());
  const Value x = trial.input({"n"});
  const Value y = repeated(
      x, [](const Value& v) { return trimmed(concat({slice(v, 0, 0, 1), v, slice(v, 0, -1)})); });
  EXPECT_EQ(y.size(0), Size("n"));
  trial.expect(y - x, {0});
  for (const int n : {0, 1, 2, 37}) trial.run({{"n", n}});
}

TEST_P(LongChains, TrimmingANamedSizeStopsAtNothing) {
  Trial trial(path());
  const Value x = trial.input({"n"});
  const std::string y = trial.check(repeated(x, trimmed));
  const std::string z = trial.check(repeated(x, [](const Value& v) { return slice(v, 0, "m"); }));
  const std::string w =
      trial.check(repeated(x, [](const Value& v) { return slice(v, 0, 0, {}, 2); }));
  trial.input({"m"});
  for (const std::int64_t n : {0, 1, 400, 401, 450}) {
    TensorMap results = trial.run({{"n", n}, {"m", 2}});
    const std::int64_t left = std::max<std::int64_t>(n - 2 * kRepeats, 0);
    EXPECT_EQ(results[y].shape(), Dims{left});
    EXPECT_EQ(results[z].shape(), Dims{left});
    EXPECT_EQ(results[w].shape(), Dims{std::min<std::int64_t>(n, 1)});
    if (left == 0) continue;
    EXPECT_EQ(results[y].at({0}), trial.inputs({{"n", n}, {"m", 2}})["x0"].at({kRepeats}));
  }
}

TEST_P(LongChains, TransposingAndReshapingPermutesTheElements) {
  const std::int64_t rows = full_run() ? 1001 : 101;
  const std::int64_t columns = rows - 2;
  const auto shuffle = [&](const Value& v) { return reshape(transpose(v), {rows, columns}); };
  std::vector<double> expected(rows * columns);
  std::iota(expected.begin(), expected.end(), 0);
  Trial trial(path());
  const Value x = trial.given(tabulate(f32, {rows, columns}, [](std::int64_t i) { return i; }));
  for (int done = 1; done <= kRepeats; ++done) {
    const std::vector<double> before = expected;
    for (std::int64_t i = 0; i < rows * columns; ++i)
      expected[i] = before[i % rows * columns + i / rows];
    if (done == 6 || done == kRepeats) trial.expect(repeated(x + 0, shuffle, done), expected);
  }
  trial.run();
}

TEST_P(LongChains, ReshapesOfNamedSizesAfterAReduction) {
  Trial trial(path());
  const Value x = trial.input({"a", "b"});
  trial.check(
      repeated(softmax(x), [&](const Value& v) { return reshape(transpose(v), x.shape()); }, 40));
  trial.run({{"a", 37}, {"b", 50}});
  trial.run({{"a", 1}, {"b", 3}});
}

}  // namespace
}  // namespace andon::test
