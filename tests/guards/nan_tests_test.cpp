// A test for NaN excuses the elements that it tests, and no others.
#include <functional>

#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

class PartialTests : public OnPath {
 protected:
  static TensorMap nan_at(const Dims& index) {
    return {{"x", planted(Tensor::full(f32, {2, 3}, 1), {{index, kNan}})}};
  }

  void expect_excused(const Dims& index) const {
    for (const Options& options : {path().options(), Options{.device = "reference"}}) {
      const std::optional<GuardReport> report = stop_report(compile(g, options), nan_at(index));
      EXPECT_FALSE(report) << report.value_or(GuardReport{}).message;
    }
  }

  Value start() {
    g = Graph();
    return g.input("x", f32, {2, 3});
  }

  Graph g;
};
ANDON_ON_PATHS(PartialTests, one_path_a_backend());

Value first_row(const Value& x) { return slice(x, 0, 0, 1); }

TEST_P(PartialTests, AnArgmaxOfOneElementIsNone) {
  const Value x = start();
  g.output("y", argmax(reshape(x, {2, 3, 1}), -1));
  expect_trip(g, path().options(), nan_at({1, 2}), {FaultKind::nan, "input", "x", {1, 2}});
}

TEST_P(PartialTests, ExcuseOnlyTheElementsThatTheyTest) {
  const std::vector<std::function<Value(const Value&)>> tests{
      [](const Value& x) { return isnan(first_row(x)); },
      [](const Value& x) { return first_row(isnan(x)); },
      [](const Value& x) { return first_row(any(ne(x, x), -1)); },
      [](const Value& x) { return first_row(where(isnan(x), 0, x)); },
      [](const Value& x) { return abs(slice(reshape(transpose(x * 2), {6}), 0, 0, 6, 2)) < kInf; },
      [&](const Value& x) { return isnan(take(x, g.arange(1), 0)); }};
  for (const auto& test : tests) {
    const Value x = start();
    g.output("positive", x > 0);
    g.output("bad", test(x));
    SCOPED_TRACE(g.to_text());
    const Origin untested{FaultKind::nan, "input", "x", {1, 2}};
    expect_trip(g, path().options(), nan_at({1, 2}), untested);
    expect_trip(g, path().options(), {{"x", planted(nan_at({0, 1})["x"], {{{1, 2}, kNan}})}},
                untested);
    expect_excused({0, 2});
  }
}

TEST_P(PartialTests, AddUp) {
  const Value x = start();
  g.output("whole", cast(x, i32));
  g.output("first", isnan(first_row(x)));
  g.output("second", isnan(slice(x, 0, 1)));
  expect_excused({0, 0});
  expect_excused({1, 2});
}

TEST_P(PartialTests, ThatCoverTheComparisonStartNoDiagnosis) {
  const std::vector<std::function<Value(const Value&)>> graphs{
      [](const Value& x) { return logical_or(isnan(first_row(x)), first_row(x) > 0); },
      [](const Value& x) { return logical_or(isnan(x), first_row(x) > 0); },
      [](const Value& x) { return first_row(logical_or(isnan(x), x > 0)); },
      [](const Value& x) { return logical_or(any(isnan(x)), concat({x, -x}) > 0); },
      [](const Value& x) { return logical_or(any(isnan(concat({x, exp(x)}))), x > 0); }};
  for (const auto& build : graphs) {
    const Value y = build(start());
    g.output("y", y);
    expect_silent(g, path().options(), nan_at({0, 1}));
  }
}

}  // namespace
}  // namespace andon::test
