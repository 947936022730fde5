#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Views : public OnPath {};
ANDON_ON_PATHS(Views, all_paths());

TEST_P(Views, TransposeIsExactAtEveryEdge) {
  Trial trial(path());
  trial.check(transpose(trial.input({2, "m", "n"})), 0);
  for (const std::int64_t m : {0, 1, 17, 64, 131}) {
    for (const std::int64_t n : {1, 15, 64, 67}) trial.run({{"m", m}, {"n", n}});
  }
  EXPECT_EQ(trial.kernels(), "map");
}

TEST_P(Views, TransposeMovesEveryType) {
  Trial trial(path());
  for (const DType dtype : {f16, i64, boolean}) {
    trial.check(transpose(trial.input({35, 67}, dtype, -1000, 1000)), 0);
  }
  trial.run();
}

TEST_P(Views, AnyAxesPermute) {
  Trial trial(path());
  const Value x = trial.input({3, 17, 2, 33});
  trial.check(transpose(x, {3, 1, 0, 2}), 0);
  trial.check(transpose(x, {0, 2, 1, 3}), 0);
  const Value square = trial.input({37, 37});
  trial.check(square - transpose(square) * trial.input({37}));
  trial.run();
}

TEST_P(Views, ReshapeRegroupsAPermutedValue) {
  Trial trial(path());
  const Value x = trial.input({"n", 6, 10});
  trial.check(reshape(transpose(x, {1, 0, 2}), {4, -1, 5}) + 1);
  trial.check(transpose(reshape(transpose(x), {-1, 4})), 0);
  for (const std::int64_t n : {1, 7}) trial.run({{"n", n}});
}

TEST_P(Views, SlicesClampStepAndReverse) {
  Trial trial(path());
  const Value x = trial.input({"n", 21});
  trial.check(slice(slice(x, 0, 1, -1, 2), 1, {}, {}, -3), 0);
  trial.check(narrow(slice(x, 0, -3, 100), 1, 5, 16) * 2);
  for (const std::int64_t n : {0, 1, 2, 12}) trial.run({{"n", n}});
}

TEST_P(Views, CostAKernelOnlyAsOutputs) {
  Trial trial(path());
  const Value x = trial.input({4, 1, 6});
  trial.check(exp(slice(reshape(transpose(broadcast_to(x, {4, 5, 6})), {24, 5}), 0, 2, 20)));
  trial.run();
  EXPECT_EQ(trial.kernels(), "map");
}

TEST_P(Views, OneValueMayBeSeveralOutputs) {
  Trial trial(path());
  const Value x = trial.input({5, 3});
  const Value y = x + 1;
  for (const Value& output : {x, y, y, transpose(y), reshape(y, {15})}) trial.check(output);
  trial.run();
}

TEST_P(Views, ConcatAppendsToACacheOfAnyLength) {
  Trial trial(path());
  trial.check(concat({trial.input({2, "past", 9}), trial.input({2, "new", 9}) * 2}, 1));
  for (const std::int64_t past : {0, 1, 30}) {
    for (const std::int64_t added : {0, 3}) trial.run({{"past", past}, {"new", added}});
  }
}

TEST_P(Views, ConcatRotatesHalvesAndJoinsManyParts) {
  Trial trial(path());
  const Value x = trial.input({7, 26});
  trial.check(x * trial.input({26}) + concat({-slice(x, 1, 13), slice(x, 1, 0, 13)}, 1));
  std::vector<Operand> parts;
  parts.reserve(20);
  for (int i = 0; i < 20; ++i) parts.emplace_back(slice(x, 1, i, i + i % 3));
  trial.check(concat(parts, -1), 0);
  trial.run();
}

TEST_P(Views, TakePicksAlongAnyAxis) {
  Trial trial(path());
  const Value table = trial.weight({11, 19});
  const Value ids = trial.input({2, "n"}, i64, -11, 10);
  trial.check(take(table, ids, 0) + trial.input({"n", 19}));
  trial.check(take(trial.input({3, 11}, f16), cast(ids, i32), 1), 0);
  trial.check(take_along_axis(trial.input({2, 11}, i32, -99, 99), ids, 1));
  for (const std::int64_t n : {0, 1, 21}) trial.run({{"n", n}});
}

TEST_P(Views, TakeRefusesAnIndexOutOfRange) {
  Graph graph;
  graph.output("y", take(graph.input("x", f32, {5, 2}), graph.input("ids", i64, {3}), 0));
  const Executable lookup = compile(graph, path().options(GuardMode::off));
  const Tensor x = tabulate(f32, {5, 2}, [](std::int64_t i) { return static_cast<double>(i); });
  const Tensor expected = Tensor::from({0, 1, 8, 9, 2, 3}, {3, 2});
  const auto pick = [&](std::int64_t index) {
    const TensorMap inputs{{"x", x}, {"ids", Tensor::from_integers({0, index, 1}, {3})}};
    return run_fenced(lookup, inputs, {{"y", expected}}).at("y");
  };
  for (const std::int64_t index : Dims{5, -6, (std::int64_t{1} << 32) + 1, INT64_MIN}) {
    EXPECT_TRUE(fails([&] { pick(index); }, ErrorKind::index, {"ids", std::to_string(index)}));
  }
  EXPECT_TRUE(matches(pick(-1), expected));
}

TEST_P(Views, AnEmbeddingRefusesANegativeIndex) {
  Trial trial(path());
  const Value ids = trial.given(Tensor::from_integers({-1}, {1}));
  trial.check(take(trial.weight({5, 2}), ids, 0, NegativeIndex::error));
  EXPECT_TRUE(fails([&] { trial.executable()(trial.inputs()); }, ErrorKind::index, {"-1"}));
}

TEST_P(Views, TakeFromAnEmptyTableReadsNothing) {
  Trial trial(path());
  trial.check(take(trial.input({"n", 4}), trial.input({3}, i32, 0, 0), 0));
  const TensorMap like{{"y0", Tensor::empty(f32, {3, 4})}};
  EXPECT_TRUE(fails([&] { run_fenced(trial.executable(), trial.inputs({{"n", 0}}), like); },
                    ErrorKind::index));
}

}  // namespace
}  // namespace andon::test
