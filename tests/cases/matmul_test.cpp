#include "andon/inspect.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Matmul : public OnPath {
 protected:
  static DType operand() { return path().matrix_type(); }
};
ANDON_ON_PATHS(Matmul, all_paths());

/// Small whole numbers, whose products and sums are exact in any order.
Value whole(Trial& trial, const Dims& shape, DType dtype) {
  const std::uint64_t seed = trial.graph.inputs().size();
  return trial.given(random_tensor(i32, shape, seed, -3, 3).astype(dtype));
}

TEST_P(Matmul, IsExactAtEveryEdge) {
  Graph graph;
  const Value a = graph.input("a", operand(), {"m", "k"});
  graph.output("y", matmul(a, graph.input("b", operand(), {"k", "n"}), {.dtype = f32}));
  const Executable product = compile(graph, path().options());
  const Dims sizes{1, 15, 17, 33, 129};
  for (const std::int64_t m : sizes) {
    for (const std::int64_t n : sizes) {
      for (const std::int64_t k : sizes) {
        const TensorMap inputs{{"a", random_tensor(i32, {m, k}, 1, -3, 3).astype(operand())},
                               {"b", random_tensor(i32, {k, n}, 2, -3, 3).astype(operand())}};
        const TensorMap expected = reference_outputs(graph, inputs);
        ASSERT_TRUE(matches(run_fenced(product, inputs, expected).at("y"), expected.at("y")))
            << m << " x " << k << " by " << k << " x " << n;
      }
    }
  }
}

TEST_P(Matmul, AnEmptyInnerSizeGivesZeros) {
  Trial trial(path());
  trial.expect(matmul(trial.input({3, 0}), trial.input({0, 5})), {0});
  const Value named = matmul(trial.input({"m", "k"}, operand()), trial.input({"k", 5}, operand()));
  trial.expect(named + 1, {1});
  trial.run({{"m", 3}, {"k", 0}});
  trial.run({{"m", 0}, {"k", 3}});
}

TEST_P(Matmul, ReadsTransposedOperandsInPlace) {
  Trial trial(path());
  const Value a = whole(trial, {37, 70}, operand());
  const Value b = whole(trial, {45, 37}, operand());
  trial.check(matmul(transpose(a), transpose(b)), 0);
  trial.check(matmul(a, transpose(whole(trial, {19, 70}, operand()))), 0);
  trial.run();
  EXPECT_EQ(trial.kernels(), "matmul matmul");
}

TEST_P(Matmul, BatchesBroadcast) {
  Trial trial(path());
  const Value a = whole(trial, {2, 1, 18, 20}, operand());
  trial.check(matmul(a, whole(trial, {3, 20, 9}, operand())), 0);
  trial.run();
  EXPECT_EQ(trial.kernels(), "matmul");
}

TEST_P(Matmul, VectorsAndIntegersMultiply) {
  Trial trial(path());
  const Value vector = whole(trial, {301}, operand());
  trial.check(matmul(vector, whole(trial, {301, 70}, operand())), 0);
  trial.check(matmul(whole(trial, {70, 301}, operand()), vector), 0);
  trial.check(matmul(vector, vector), 0);
  trial.check(matmul(whole(trial, {4, 9}, i64), whole(trial, {9, 5}, i64)));
  trial.run();
}

TEST_P(Matmul, WeightsServeAnyNumberOfRows) {
  Trial trial(path());
  const Value x = trial.input({2, "rows", 70}, operand());
  trial.check(matmul(x, transpose(trial.weight({101, 70}, operand()))));
  for (const std::int64_t rows : {1, 3, 70, 1}) trial.run({{"rows", rows}});
}

TEST_P(Matmul, CrossesCacheBlocksOnSeveralThreads) {
  Trial trial(path());
  trial.options.threads = 3;
  const Value a = whole(trial, {150, 1100}, operand());
  trial.check(relu(matmul(a, whole(trial, {1100, 270}, operand()))), 0);
  trial.run();
}

TEST_P(Matmul, ALongInnerSizeIsSummedBeforeTheEpilogue) {
  Trial trial(path());
  trial.options.threads = 4;
  const Value a = whole(trial, {17, 9001}, operand());
  trial.check(abs(matmul(a, whole(trial, {9001, 18}, operand()), {.dtype = f32})) + 1, 0);
  trial.run();
}

TEST_P(Matmul, F32IsNotRoundedUnlessAsked) {
  const Tensor a = Tensor::full(f32, {32, 32}, 1 + 0x1p-15);
  const Tensor b = Tensor::full(f32, {32, 32}, 1);
  for (const Precision precision : {Precision::exact, Precision::f16, Precision::bf16}) {
    Trial trial(path());
    trial.options.precision = precision;
    trial.expect(matmul(trial.given(a), trial.given(b)),
                 {precision == Precision::exact ? 32 + 0x1p-10 : 32});
    trial.run();
  }
}

