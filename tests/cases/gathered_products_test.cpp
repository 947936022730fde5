// Products whose operands are picked by indices, as in a mixture of experts.
#include "andon/inspect.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class GatheredProducts : public OnPath {};
ANDON_ON_PATHS(GatheredProducts, all_paths());

TEST_P(GatheredProducts, APickedMatrixIsReadInPlace) {
  for (const int rows : {1, 70}) {
    Trial trial(path());
    const DType dtype = path().matrix_type();
    const Value picked = take(trial.weight({3, 48, 40}, dtype), trial.input({5}, i32, -3, 2), 0);
    trial.check(matmul(trial.input({5, rows, 48}, dtype), picked));
    trial.run();
    EXPECT_EQ(trial.kernels(), "matmul");
  }
}

// Tensors end at a page that can't be read, so looking ahead to a fifth index would crash.
TEST_P(GatheredProducts, NoIndexIsReadPastTheLast) {
  Trial trial(path());
  const Value picked = take(trial.input({3, 9, "columns"}), trial.input({4}, i32, 0, 2), 0);
  trial.check(matmul(trial.input({4, 20, 9}), picked));
  trial.run({{"columns", 12}});
}

TEST_P(GatheredProducts, PickedRowsAreReadInPlaceUnlessEachIsReadManyTimes) {
  for (const int rows : {2, 40}) {
    Trial trial(path());
    const Value picked = take(trial.input({50, 32}), trial.input({21}, i64, 0, 49), 0);
    trial.check(matmul(trial.input({rows, 32}), transpose(picked)));
    trial.run();
    EXPECT_EQ(trial.kernels(), rows == 2 ? "matmul" : "map matmul");
  }
}

TEST_P(GatheredProducts, OneQueryReadsThePagesOfACacheInPlace) {
  Trial trial(path());
  const Value pages = trial.input({"pages"}, i32, 0, 8);
  const auto read = [&] {
    const Value picked = take(trial.input({9, 16, 2, 32}), pages, 0);
    return transpose(reshape(picked, {"16 * pages", 2, 32}), {1, 0, 2});
  };
  const Value k = read();
  const Value v = read();
  trial.check(attention(trial.input({4, 1, 32}), k, v));
  trial.run({{"pages", 5}});
  EXPECT_EQ(trial.kernels(), "attention");
}

TEST_P(GatheredProducts, AnIndexOutOfRangeIsNamed) {
  for (const int width : {8, 128}) {
    Trial trial(path(), GuardMode::off);
    const Value picks = trial.given(Tensor::from_integers({0, 1, 3, 1}, {4}), Shape{"tokens"});
    const Value picked = take(trial.weight({3, width, width}), picks, 0);
    trial.check(matmul(trial.input({"tokens", 1, width}), picked));
    EXPECT_TRUE(fails([&] { trial.executable()(trial.inputs({{"tokens", 4}})); }, ErrorKind::index,
                      {"take", "index 3", "'x0' at [2]"}));
  }
}

TEST_P(GatheredProducts, GroupedTokensMayBeAnyNumberAndPickUnevenly) {
  for (const int last_picked : {0, 3}) {
    Trial trial(path());
    const DType dtype = path().matrix_type();
    const Value picks = trial.input({"tokens"}, i32, 0, last_picked);
    const Value picked = take(trial.weight({4, 128, 128}, dtype, -0.1, 0.1), picks, 0);
    trial.check(matmul(trial.input({"tokens", 1, 128}, dtype), picked));
    for (const int tokens : {0, 1, 37}) trial.run({{"tokens", tokens}});
  }
}

TEST_P(GatheredProducts, ManyTokensReadEachMatrixAFewTimesAndCopyNone) {
  Graph graph;
  const Value picked = take(graph.input("w", f32, {8, 512, 512}), graph.input("e", i64, {128}), 0);
  graph.output("y", matmul(graph.input("h", f32, {128, 1, 512}), picked));
  const PlanInfo plan = describe(graph, path().resolve());
  EXPECT_LT(plan.scratch_bytes, 8 * 512 * 512 * 4) << to_text(plan);
  const auto product = std::ranges::find(plan.kernels, "matmul", &KernelInfo::skeleton);
  ASSERT_NE(product, plan.kernels.end());
  EXPECT_EQ(product->extents, (Dims{23, 8, 512, 512}));
}

}  // namespace
}  // namespace andon::test
