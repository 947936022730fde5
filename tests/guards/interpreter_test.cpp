// The oracle of the other tests, against answers that were worked out without it.
#include <algorithm>

#include "codegen/passes/passes.hpp"
#include "tests/guards/checks.hpp"
#include "tests/support/oracle.hpp"

namespace andon::test {
namespace {

class Interpreter : public testing::Test {
 protected:
  Value given(const Tensor& data) {
    const std::string name = "x" + std::to_string(inputs_.size());
    inputs_[name] = data;
    return g.input(name, data.dtype(), Shape(data.shape().begin(), data.shape().end()));
  }
  Value given(const std::vector<float>& values, const Dims& shape, DType dtype = f32) {
    return given(Tensor::from(values, shape, dtype));
  }

  testing::AssertionResult gives(const Value& value, const std::vector<float>& expected) {
    const std::string name = "y" + std::to_string(g.outputs().size());
    g.output(name, value);
    const Tensor result = reference_outputs(g, inputs_).at(name).astype(f32);
    return matches(result.view({result.size()}), Tensor::from(expected, {std::ssize(expected)}));
  }

  Graph g;

 private:
  TensorMap inputs_;
};

TEST_F(Interpreter, ViewsConcatAndGatherMoveElements) {
  const Value x = given({0, 1, 2, 3, 4, 5}, {2, 3});
  EXPECT_TRUE(gives(reshape(transpose(x), {2, 3}), {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(gives(slice(x, 1, {}, {}, -2), {2, 0, 5, 3}));
  EXPECT_TRUE(gives(broadcast_to(slice(x, 1, 1, 2), {2, 2}), {1, 1, 4, 4}));
  EXPECT_TRUE(gives(concat({slice(x, 1, 2), x}, 1), {2, 0, 1, 2, 5, 3, 4, 5}));
  EXPECT_TRUE(gives(take(x, given({-1, 0}, {2}, i64), 1), {2, 0, 5, 3}));
  EXPECT_TRUE(gives(given(Tensor::from({1, 2, 3}, {3}).view({3}, {-1}, 2)), {3, 2, 1}));
}

TEST_F(Interpreter, ReducesScansAndContractsAlongAnyAxes) {
  const Value x = given({1, 2, 3, 4, 5, 6, 7, 8}, {2, 2, 2});
  EXPECT_TRUE(gives(sum(x, {0, 2}), {14, 22}));
  EXPECT_TRUE(gives(min(-x, 1), {-3, -4, -7, -8}));
  EXPECT_TRUE(gives(cumsum(x, 0), {1, 2, 3, 4, 6, 8, 10, 12}));
  EXPECT_TRUE(gives(matmul(x, transpose(x)), {5, 11, 11, 25, 61, 83, 83, 113}));
  EXPECT_TRUE(gives(max(given({1, kNan, 3, 4}, {2, 2}), 1), {kNan, 4}));
  EXPECT_TRUE(gives(matmul(given({}, {2, 0}), given({}, {0, 1})), {0, 0}));
}

TEST_F(Interpreter, IntegersAreExactAndWrap) {
  const Value big = given(Tensor::from_integers({(std::int64_t{1} << 60) + 1}, {1}));
  EXPECT_TRUE(gives(mod(big, 4), {1}));
  EXPECT_TRUE(gives(sum(given(Tensor::from_integers({2147483647, 2147483647}, {2}, i32))), {-2}));
}

TEST_F(Interpreter, KeepsDoublesPrecisionWithinTheRangeOfF32) {
  const Value one = given({1}, {});
  const Value huge = given({1e30F}, {});
  EXPECT_TRUE(gives(one + given({0x1p-30F}, {}) - one, {0x1p-30F}));
  EXPECT_TRUE(gives(huge * huge / huge, {kInf}));
  EXPECT_TRUE(gives(log(exp(given({-200}, {}))), {-kInf}));
}

TEST_F(Interpreter, CastsAndComparisonsSeeWhatF32Would) {
  const Value seven = given({0.7F}, {}) * 10;
  EXPECT_TRUE(gives(cast(seven, i32), {7}));
  EXPECT_TRUE(gives(seven < 7, {0}));
}

TEST_F(Interpreter, F16RoundsOnlyAtACastOrAnOutput) {
  const Value x = given({300}, {}, f16);
  EXPECT_TRUE(gives(x * x / x, {300}));
  EXPECT_TRUE(gives(x * x, {kInf}));
  EXPECT_TRUE(gives(cast(cast(given({2049}, {}), f16), f32), {2048}));
}

TEST(Oracle, KeepsWhatTheSimplifierRemoves) {
  Graph g;
  g.output("y", neg(neg(g.input("x", f32, {3}))));
  const auto negations = [](const ir::Graph& graph) {
    return std::ranges::count_if(
        graph.nodes, [](const ir::Node& node) { return is_map(node, ir::ScalarOp::neg); });
  };
  EXPECT_EQ(negations(codegen::simplify(*ir::GraphAccess::graph(g), false)), 0);
  EXPECT_EQ(negations(oracle_graph(g, Precision::exact)), 2);
}

TEST(Oracle, ComputesABranchThatTheSimplifierDrops) {
  Graph g;
  const Value x = g.input("x", f32, {1});
  g.output("y", where(g.scalar(1, boolean), x, take(x, g.input("i", i64, {1}), 0)));
  const TensorMap inputs{{"x", Tensor::full(f32, {1}, 2)}, {"i", Tensor::full(i64, {1}, 5)}};
  EXPECT_EQ(compile(g, {.device = "reference"})(inputs)["y"].at({0}), 2);
  EXPECT_TRUE(fails([&] { reference_outputs(g, inputs); }, ErrorKind::index, {"index 5"}));
}

TEST(Oracle, RoundsAProductsOperandsAsThePrecisionSays) {
  Graph g;
  g.output("y", matmul(g.input("a", f32, {1, 1}), g.weight("b", Tensor::full(f32, {1, 1}, 1))));
  const TensorMap inputs{{"a", Tensor::full(f32, {1, 1}, 2049)}};
  EXPECT_EQ(reference_outputs(g, inputs).at("y").at({0, 0}), 2049);
  EXPECT_EQ(reference_outputs(g, inputs, {.precision = Precision::f16}).at("y").at({0, 0}), 2048);
}

}  // namespace
}  // namespace andon::test
