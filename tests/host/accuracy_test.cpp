// ANDON_TEST_EVERY_FLOAT=1 checks exp, log, tanh and erf on every f32, which takes minutes a path.
#include <array>
#include <cmath>
#include <cstdio>
#include <numbers>

#include "tests/support/environment.hpp"
#include "tests/support/range.hpp"
#include "tests/support/trial.hpp"
#include "tests/support/ulps.hpp"

namespace andon::test {
namespace {

struct Function {
  ir::ScalarOp op;
  Value (*graph)(const Operand&);
  double (*exact)(double);
  std::string name() const { return std::string(ir::info(op).name); }
};
const std::array<Function, 6> kFunctions{{{ir::ScalarOp::exp, exp, ::exp},
                                          {ir::ScalarOp::log, log, ::log},
                                          {ir::ScalarOp::tanh, tanh, ::tanh},
                                          {ir::ScalarOp::erf, erf, ::erf},
                                          {ir::ScalarOp::sin, sin, ::sin},
                                          {ir::ScalarOp::cos, cos, ::cos}}};

Executable compiled(const Function& function, const Path& path) {
  Graph graph;
  graph.output("y", function.graph(graph.input("x", f32, {"n"})));
  return compile(graph, path.options(GuardMode::off));
}

/// Both ends of every binade, with the zeros and infinities; all of f32 thinly; 2^-8 to 128
/// densely.
std::vector<Tensor> samples() {
  return {floats_by_bits(0, 1U << 23, 512), floats_by_bits(~0U, 1U << 23, 512),
          floats_by_bits(1, 16381, 1 << 18), floats_by_bits(0x3b800000, 479, 1 << 18),
          floats_by_bits(0xbb800000, 479, 1 << 18)};
}

class CpuAccuracy : public OnPath {};
ANDON_ON_PATHS(CpuAccuracy, cpu_paths());

TEST_P(CpuAccuracy, FunctionsAreWithinFourUlpsOnASample) {
  for (const Function& function : kFunctions) {
    const Executable executable = compiled(function, path());
    WorstError worst;
    for (const Tensor& x : samples()) worst.include(x, executable({{"x", x}})["y"], function.exact);
    EXPECT_LE(worst.ulps, 4) << function.name() << " at " << worst.at;
  }
}

TEST_P(CpuAccuracy, FunctionsAreWithinFourUlpsOnEveryFloat) {
  if (environment("ANDON_TEST_EVERY_FLOAT") != "1")
    GTEST_SKIP() << "needs ANDON_TEST_EVERY_FLOAT=1";
  constexpr std::int64_t kBlock = 1 << 14;
  for (const Function& function : std::span(kFunctions).first(4)) {
    const Executable executable = compiled(function, path());
    WorstError worst;
    for (std::int64_t first = 0; first <= UINT32_MAX; first += kBlock) {
      const Tensor x = floats_by_bits(static_cast<std::uint32_t>(first), 1, kBlock);
      worst.include(x, executable({{"x", x}})["y"], function.exact);
    }
    std::printf("%s: %.3f ULP at %.9g\n", function.name().c_str(), worst.ulps, worst.at);
    std::fflush(stdout);
    EXPECT_LE(worst.ulps, 4) << function.name();
  }
}

TEST_P(CpuAccuracy, PowIsWithinTwoUlpsAndModIsExact) {
  constexpr std::int64_t kCount = 50'000;
  const Tensor bases = floats_by_bits(1, 0x7f800000 / kCount, kCount);
  const std::vector<float> a = bases.to_floats();
  Random random(1);
  // Exponents that take each base anywhere from underflow to overflow.
  const Tensor powers =
      tabulate(f32, {kCount}, [&](auto i) { return random.real(-152, 127) / std::log2(a[i]); });
  const Tensor divisors = floats_by_bits(1, 0x9e3779b9, kCount);

  Graph graph;
  const Value x = graph.input("a", f32, {kCount});
  graph.output("pow", pow(x, graph.input("power", f32, {kCount})));
  graph.output("mod", mod(x, abs(graph.input("divisor", f32, {kCount}))));
  const Outputs y = compile(graph, path().options(GuardMode::off))(
      {{"a", bases}, {"power", powers}, {"divisor", divisors}});
  const std::vector<float> b = powers.to_floats();
  const std::vector<float> c = divisors.to_floats();
  const std::vector<float> raised = y["pow"].to_floats();
  const std::vector<float> left = y["mod"].to_floats();
  for (std::size_t i = 0; i < a.size(); ++i) {
    ASSERT_LE(ulps(raised[i], std::pow(double{a[i]}, b[i])), 2) << a[i] << " ^ " << b[i];
    ASSERT_EQ(ulps(left[i], std::fmod(a[i], c[i])), 0) << a[i] << " % " << c[i];
  }
}

TEST_P(CpuAccuracy, SoftmaxKeepsTheDigitsOfSmallProbabilities) {
  constexpr std::int64_t kRows = 8000;
  const Tensor x = tabulate(f32, {kRows, 2}, [](auto i) { return i % 2 == 0 ? 0 : -0.005 * i; });
  Graph graph;
  graph.output("y", softmax(graph.input("x", f32, {kRows, 2})));
  const Tensor y = compile(graph, path().options())({{"x", x}})["y"];
  for (std::int64_t row = 0; row < kRows; ++row) {
    const double gap = -x.at({row, 1});
    const double exact = 1 / (1 + std::exp(gap));
    ASSERT_LE(ulps(static_cast<float>(y.at({row, 1})), exact), 7 + gap) << gap;
  }
}

class VulkanAccuracy : public OnPath {};
ANDON_ON_PATHS(VulkanAccuracy, vulkan_paths());

TEST_P(VulkanAccuracy, FunctionsAreWithinVulkansBounds) {
  const Tensor x = floats_by_bits(0, 262'139, 1 << 14);
  const std::vector<float> arguments = x.to_floats();
  for (const Function& function : kFunctions) {
    const std::vector<float> y = compiled(function, path())({{"x", x}})["y"].to_floats();
    for (std::size_t i = 0; i < y.size(); ++i) {
      // A device may take a subnormal number for zero.
      if (std::fpclassify(arguments[i]) == FP_SUBNORMAL) continue;
      const std::array operand{Range::of({.real = arguments[i]}, f32)};
      const Range allowed = map_ranges(function.op, f32, f32, operand);
      ASSERT_TRUE(allowed.holds({.real = y[i]}, f32))
          << function.name() << "(" << arguments[i] << ") is " << y[i] << ", and should be "
          << allowed.to_string(f32);
    }
  }
}

TEST_P(VulkanAccuracy, SineAndCosineKeepTheirDigitsNearTheirZeros) {
  const Tensor x = tabulate(f32, {6000}, [](auto i) { return i * std::numbers::pi / 2; });
  for (const Function& function : std::span(kFunctions).last(2)) {
    WorstError worst;
    worst.include(x, compiled(function, path())({{"x", x}})["y"], function.exact);
    EXPECT_LE(worst.ulps, 4) << function.name() << " at " << worst.at;
  }
}

}  // namespace
}  // namespace andon::test
