#include <cmath>
#include <new>

#include "engine/guards/monitor.hpp"
#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

using enum FaultKind;

class Diagnosis : public OnPath {
 protected:
  GuardReport trip(const TensorMap& inputs, const Origin& origin) const {
    return expect_trip(g, options, inputs, origin);
  }
  Graph g;
  Options options = path().options();
};
ANDON_ON_PATHS(Diagnosis, one_path_a_backend());

/// What depends on the code that holds the guard runs on every path.
class Kernels : public Diagnosis {};
ANDON_ON_PATHS(Kernels, all_paths());

Tensor ones(const Dims& shape, DType dtype = f32) { return Tensor::full(dtype, shape, 1); }

TEST_P(Kernels, FindTheBadElementFirstInTheMiddleAndLast) {
  const Value x = g.input("x", f32, {1003});
  g.output("logs", log(x).named("l"));
  g.output("exps", exp(x).named("e"));
  for (const std::int64_t at : {0, 517, 1002}) {
    GuardReport report =
        trip({{"x", planted(ones({1003}), {{{at}, -1}})}}, {nan, "log", "l", {at}});
    EXPECT_EQ(report.output, "logs");
    EXPECT_EQ(report.index, Dims{at});
    EXPECT_EQ(report.cause, "log of a negative number");
    report = trip({{"x", planted(ones({1003}), {{{at}, 100}})}}, {positive_inf, "exp", "e", {at}});
    EXPECT_EQ(report.operands, std::vector{100.0});
    EXPECT_TRUE(contains(report.cause, "f32 overflow: 2.688e+43"));
  }
}

TEST_P(Diagnosis, ABitcastThatMakesANanIsNamedWithItsBits) {
  g.output("y", bitcast(g.input("bits", i32, {3}), f32).named("real") * 2);
  const GuardReport report =
      trip({{"bits", Tensor::from_integers({0x3f800000, 0x7fc00123, 0}, {3}, i32)}},
           {nan, "bitcast", "real", {1}});
  EXPECT_EQ(report.cause, "these bits stand for NaN");
  EXPECT_TRUE(contains(report.message, "bitcast(0x7fc00123)"));
}

TEST_P(Diagnosis, ANanThatIsCastToAByteIsNotLost) {
  g.output("y", cast(log(g.input("x", f32, {3})).named("l"), u8));
  trip({{"x", planted(ones({3}), {{{2}, -1}})}}, {nan, "log", "l", {2}});
}

TEST_P(Kernels, AFullyMaskedRowOfAttentionIsSilentAndANanBesideItIsNamed) {
  const Value q = g.input("q", f32, {4, 8});
  const Value k = g.input("k", f32, {6, 8});
  const Value v = g.input("v", f32, {6, 8});
  g.output("by_bool", attention(q, k, v, g.input("visible", boolean, {4, 6})));
  g.output("by_adding", attention(q, k, v, g.input("mask", f32, {4, 6})));
  const TensorMap inputs{
      {"q", random_tensor(f32, {4, 8}, 1)},
      {"k", random_tensor(f32, {6, 8}, 2)},
      {"v", ones({6, 8})},
      {"visible", tabulate(boolean, {4, 6}, [](auto i) { return i / 6 != 1; })},
      {"mask", tabulate(f32, {4, 6}, [](auto i) { return i / 6 == 1 ? -kInf : 0; })}};
  const Tensor expected = tabulate(f32, {4, 8}, [](auto i) { return i / 8 != 1; });
  for (const auto& [name, output] : expect_silent(g, options, inputs)) {
    EXPECT_TRUE(matches(output, expected, 1e-5)) << name;
  }
  poke(inputs.at("q"), {2, 5}, kNan);
  EXPECT_EQ(trip(inputs, {nan, "input", "q", {2, 5}}).index, (Dims{2, 0}));
}

TEST_P(Kernels, AnF16ProductThatOverflowsWhenStoredIsNamedWithItsMagnitude) {
  g.output("y", matmul(g.input("a", f16, {33, 32}), g.input("b", f16, {32, 48})).named("p"));
  const GuardReport report = trip({{"a", planted(ones({33, 32}, f16), {{{32, 7}, -300}})},
                                   {"b", planted(ones({32, 48}, f16), {{{7, 40}, 300}})}},
                                  {negative_inf, "matmul", "p", {32, 40}});
  EXPECT_EQ(report.cause, "f16 overflow: -89969 is beyond the largest f16, 65504");
  EXPECT_EQ(report.operands, (std::vector{-300.0, 300.0}));
}

