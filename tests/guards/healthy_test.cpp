// Patterns that hold special values on purpose. None may trip a guard, or start a diagnosis.
#include <algorithm>
#include <cmath>

#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

class Healthy : public OnPath {
 protected:
  Outputs silent(const TensorMap& inputs) const {
    return expect_silent(g, path().options(), inputs);
  }
  Graph g;
};
ANDON_ON_PATHS(Healthy, one_path_a_backend());

Tensor row(const std::vector<float>& values) {
  return Tensor::from(values, {static_cast<std::int64_t>(values.size())});
}

TEST_P(Healthy, GemmWithABetaOfZeroIgnoresANanC) {
  g.output("y", gemm(g.input("a", f32, {3, 5}), g.input("b", f32, {5, 7}),
                     g.input("c", f32, {3, 7}), {.beta = 0}));
  const TensorMap inputs{{"a", Tensor::full(f32, {3, 5}, 1)},
                         {"b", Tensor::full(f32, {5, 7}, 1)},
                         {"c", Tensor::full(f32, {3, 7}, kNan)}};
  EXPECT_TRUE(matches(silent(inputs)["y"], Tensor::full(f32, {3, 7}, 5)));
  expect_silent(g, path().options(GuardMode::strict), inputs);
}

TEST_P(Healthy, AMaskPassesThroughEveryOpThatHandsItOn) {
  const Value mask = g.input("mask", f32, {4});
  const Value x = tanh(g.input("x", f32, {4}));
  g.output("copy", mask);
  g.output("added", (x + mask - x) * 0.5 / g.input("temperature", f32, {}));
  g.output("half", cast(mask, f16));
  g.output("chosen", where(x > 0, log(x), -kInf));
  g.output("joined", concat({x, slice(mask, 0, 1)}));
  g.output("taken", take(mask, g.arange(2), 0));
  g.output("least", min(minimum(x, maximum(mask, mask + x))));
  g.output("logs", log_softmax(x + mask));
  g.output("weighted", x + g.weight("bias", row({-kInf, 0, 0, 0})));
  const Outputs outputs = silent({{"mask", row({0, -kInf, 0, -kInf})},
                                  {"x", row({1, 2, 0, -1})},
                                  {"temperature", Tensor::full(f32, {}, 2)}});
  for (const auto& [name, output] : outputs) {
    EXPECT_GT(std::ranges::count(output.to_floats(), -kInf), 0) << name;
  }
}

TEST_P(Healthy, MasksOfMinusInfAndOfTheLowestFloatVanishInASoftmax) {
  const Value x = g.input("x", f32, {3});
  g.output("y", softmax(x + g.input("mask", f32, {3}) + g.input("again", f32, {3})));
  for (const float hidden : {-kInf, kLowest}) {
    const Tensor mask = row({0, hidden, 0});
    EXPECT_TRUE(matches(silent({{"x", row({1, 1, 1})}, {"mask", mask}, {"again", mask}})["y"],
                        row({0.5, 0, 0.5}), 1e-6));
  }
}

TEST_P(Healthy, AFullyMaskedRowThatTheGraphZeroes) {
  const Value x = g.input("x", f32, {3});
  const Value p = softmax(x);
  g.output("by_isnan", where(isnan(p), 0, p));
  g.output("by_all", where(all(eq(x, -kInf), -1, keepdims), 0, p));
  for (const auto& [name, output] : silent({{"x", row({-kInf, -kInf, -kInf})}})) {
    EXPECT_TRUE(matches(output, row({0, 0, 0}))) << name;
  }
}

TEST_P(Healthy, AnOverflowThatIsAbsorbed) {
  const Value x = g.input("x", f32, {2});
  g.output("sigmoid", 1 / (1 + exp(-x)));
  g.output("clamped", minimum(exp(x), 1));
  g.output("rectified", relu(x + x * 3e38) > 1);
  for (const auto& [name, output] : silent({{"x", row({-200, 200})}})) {
    EXPECT_TRUE(matches(output.astype(f32), row({0, 1}), 1e-6)) << name;
  }
}

TEST_P(Healthy, AGraphThatTestsForSpecialValuesOrRemovesThem) {
  const TensorMap inputs{{"x", row({kNan, kInf, -kInf, -1, 2})}};
  const std::vector<std::function<Value(const Value&)>> scrubbers{
      [](const Value& x) { return where(logical_or(isnan(x), abs(x) > 5), 0, x); },
      [](const Value& x) { return where(logical_or(ne(x, x), isinf(x)), 0, x); },
      [](const Value& x) { return where(abs(x) < kInf, x, 0); },
      [](const Value& x) { return where(logical_and(x > -kInf, x < kInf), x, 0); },
      [](const Value& x) { return cast(where(logical_or(isnan(x), isinf(x)), 0, x), i32); }};
  for (const auto& scrub : scrubbers) {
    g = Graph();
    g.output("y", scrub(g.input("x", f32, {5})));
    EXPECT_TRUE(matches(silent(inputs)["y"].astype(f32), row({0, 0, 0, -1, 2})));
  }
}

TEST_P(Healthy, AMinusInfThatIsMadeOnAMasksPathAndThenRemoved) {
  const Value w = g.input("w", f32, {3});
  const Value z = g.input("x", f32, {3}) + log(w);
  g.output("scrubbed", where(isinf(z), 0, z));
  g.output("avoided", where(w > 0, g.input("x2", f32, {3}) + log(w), 0));
  const Tensor x = row({1, 2, 3});
  for (const auto& [name, output] : silent({{"x", x}, {"x2", x}, {"w", row({1, 0, 1})}})) {
    EXPECT_TRUE(matches(output, row({1, 0, 3}), 1e-6)) << name;
  }
}

TEST_P(Healthy, AnUnguardedOutputAndTheModeOffLetANanOut) {
  const TensorMap inputs{{"x", row({-1})}};
  g.output("y", log(g.input("x", f32, {1})), unguarded);
  EXPECT_TRUE(std::isnan(silent(inputs)["y"].at({0})));
  g = Graph();
  g.output("y", log(g.input("x", f32, {1})));
  EXPECT_TRUE(std::isnan(expect_silent(g, path().options(GuardMode::off), inputs)["y"].at({0})));
}

}  // namespace
}  // namespace andon::test
