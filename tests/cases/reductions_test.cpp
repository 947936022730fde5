#include <cmath>

#include "andon/op_table.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Reductions : public OnPath {};
ANDON_ON_PATHS(Reductions, all_paths());

TEST_P(Reductions, SumAndMaxTakeRowsOfAnyLength) {
  Trial trial(path());
  // All negative, so that padding with zeros would show in the max.
  const Value x = trial.input({"rows", "n"}, f32, -2, -1);
  trial.check(sum(x, 1));
  trial.check(max(x, 1), 0);
  for (const std::int64_t n : {1, 3, 16, 33, 257, 4099}) trial.run({{"rows", 5}, {"n", n}});
  trial.run({{"rows", 0}, {"n", 3}});
  trial.run({{"rows", 131}, {"n", 3}});
}

TEST_P(Reductions, AnyAxesReduce) {
  Trial trial(path());
  const Value x = trial.input({5, 17, 35});
  trial.check(sum(x, 0));
  trial.check(min(x + 2, 1, keepdims), 0);
  trial.check(mean(x, {0, 2}));
  trial.check(max(x), 0);
  trial.run();
}

TEST_P(Reductions, EveryTypeReduces) {
  Trial trial(path());
  trial.check(sum(trial.input({3, 3001}, f16, 0, 1), 1));
  trial.check(mean(trial.input({601, 3}, bf16, 0, 1), 0));
  const Value wide = trial.input({4, 70}, i64, -1e15, 1e15);
  trial.check(sum(wide, 1) + max(wide, 1));
  const Value wrapping = trial.input({4, 70}, i32, 1e8, 2e9);
  trial.check(sum(wrapping, 1) - min(wrapping, 1));
  const Value flags = trial.input({40, 3}, boolean);
  trial.check(where(ne(any(flags, 1), all(flags, 1)), sum(flags, 1), -1));
  trial.run();
}

TEST_P(Reductions, MaxAndMinPropagateNanFromAnyPlace) {
  Trial trial(path(), GuardMode::off);
  // Row i has its NaN in column i; the last row has none.
  const Value x = trial.given(tabulate(f32, {71, 70}, [](std::int64_t i) {
    return i / 70 == i % 70 ? kNan : static_cast<float>(i % 13);
  }));
  trial.check(max(x, 1), 0);
  trial.check(min(x, 1), 0);
  trial.expect(max(x, 0), {kNan});
  trial.run();
}

TEST_P(Reductions, ArgmaxGivesTheFirstOfEqualElements) {
  Trial trial(path(), GuardMode::off);
  const Tensor x = Tensor::from({1, 7, 7, 2, -kInf, -kInf, -kInf, -kInf, 9, 1, kNan, kNan}, {3, 4});
  trial.expect(argmax(trial.given(x), 1), {1, 0, 2});
  trial.check(argmax(trial.input({700, 5}, i32, 0, 50), 0));
  trial.check(argmax(tanh(trial.input({9, 111}, f32, -0.5, 0.5))));
  trial.run();
}

TEST_P(Reductions, AnEmptyAxisGivesTheIdentityOrAnError) {
  Trial trial(path());
  const Value x = trial.input({3, "n"});
  trial.expect(sum(x, 1), {0});
  trial.check(softmax(x));
  trial.expect(all(x > 0, 1), {1});
  trial.expect(sum(trial.input({0, 2}), 0), {0});
  const Value whole = trial.input({3, "n"}, i32, -9, 9);
  const auto of_rows = [&](std::string_view op, const Value& value) {
    return apply(trial.graph, op, std::vector<Operand>{value}, {{"axis", Shape{1}}});
  };
  trial.expect(isinf(of_rows("max_or_lowest", x)), {1});
  trial.expect(of_rows("max_or_lowest", whole), {-0x1p31});
  trial.expect(of_rows("min_or_highest", whole), {0x1p31 - 1});
  trial.run({{"n", 0}});

  Trial refused(path());
  refused.check(max(refused.input({3, "n"}), 1));
  EXPECT_TRUE(
      fails([&] { refused.executable()(refused.inputs({{"n", 0}})); }, ErrorKind::input, {"max"}));
  EXPECT_TRUE(fails([&] { max(refused.input({3, 0}), 1); }, ErrorKind::input, {"max"}));
}