TEST_P(Diagnosis, AReportFromTextReadsAsDocumented) {
  g = Graph::parse(
      "input e: f32[4, 3]\n"
      "share = normalize(e, sum(e, axis=-1, keepdims=true))\n"
      "probs = transpose(share)\n"
      "output probs\n",
      "share.andon");
  const Tensor e = tabulate(f32, {4, 3}, [](auto i) { return i / 3 != 2; });
  const GuardReport report = trip({{"e", e}}, {nan, "normalize", "share", {2, 0}});
  EXPECT_EQ(report.message,
            "guard: NaN in output 'probs' at [0, 2]\n"
            "  made by div in normalize 'share' (share.andon:2) at [2, 0]: 0 / 0\n"
            "  cause: 0/0\n"
            "  through transpose 'probs' (share.andon:3) at [0, 2]");
  EXPECT_EQ(report.origin.primitive, "div");
  ASSERT_EQ(report.chain.size(), 2U);
  EXPECT_EQ(report.chain.back().source.line, 3);
  EXPECT_TRUE(std::isnan(report.chain.back().value));
}

TEST_P(Diagnosis, AReportFromCppHasTheCallersLine) {
  const Value x = g.input("x", f32, {});
  const int line = __LINE__ + 1;
  g.output("y", sqrt(x));
  const GuardReport report = trip({{"x", Tensor::full(f32, {}, -4)}}, {nan, "sqrt", "", {}});
  EXPECT_TRUE(contains(report.origin.source.file, "diagnosis_test.cpp"));
  EXPECT_EQ(report.origin.source.line, line);
  EXPECT_EQ(report.cause, "sqrt of a negative number");
}

TEST_P(Diagnosis, NamesAnOpFusedIntoAMatmulsLoad) {
  const Value a = sqrt(g.input("a", f32, {5, 9})).named("root");
  g.output("y", tanh(matmul(a, g.input("b", f32, {9, 7})) + 1));
  trip({{"a", planted(ones({5, 9}), {{{3, 8}, -1}, {{4, 0}, -1}})}, {"b", ones({9, 7})}},
       {nan, "sqrt", "root", {3, 8}});
}

TEST_P(Diagnosis, NamesAnOverflowOfAttentionsScores) {
  g.output("y", attention(g.input("q", f32, {2, 5, 4}), g.input("k", f32, {2, 7, 4}),
                          g.input("v", f32, {2, 7, 4}))
                    .named("heads"));
  const GuardReport report = trip({{"q", planted(ones({2, 5, 4}), {{{1, 3, 2}, 1e20}})},
                                   {"k", planted(ones({2, 7, 4}), {{{1, 6, 2}, 1e20}})},
                                   {"v", ones({2, 7, 4})}},
                                  {positive_inf, "attention", "heads", {1, 3, 6}});
  EXPECT_EQ(report.origin.primitive, "matmul");
  EXPECT_TRUE(contains(report.cause, "Inf - Inf"));
}

TEST_P(Diagnosis, ABareSoftmaxOfAFullyMaskedRowSaysSo) {
  g.output("y", softmax(g.input("x", f32, {3, 5}) + g.input("mask", f32, {3, 5})).named("p"));
  const Tensor mask = tabulate(f32, {3, 5}, [](auto i) { return i >= 8 ? -kInf : 0; });
  const GuardReport report =
      trip({{"x", ones({3, 5})}, {"mask", mask}}, {nan, "softmax", "p", {2, 0}});
  EXPECT_TRUE(contains(report.cause, "fully masked row"));
}

TEST_P(Diagnosis, ANanIsBlamedBeforeAnAbsorbedInfinityInTheSameRow) {
  g.output("y", softmax(log(g.input("x", f32, {2, 9})).named("logits")));
  trip({{"x", planted(ones({2, 9}), {{{1, 1}, 0}, {{1, 6}, -1}})}}, {nan, "log", "logits", {1, 6}});
}

TEST_P(Diagnosis, FollowsOnlyTheBranchThatWhereTook) {
  const Value x = g.input("x", f32, {4});
  g.output("y", where(g.input("c", boolean, {4}), log(x), sqrt(x).named("taken")));
  trip({{"x", planted(ones({4}), {{{2}, -1}})}, {"c", Tensor::full(boolean, {4}, 0)}},
       {nan, "sqrt", "taken", {2}});
}

TEST_P(Diagnosis, FollowsViewsConcatAndGatherToAWeight) {
  const Value table = g.weight("table", planted(ones({6, 4}), {{{4, 1}, kNan}}));
  const Value rows = take(table, g.input("ids", i64, {3}), 0);
  const Value both = concat({g.input("x", f32, {2, 4}), rows}, 0);
  g.output("y", cumsum(slice(reshape(transpose(both), {-1}), 0, {}, {}, -1), 0));
  trip({{"ids", Tensor::from_integers({0, -2, 1}, {3})}, {"x", ones({2, 4})}},
       {nan, "weight", "table", {4, 1}});
}