TEST_P(Matmul, NarrowOperandsAccumulateInF32) {
  Trial trial(path());
  const Value a = trial.given(Tensor::full(f16, {32, 512}, 16));
  trial.expect(matmul(a, trial.given(Tensor::full(f16, {512, 32}, 16)), {.dtype = f32}), {131072});
  const Tensor halves = tabulate(f16, {512, 32}, [](auto i) { return i / 32 < 256 ? 16 : -16; });
  trial.expect(matmul(a, trial.given(halves)), {0});
  trial.check(matmul(trial.input({33, 67}, bf16), trial.weight({67, 35}, bf16), {.dtype = f32}));
  trial.run();
}

TEST_P(Matmul, GemmScalesAndAdds) {
  Trial trial(path());
  const Value a = trial.given(Tensor::full(operand(), {3, 5}, 1));
  const Value b = trial.given(Tensor::full(operand(), {5, 7}, 1));
  trial.expect(gemm(a, b, trial.given(Tensor::full(operand(), {3, 7}, kNan)), {.beta = 0}), {5});
  trial.check(gemm(trial.input({20, 5}, operand()), b, trial.input({7}, operand()),
                   {.alpha = -0.5, .beta = 3}));
  trial.run();
  EXPECT_EQ(trial.kernels(), "matmul matmul");
}

TEST_P(Matmul, TakesBiasActivationResidualCastAndAPermutedStore) {
  Trial trial(path());
  const Value x = trial.input({2, "n", 40}, operand());
  const Value product = matmul(x, trial.weight({40, 48}, operand()), {.dtype = f32});
  const Value y = cast(gelu(product + trial.weight({48})) + trial.input({2, "n", 48}), f16);
  trial.check(transpose(reshape(y, {2, "n", 3, 16}), {0, 2, 1, 3}));
  for (const std::int64_t n : {1, 37}) trial.run({{"n", n}});
  EXPECT_EQ(trial.kernels(), "matmul");
}

TEST_P(Matmul, TakesCheapProducersIntoItsLoads) {
  Trial trial(path());
  // Each producer maps 0 to a nonzero value, so padding that passed through it would change the
  // sum.
  const Value a = whole(trial, {19, 21}, operand()) + 1;
  const Value b = cast(whole(trial, {21, 23}, i32), operand()) - 2;
  trial.check(matmul(a, b), 0);
  trial.run();
  EXPECT_EQ(trial.kernels(), "matmul");
}

TEST_P(Matmul, InfinityAndNanStayInTheirRowAndColumn) {
  Trial trial(path(), GuardMode::off);
  const Tensor a = tabulate(operand(), {18, 19}, [](auto i) { return i == 37 ? kInf : 1; });
  const Tensor b = tabulate(operand(), {19, 17}, [](auto i) { return i == 16 ? kNan : 1; });
  trial.check(matmul(trial.given(a), trial.given(b)), 0);
  trial.run();
}

TEST_P(Matmul, TakesAnyRowStride) {
  Graph graph;
  graph.output("y", matmul(graph.input("a", f16, {32, 32}), graph.input("b", f16, {32, 32})));
  const Executable product = compile(graph, path().options());
  const Tensor identity = tabulate(f16, {32, 32}, [](auto i) { return i % 33 == 0 ? 1 : 0; });
  for (const std::int64_t stride : {32, 33, 36, 40}) {
    const Tensor rows = tabulate(f16, {32, stride}, [&](std::int64_t i) {
      const std::int64_t value = i / stride * 32 + i % stride;
      return static_cast<double>(value);
    });
    const Tensor a = rows.view({32, 32}, {stride, 1});
    EXPECT_TRUE(matches(run_fenced(product, {{"a", a}, {"b", identity}}, {{"y", a}}).at("y"), a))
        << "stride " << stride;
    const Tensor resident = rows.to(path().device).view({32, 32}, {stride, 1});
    const std::string method =
        describe(product, {{"a", resident}, {"b", identity}}).kernels.at(0).method;
    EXPECT_EQ(method.starts_with("cooperative matrix"), path().is_cooperative()) << method;
  }
}

TEST_P(Matmul, AForcedTilingChangesTheCodeAndNotTheResult) {
  const Tiling chosen = choose_tiling(path().resolve(), {150, 140, 130, operand()});
  Tiling other = chosen;
  other.macro.m = other.midi.m;
  other.macro.n = other.midi.n;
  if (!path().is_vulkan()) other.micro.m = other.midi.m = other.macro.m = 3;
  if (other == chosen) other.macro.k = other.midi.k = other.micro.k = chosen.macro.k / 2;

  std::vector<std::string> code;
  for (const Tiling& tiling : {chosen, other}) {
    Trial trial(path());
    trial.options.tiling = tiling;
    const Value a = whole(trial, {150, 130}, operand());
    trial.check(matmul(a, whole(trial, {130, 140}, operand())), 0);
    trial.run();
    EXPECT_EQ(describe(trial.executable(), trial.inputs()).kernels.at(0).tiles, tiling);
    const TemporaryFolder folder;
    dump(trial.executable(), trial.inputs(), folder.path());
    code.push_back(folder.text_of(path().is_vulkan() ? ".comp" : ".ll"));
    EXPECT_FALSE(code.back().empty());
  }
  EXPECT_TRUE(code[0] != code[1]);
}

}  // namespace
}  // namespace andon::test