TEST_P(Reductions, CumsumRunsAlongAnyAxis) {
  Trial trial(path());
  trial.check(cumsum(trial.input({3, "n"}) * 2, 1) + 1);
  trial.check(cumsum(trial.input({"n", 19}, i32, -9, 9), 0));
  for (const std::int64_t n : {0, 1, 33, 2500}) trial.run({{"n", n}});
}

TEST_P(Reductions, ALongSumKeepsItsDigits) {
  const Tensor tenths = Tensor::full(f32, {std::int64_t{1} << 25}, 0.1);
  Graph graph;
  graph.output("y", sum(graph.input("x", f32, {tenths.size()})));
  for (const int threads : {1, 4}) {
    Options options = path().options();
    options.threads = threads;
    EXPECT_NEAR(compile(graph, options)({{"x", tenths}})["y"].at({}), 3355443.25, 33.5);
    if (path().is_vulkan()) break;
  }
}

class Rows : public OnPath {};
ANDON_ON_PATHS(Rows, all_paths());

TEST_P(Rows, SoftmaxInFourPassesIsOneKernel) {
  Trial trial(path());
  const Value x = trial.input({"rows", "n"}, f32, 90, 100);
  const Value e = exp_sub(x, max(x, -1, keepdims));
  trial.check(normalize(e, sum(e, -1, keepdims)), 1e-6);
  for (const std::int64_t n : {1, 5, 16, 129, 1000, 9001}) trial.run({{"rows", 3}, {"n", n}});
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, SoftmaxTakesRowsOfConstantLength) {
  Trial trial(path());
  for (const int n : {3, 16, 100, 1024}) trial.check(softmax(trial.input({37, n}) * 5), 1e-6);
  trial.check(softmax(trial.input({5, 77}, f16, -9, 9)));
  trial.run();
}

TEST_P(Rows, LogSoftmaxIsOneKernelAndStable) {
  Trial trial(path());
  trial.check(log_softmax(trial.input({4, 203}, f32, -300, 300)), 1e-6);
  trial.run();
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, SoftmaxAlongAnOuterAxisIsOneKernel) {
  Trial trial(path());
  trial.check(softmax(trial.input({2, "n", "columns"}, f32, -9, 9), 1), 1e-6);
  trial.run({{"n", 1}, {"columns", 3}});
  trial.run({{"n", 150}, {"columns", 67}});
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, SoftmaxSurvivesALongMaskedStart) {
  Trial trial(path());
  const Tensor x = tabulate(f32, {8192}, [](std::int64_t i) { return i < 8190 ? -kInf : 3; });
  std::vector<double> answer(8192);
  answer[8190] = answer[8191] = 0.5;
  trial.expect(softmax(trial.given(x)), answer, 1e-7);
  trial.run();
}

TEST_P(Rows, SoftmaxOfABadRowIsNan) {
  Trial trial(path(), GuardMode::off);
  const Tensor x = Tensor::from({-kInf, -kInf, 1, kInf, 1, kNan, -kInf, 5}, {4, 2});
  trial.expect(softmax(trial.given(x)), {kNan, kNan, kNan, kNan, kNan, kNan, 0, 1}, 1e-7);
  trial.run();
}

TEST_P(Rows, LogsumexpIsOneKernelAndPassesAMaskedRowOn) {
  Trial trial(path());
  const Tensor x = Tensor::from({100, 100, -kInf, 5, -kInf, -kInf}, {3, 2});
  trial.expect(logsumexp(trial.given(x), -1), {100 + std::log(2), 5, -kInf}, 1e-6);
  trial.run();
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, LogsumexpOfABadOrEmptyRowIsAsInNumpy) {
  Trial trial(path(), GuardMode::off);
  const Tensor x = Tensor::from({1, kInf, -kInf, kInf, kInf, kNan}, {3, 2});
  trial.expect(logsumexp(trial.given(x), -1, keepdims), {kInf, kInf, kNan});
  trial.expect(logsumexp(trial.input({2, 0}), -1), {-kInf, -kInf});
  trial.check(logsumexp(trial.input({5, 7, 9}, f16), {0, 2}));
  trial.run();
}