TEST_P(Diagnosis, IndicesAreInTheShapeOfTheUsersValue) {
  g.output("y", sum(g.input("x", f32, {2, 3, 4, 5}), {1, 3}).named("total") * 2);
  const Tensor x = planted(ones({2, 3, 4, 5}), {{{1, 0, 2, 0}, 3e38}, {{1, 2, 2, 4}, 3e38}});
  trip({{"x", x}}, {positive_inf, "sum", "total", {1, 2}});
}

TEST_P(Diagnosis, ReadsStridedInputsAndNamedSizes) {
  g.output("y", g.input("x", f32, {"rows", 3}) * 2);
  const Tensor x = planted(ones({3, 4}), {{{2, 1}, kInf}}).view({4, 3}, {1, 4});
  trip({{"x", x}}, {positive_inf, "input", "x", {1, 2}});
}

TEST_P(Diagnosis, TheFirstF16ValueOutOfRangeIsBlamedThoughItWasNeverStored) {
  const Value x = g.input("x", f16, {5});
  g.output("y", (x * x).named("square") + 1);
  const GuardReport report =
      trip({{"x", planted(ones({5}, f16), {{{3}, 300}})}}, {positive_inf, "mul", "square", {3}});
  EXPECT_TRUE(contains(report.cause, "f16 overflow: 90000"));
}

TEST_P(Diagnosis, NamesAnF16ValueThatOverflowsBetweenKernels) {
  const Value w = g.input("w", f16, {8, 8});
  g.output("y",
           matmul(matmul(g.input("x", f16, {4, 8}), w).named("hidden"), w * 0.001, {.dtype = f32}));
  const TensorMap inputs{{"x", planted(ones({4, 8}, f16), {{{1, 2}, 300}})},
                         {"w", planted(ones({8, 8}, f16), {{{2, 5}, 300}})}};
  EXPECT_TRUE(
      names(stop_report(compile(g, options), inputs), {positive_inf, "matmul", "hidden", {1, 5}}));
}

TEST_P(Diagnosis, NamesAnOperandThatALowerPrecisionCannotHold) {
  g.output("y", matmul(g.input("a", f32, {4, 8}), g.input("b", f32, {8, 4})).named("p"));
  options.precision = Precision::f16;
  const std::optional<GuardReport> report = stop_report(
      compile(g, options), {{"a", planted(ones({4, 8}), {{{2, 6}, 1e5}})}, {"b", ones({8, 4})}});
  EXPECT_TRUE(names(report, {positive_inf, "matmul", "p", {2, 6}}));
  EXPECT_TRUE(contains(report.value_or(GuardReport{}).cause, "f16 overflow"));
}

TEST_P(Diagnosis, NamesAPartialSumThatOverflowsThoughTheWholeSumIsZero) {
  g.output("y", matmul(g.input("a", f32, {3, 2}), g.input("b", f32, {2, 3})).named("p") + 1);
  const std::optional<GuardReport> report = stop_report(
      compile(g, options), {{"a", planted(ones({3, 2}), {{{1, 0}, 1e20}, {{1, 1}, 1e20}})},
                            {"b", planted(ones({2, 3}), {{{0, 2}, 1e20}, {{1, 2}, -1e20}})}});
  const GuardReport found = report.value_or(GuardReport{});
  EXPECT_EQ(found.origin.source.name, "p");
  EXPECT_EQ(found.origin.index, (Dims{1, 2}));
  EXPECT_TRUE(contains(found.cause, "partial sum"));
}

TEST_P(Diagnosis, AMinusInfMadeBesideAMaskIsNotTakenForOne) {
  g.output("y", log(g.input("x", f32, {6})).named("l") + g.input("mask", f32, {6}));
  const GuardReport report =
      trip({{"x", planted(ones({6}), {{{4}, 0}})}, {"mask", planted(ones({6}), {{{1}, -kInf}})}},
           {negative_inf, "log", "l", {4}});
  EXPECT_EQ(report.index, Dims{4});
}

TEST_P(Diagnosis, AMinusInfMadeInAConcatenatedValueTrips) {
  const Value fresh = log(g.input("x", f32, {2, 3})).named("l");
  g.output("y", concat({g.input("past", f32, {3, 4}), transpose(fresh)}, 1));
  trip({{"x", planted(ones({2, 3}), {{{1, 2}, 0}})}, {"past", Tensor::full(f32, {3, 4}, -kInf)}},
       {negative_inf, "log", "l", {1, 2}});
}

TEST_P(Diagnosis, ACastOfAMaskTripsWhenItOverflows) {
  g.output("y", cast(g.input("x", f32, {4}), f16).named("half"));
  trip({{"x", planted(ones({4}), {{{0}, -kInf}, {{2}, kLowest}})}},
       {negative_inf, "cast", "half", {2}});
}

