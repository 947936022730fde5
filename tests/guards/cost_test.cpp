// What a diagnosis costs, in elements interpreted and in what stays behind.
#include <algorithm>
#include <functional>
#include <memory>

#include "codegen/pipeline.hpp"
#include "engine/code_cache.hpp"
#include "engine/guards/elements/element_interpreter.hpp"
#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

class LongRows : public OnPath {
 protected:
  static constexpr std::int64_t kPoints = 96;
  static constexpr std::int64_t kLast = kPoints - 1;

  /// The differences of all pairs of points: 73,728 elements, which no kernel stores.
  Value differences() {
    g = Graph();
    const Value a = g.input("a", f32, {kPoints, 1, 8});
    return a - g.input("b", f32, {1, kPoints, 8});
  }

  /// Every difference is 1, but where the last element of `a` or of `b` takes part.
  static TensorMap points(double last_a, double last_b = 0) {
    return {{"a", planted(Tensor::full(f32, {kPoints, 1, 8}, 1), {{{kLast, 0, 7}, last_a}})},
            {"b", planted(Tensor::full(f32, {1, kPoints, 8}, 0), {{{0, kLast, 7}, last_b}})}};
  }

  GuardReport cheap_trip(const TensorMap& inputs, const Origin& origin) const {
    const Executable executable = compile(g, path().options());
    const std::int64_t before = engine::guards::interpreted_elements();
    const std::optional<GuardReport> report = stop_report(executable, inputs);
    EXPECT_LT(engine::guards::interpreted_elements() - before, 1000);
    EXPECT_TRUE(names(report, origin));
    EXPECT_TRUE(names(stop_report(compile(g, {.device = "reference"}), inputs), origin));
    return report.value_or(GuardReport{});
  }

  Graph g;
};
ANDON_ON_PATHS(LongRows, one_path_a_backend());

TEST_P(LongRows, AreNotInterpretedToFindANan) {
  const std::vector<std::function<Value(const Value&)>> totals{
      [](const Value& x) { return sum(x); },
      [](const Value& x) { return sqrt(mean(x)); },
      [](const Value& x) { return max(reshape(x, {kPoints, kPoints, 4, 2}), {0, 1, 3}); },
      [](const Value& x) { return matmul(reshape(x, {1, -1}), reshape(x + 1, {-1, 1})); },
      [](const Value& x) { return cumsum(reshape(x, {2, -1}), 1) * 0.5; },
      [](const Value& x) { return sum(where(x > 1, 1.0, 0.0)); },
      [](const Value& x) { return sum(tanh(guard(x))); }};
  for (const auto& total : totals) {
    const Value y = total(sqrt(differences()).named("root"));
    g.output("y", y);
    SCOPED_TRACE(g.to_text());
    cheap_trip(points(0.25, 0.5), {FaultKind::nan, "sqrt", "root", {kLast, kLast, 7}});
  }
}

TEST_P(LongRows, AreNotInterpretedToFindAnInputAnInfinityOrAnOverflow) {
  Value y = sum(sqrt(abs(differences())));
  g.output("y", y);
  cheap_trip(points(kNan), {FaultKind::nan, "input", "a", {kLast, 0, 7}});
  cheap_trip(points(1, -kInf), {FaultKind::negative_inf, "input", "b", {0, kLast, 7}});

  y = sum(log(differences()).named("l"));
  g.output("y", y);
  cheap_trip(points(0.5, 0.5), {FaultKind::negative_inf, "log", "l", {kLast, kLast, 7}});

  y = sum(differences()).named("total");
  g.output("y", y);
  const GuardReport report =
      cheap_trip(points(-1e37), {FaultKind::negative_inf, "sum", "total", {}});
  EXPECT_TRUE(contains(report.message, "73728 terms, the largest -1e+37"));
  EXPECT_TRUE(contains(report.cause, "overflow: -9.6e+38"));
}

TEST_P(LongRows, OfAProductAreSilentInStrictMode) {
  const Value x = g.input("x", f32, {1'000'000});
  g.output("y", matmul(x, x));
  const Outputs outputs = expect_silent(g, path().options(GuardMode::strict),
                                        {{"x", Tensor::full(f32, {1'000'000}, 0.1)}});
  EXPECT_TRUE(matches(outputs["y"], Tensor::full(f32, {}, 1e4), 2e-6));
}

/// A compiler, as an executable has one, for a graph whose every diagnosis needs another plan.
class RepeatedTrips : public testing::Test {
 protected:
  static ir::Graph graph() {
    Graph g;
    const Value x = g.input("x", f32, {Size::named("n")});
    g.output("y", sum(where(sqrt(x) > 1, x, 0)));
    return *ir::GraphAccess::graph(g);
  }

  /// The plan of a diagnosis that stores the compared value that many times.
  std::shared_ptr<const ir::Plan> plan(std::size_t copies) {
    const std::vector also(copies, compiler.prepared().nodes.back().operands[0]);
    return compiler.compile({}, {.sizes = {{"n", 4}}, .threads = 1}, also).sized->plan;
  }

  Target target = device_target("cpu", "");
  codegen::Compiler compiler{graph(), {}, target, engine::cached_code(target)};
};

TEST_F(RepeatedTrips, ShareOnePlan) {
  const std::shared_ptr<const ir::Plan> first = plan(1);
  EXPECT_EQ(plan(1), first);
  EXPECT_NE(plan(2), first);
}

TEST_F(RepeatedTrips, LeaveNoKernelBehindWhenTheirPlanIsDropped) {
  const codegen::CodeSource source = engine::cached_code(target);
  std::vector<std::weak_ptr<const ir::Kernel>> kernels;
  for (int i = 0; i < 300; ++i) {
    const auto made = std::make_shared<const ir::Plan>(codegen::make_plan(compiler.prepared()));
    codegen::make_module(codegen::size_plan(made, target, {.sizes = {{"n", 4}}, .threads = 1}),
                         target, source);
    kernels.push_back(made->steps.front().kernel);
  }
  EXPECT_LT(std::ranges::count(kernels, false, &std::weak_ptr<const ir::Kernel>::expired), 100);
}

}  // namespace
}  // namespace andon::test