TEST_P(Rows, LayerNormAfterAResidualIsOneKernel) {
  Trial trial(path());
  // Far from zero, where the mean of squares less the squared mean would lose every digit.
  const Value x = trial.input({"rows", 100}, f32, 999, 1001) + trial.input({"rows", 100});
  const Value centred = x - mean(x, -1, keepdims);
  const Value deviation = sqrt(mean(centred * centred, -1, keepdims) + 1e-5);
  trial.check(centred / deviation * trial.weight({100}) + trial.weight({100}), 2e-4);
  trial.check(x);
  for (const std::int64_t rows : {1, 9}) trial.run({{"rows", rows}});
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, RmsNormAfterAResidualIsOneKernel) {
  Trial trial(path());
  const Value x = trial.input({2, 3, 72}, bf16) + trial.input({2, 3, 72}, bf16);
  trial.check(rms_norm(x, trial.weight({72}, bf16)));
  trial.run();
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, NormsCoverAsManyAxesAsTheirWeight) {
  Trial trial(path());
  trial.check(layer_norm(trial.input({3, 5, 7}), trial.weight({5, 7}), trial.weight({5, 7})));
  trial.run();
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, ASoftmaxGradientIsOneKernel) {
  Trial trial(path());
  const Value p = trial.input({6, 45}, f32, 0, 0.05);
  const Value upstream = trial.input({6, 45});
  trial.check(p * (upstream - sum(upstream * p, -1, keepdims)));
  trial.run();
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Rows, FewLongRowsAreSplitAndMerged) {
  Trial trial(path());
  trial.options.threads = 4;
  const Value x = trial.input({2, 200'003}, f32, -20, 20);
  trial.check(log_softmax(x), 1e-6);
  trial.check(argmax(x, 1));
  trial.check(sum(abs(trial.input({70'001, 3})), 0));
  trial.run();
}

TEST_P(Rows, OneRowMayHaveAHundredMillionElements) {
  ANDON_FULL_ONLY();
  constexpr std::int64_t kLength = 100'000'000;
  Graph graph;
  // 0, -1, ..., -7, over and over.
  const Value steps = cast(bitwise_and(graph.arange(kLength, i32), 7), f32);
  const Value x = graph.input("shift", f32, {}) - steps;
  graph.output("y", log(sum(exp_sub(x, max(x)))));
  const Tensor y = compile(graph, path().options())({{"shift", Tensor::full(f32, {}, 50)}})["y"];
  EXPECT_NEAR(y.at({}), std::log(kLength / 8.0 * std::expm1(-8) / std::expm1(-1)), 1e-4);
}

TEST_P(Reductions, KeepdimsWithNoAxisKeepsThemAll) {
  Trial trial(path());
  const Value x = trial.given(Tensor::from({1, 2, 6, 4, 5, 3}, {2, 3}));
  const std::pair<Value, double> cases[] = {
      {sum(x, keepdims), 21},    {max(x, keepdims), 6},
      {min(x, true), 1},         {mean(x, keepdims), 3.5},
      {argmax(x, keepdims), 2},  {any(x > 5, keepdims), 1},
      {all(x > 5, keepdims), 0}, {logsumexp(x * 100, keepdims), 600}};
  for (const auto& [value, answer] : cases) {
    EXPECT_EQ(value.shape(), (Shape{1, 1}));
    trial.expect(value, {answer}, 1e-6);
  }
  EXPECT_EQ(sum(x, false).rank(), 0);
  EXPECT_EQ(sum(x, std::int64_t{1}).shape(), Shape{2});
  EXPECT_EQ(argmax(x, std::optional(1), keepdims).shape(), (Shape{2, 1}));
  trial.run();
}

}  // namespace
}  // namespace andon::test