TEST_P(Diagnosis, AMinusInfThatLeavesAMasksPathIsTracedToItsInput) {
  g.output("y", sum(g.input("x", f32, {2, 4}), -1));
  trip({{"x", planted(ones({2, 4}), {{{1, 3}, -kInf}})}}, {negative_inf, "input", "x", {1, 3}});
}

TEST_P(Diagnosis, ANanIsCaughtBeforeAComparisonAnIntegerCastOrArgmaxLosesIt) {
  const std::vector<std::function<Value(const Value&)>> losers{
      [](const Value& x) { return x > 0; }, [](const Value& x) { return cast(x, i32); },
      [](const Value& x) { return argmax(x, -1); }};
  for (const auto& lose : losers) {
    g = Graph();
    g.output("y", lose(log(g.input("x", f32, {3, 7})).named("l")));
    const GuardReport report = trip({{"x", planted(ones({3, 7}), {{{0, 0}, 0}, {{1, 5}, -1}})}},
                                    {nan, "log", "l", {1, 5}});
    EXPECT_TRUE(contains(report.message, "about to be lost"));
    EXPECT_EQ(report.output, "");
  }
}

TEST_P(Diagnosis, AUsersGuardSeesAnInfinityThatWouldBeAbsorbed) {
  g.output("y", exp(guard(log(g.input("x", f32, {2, 5})).named("l"))));
  const TensorMap inputs{{"x", planted(ones({2, 5}), {{{1, 2}, 0}})}};
  EXPECT_EQ(trip(inputs, {negative_inf, "log", "l", {1, 2}}).index, (Dims{1, 2}));
  expect_silent(g, path().options(GuardMode::off), inputs);
}

TEST_P(Diagnosis, ABadIndexIsNamedWithItsInputInEveryMode) {
  const Value ids = g.input("ids", i64, {2, 2});
  g.output("y", take(g.input("x", f32, {5, 3}), ids, 0).named("rows"));
  g.output("z", take(g.input("w", f32, {9}), ids * 3, 0));
  const auto call = [&](const Executable& executable, std::int64_t id) {
    return [=] {
      executable({{"x", ones({5, 3})},
                  {"w", ones({9})},
                  {"ids", Tensor::from_integers({0, 1, id, 2}, {2, 2})}});
    };
  };
  for (const Options& each : {options, path().options(GuardMode::off), {.device = "reference"}}) {
    const Executable executable = compile(g, each);
    EXPECT_TRUE(fails(call(executable, -6), ErrorKind::index,
                      {"take 'rows'", "index -6", "size 5", "input 'ids' at [1, 0]"}));
    EXPECT_TRUE(fails(call(executable, 4), ErrorKind::index,
                      {"index 12", "size 9", "computed from input 'ids'"}));
  }
}

TEST_P(Diagnosis, AComparisonThatIsSlicedAwayIsCheckedOnlyOnTheReferenceDevice) {
  g.output("y", slice(log(g.input("x", f32, {4})).named("l") > 0, 0, 0, 2));
  const TensorMap inputs{{"x", planted(ones({4}), {{{3}, -1}})}};
  EXPECT_FALSE(stop_report(compile(g, options), inputs));
  EXPECT_TRUE(
      names(stop_report(compile(g, {.device = "reference"}), inputs), {nan, "log", "l", {3}}));
}

TEST(LackOfMemory, LeavesAReportOfTheGuardAndTheElement) {
  Graph g;
  g.output("y", log(g.input("x", f32, {2})));
  const ir::Graph& original = *ir::GraphAccess::graph(g);
  const ir::Graph prepared = codegen::prepare_graph(original, {});
  const std::vector inputs{Tensor::from({1, -1}, {2})};
  const std::vector outputs{Tensor::from({0, kNan}, {2})};
  const std::vector tripped{prepared.size() - 1};
  const auto trace = [](auto) -> engine::Trace { throw std::bad_alloc(); };
  EXPECT_TRUE(fails(
      [&] {
        engine::Monitor(Options{}).examine(
            {original, prepared, {}, inputs, {}, outputs, tripped, trace});
      },
      ErrorKind::guard,
      {"NaN in output 'y' at [1]", "the diagnosis could not run: out of memory"}));
}

TEST(DeepGraph, IsInterpretedAndDiagnosedWithoutRecursion) {
  Graph g;
  Value x = log(g.input("x", f32, {2})).named("first");
  for (int i = 0; i < 30'000; ++i) x = tanh(x);
  g.output("y", x);
  const std::optional<GuardReport> report =
      stop_report(compile(g, {.device = "reference"}), {{"x", Tensor::from({1, -1}, {2})}});
  EXPECT_TRUE(names(report, {nan, "log", "first", {1}}));
  EXPECT_TRUE(contains(report.value_or(GuardReport{}).message, "through 29994 more ops"));
}

}  // namespace
}  // namespace andon::test
