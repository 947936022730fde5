#include <cmath>
#include <thread>

#include "andon/log.hpp"
#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

using enum FaultKind;

class Actions : public OnPath {
 protected:
  void SetUp() override {
    OnPath::SetUp();
    set_log_sink([this](LogLevel, std::string_view message) {
      if (message.starts_with("guard:")) logged.emplace_back(message);
    });
  }
  void TearDown() override { set_log_sink({}); }

  Executable logging() const {
    Options options = path().options();
    options.action = GuardAction::log;
    return compile(g, options);
  }

  Graph g;
  std::vector<std::string> logged;
};
ANDON_ON_PATHS(Actions, one_path_a_backend());

TEST_P(Actions, AStopLeavesAGemmThatAccumulatesInPlaceUnchangedAndItRunsAgain) {
  g.output("y",
           gemm(g.input("a", f32, {9, 5}), g.input("b", f32, {5, 7}), g.input("c", f32, {9, 7})));
  const Executable executable = compile(g, path().options());
  const Tensor b = Tensor::full(f32, {5, 7}, 1);
  const Tensor good = Tensor::full(f32, {9, 5}, 1);
  const Tensor bad = planted(Tensor::full(f32, {9, 5}, 1), {{{8, 4}, kNan}});
  for (const std::string& place : {std::string("cpu"), executable.device()}) {
    const Tensor c = Tensor::full(f32, {9, 7}, 2).to(place);
    EXPECT_TRUE(
        names(stop_report(executable, {{"a", bad.to(place)}, {"b", b}, {"c", c}}, {{"y", c}}),
              {nan, "input", "a", {8, 4}}));
    EXPECT_TRUE(same_bits(c.to("cpu"), Tensor::full(f32, {9, 7}, 2)));
    executable({{"a", good}, {"b", b}, {"c", c}}, {{"y", c}});
    EXPECT_TRUE(same_bits(c.to("cpu"), Tensor::full(f32, {9, 7}, 7)));
  }
  EXPECT_TRUE(logged.empty());
}

TEST_P(Actions, LogReportsEachGuardOnceAndThenDiagnosesNoMore) {
  const Value x = g.input("x", f32, {2});
  g.output("logs", log(x));
  g.output("shifted", x + log(x + 1));
  g.output("mask", g.input("m", f32, {}) + 1);
  const Executable executable = logging();
  const auto call = [&](float first) {
    return executable({{"x", Tensor::from({first, 1}, {2})}, {"m", Tensor::full(f32, {}, -kInf)}});
  };
  EXPECT_TRUE(std::isnan(call(-0.5)["logs"].at({0})));
  ASSERT_EQ(executable.reports().size(), 1U);
  EXPECT_EQ(call(-1)["shifted"].at({0}), -kInf);
  const std::vector<GuardReport> reports = executable.reports();
  ASSERT_EQ(reports.size(), 2U);
  EXPECT_EQ(reports[0].output, "logs");
  EXPECT_EQ(reports[1].output, "shifted");

  const std::int64_t diagnoses = statistics().diagnoses;
  call(-1);
  EXPECT_EQ(statistics().diagnoses, diagnoses);
  EXPECT_EQ(logged, (std::vector{reports[0].message, reports[1].message}));
}

TEST_P(Actions, ThreadsThatTripOneGuardTogetherLogItOnce) {
  g.output("y", log(g.input("x", f32, {})));
  const Executable executable = logging();
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { executable({{"x", Tensor::full(f32, {}, -1)}}); });
    }
  }
  EXPECT_EQ(executable.reports().size(), 1U);
  EXPECT_EQ(logged.size(), 1U);
}

TEST_P(Actions, ABadIndexIsAnErrorEvenWithLog) {
  g.output("y", take(g.input("x", f32, {2}), g.input("i", i64, {}), 0));
  const TensorMap inputs{{"x", Tensor::full(f32, {2}, 1)}, {"i", Tensor::full(i64, {}, 2)}};
  EXPECT_TRUE(fails([&] { logging()(inputs); }, ErrorKind::index, {"index 2"}));
}

TEST_P(Actions, ATripCountsAsOneDiagnosis) {
  g.output("y", log(g.input("x", f32, {})));
  const std::int64_t before = statistics().diagnoses;
  EXPECT_TRUE(stop_report(compile(g, path().options()), {{"x", Tensor::full(f32, {}, -1)}}));
  EXPECT_EQ(statistics().diagnoses, before + 1);
}

}  // namespace
}  // namespace andon::test
