// Guards on updated inputs, scatters and sorts.
#include "andon/reproducer.hpp"
#include "engine/guards/elements/element_interpreter.hpp"
#include "tests/guards/checks.hpp"
#include "tests/support/decoder.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class GuardedUpdates : public OnPath {
 protected:
  /// Appends the roots of `k` to a cache, and sums the part of that which is in use.
  void append_to_cache(std::int64_t capacity) {
    const Value cache = g.input("cache", f32, {2, capacity, 4});
    const Value roots = sqrt(g.input("k", f32, {2, "seq", 4})).named("root");
    const Value next = update_slice(cache, roots, 1, Size("past"));
    g.update(cache, next);
    g.output("y", sum(slice(next, 1, 0, Size("past + seq")), 1), unguarded);
    inputs = {
        {"cache", tabulate(f32, {2, capacity, 4},
                           [&](std::int64_t i) { return i / 4 % capacity < kPast ? 1 : kNan; })},
        {"k", Tensor::full(f32, {2, 2, 4}, 4)}};
  }

  /// Scatters the logarithms of three values into a state of 6 elements.
  Value scatter_logs(const Value& state) {
    return scatter(state, g.input("at", i64, {3}), log(g.input("v", f32, {3})).named("log"), 0);
  }

  std::vector<Executable> with_reference(Options options) const {
    const Executable own = compile(g, options);
    options.device = "reference";
    options.target.clear();
    return {own, compile(g, options)};
  }

  static constexpr std::int64_t kPast = 17;
  const SizeValues sizes{{"past", kPast}};
  Graph g;
  TensorMap inputs;
};
ANDON_ON_PATHS(GuardedUpdates, one_path_a_backend());

TEST_P(GuardedUpdates, AReportGivesTheInputsNameAndItsIndexThere) {
  append_to_cache(32);
  poke(inputs["k"], {1, 1, 3}, -1);
  const Tensor before = copy_of(inputs["cache"]);
  for (const Executable& executable : with_reference(path().options())) {
    const std::optional<GuardReport> report = stop_report(executable, inputs, {}, sizes);
    ASSERT_TRUE(names(report, {FaultKind::nan, "sqrt", "root", {1, 1, 3}}));
    EXPECT_TRUE(contains(report->message, "guard: NaN in the update of 'cache' at [1, 18, 3]"));
    EXPECT_EQ(report->output, "cache");
    EXPECT_EQ(report->index, (Dims{1, 18, 3}));
    EXPECT_TRUE(same_bits(inputs["cache"], before));
  }
}

TEST_P(GuardedUpdates, TheStrictModeLeavesACachesUnusedPartAlone) {
  append_to_cache(32);
  Options options = path().options(GuardMode::strict);
  options.sample_rate = 1;
  for (const Executable& executable : with_reference(options)) {
    EXPECT_TRUE(matches(executable(inputs, {}, sizes)["y"], Tensor::full(f32, {2, 4}, 21), 1e-6));
  }
}

// The strict mode's second run writes nothing in place, and so has other kernels than the call had.
TEST_P(GuardedUpdates, ADecoderInHalfPrecisionIsSilentInTheStrictMode) {
  if (path().is_vulkan()) {
    ANDON_FULL_ONLY();
  }
  const Decoder decoder{.dtype = f16};
  Options options = path().options(GuardMode::strict);
  options.sample_rate = 1;
  const Executable model = compile(decoder.graph(), options);
  std::vector<Tensor> tensors = decoder.inputs("cpu");
  std::int64_t past = 0;
  for (const std::int64_t rows : {5, 1, 1, 1}) {
    tensors[0] = random_tensor(f16, {rows, Decoder::kWidth}, past);
    std::vector<Tensor> outputs(1);
    EXPECT_NO_THROW(model.run(tensors, outputs, {{"past", past}}));
    past += rows;
  }
}

TEST_P(GuardedUpdates, ADiagnosisReadsOnlyTheUsedPartOfACache) {
  append_to_cache(20'000);
  const Value cache = g.input("other", f32, {2, 20'000, 4});
  const Value next = update_slice(cache, g.input("v", f32, {2, 1, 4}), 1, Size("past"));
  g.update(cache, next);
  g.output("z", sum(slice(next, 1, 0, Size("past + 1")), 1));
  inputs["other"] = planted(copy_of(inputs["cache"]), {{{1, 5, 2}, kInf}});
  inputs["v"] = Tensor::full(f32, {2, 1, 4}, 1);
  const Executable executable = compile(g, path().options());
  const std::int64_t before = engine::guards::interpreted_elements();
  EXPECT_TRUE(names(stop_report(executable, inputs, {}, sizes),
                    {FaultKind::positive_inf, "input", "other", {1, 5, 2}}));
  EXPECT_LT(engine::guards::interpreted_elements() - before, 1000);
}

TEST_P(GuardedUpdates, AReproducerKeepsTheCallsSizes) {
  append_to_cache(32);
  inputs["k"] =
      planted(Tensor::full(f32, {2, 2, 8}, 4), {{{0, 1, 2}, -1}}).view({2, 2, 4}, {16, 8, 2});
  const TemporaryFolder folder;
  Options options = path().options();
  options.reproducer_dir = folder.path();
  ASSERT_TRUE(stop_report(compile(g, options), inputs, {}, sizes));
  Reproducer saved = load_reproducer(folder.path());
  EXPECT_EQ(saved.options.sizes, (SizeValues{{"past", kPast}, {"seq", 2}}));
  saved.options.device = "cpu";
  const std::optional<GuardReport> again =
      stop_report(compile(saved.graph, saved.options), saved.inputs);
  ASSERT_TRUE(names(again, {FaultKind::nan, "sqrt", "root", {0, 1, 1}}));
  EXPECT_EQ(again->index, (Dims{0, 18, 1}));
}

TEST_P(GuardedUpdates, AScatteredFaultCountsOnlyIfItStays) {
  const Value state = g.input("state", f32, {6});
  g.update(state, scatter_logs(state));
  for (const Executable& executable : with_reference(path().options())) {
    inputs = {{"state", Tensor::from({kNan, 7, 7, 7, 7, 7}, {6})},
              {"at", Tensor::from_integers({2, -2, 2}, {3})},
              {"v", Tensor::from({1, -1, 1}, {3})}};
    const std::optional<GuardReport> report = stop_report(executable, inputs);
    ASSERT_TRUE(names(report, {FaultKind::nan, "log", "log", {1}}));
    EXPECT_TRUE(contains(report->message, "in the update of 'state' at [4]"));
    EXPECT_EQ(report->chain.back().index, Dims{4});

    inputs["v"] = Tensor::from({-1, 1, 1}, {3});
    EXPECT_FALSE(stop_report(executable, inputs));
    EXPECT_TRUE(matches(inputs["state"], Tensor::from({kNan, 7, 0, 7, 0, 7}, {6}), 1e-6));

    inputs["at"] = Tensor::from_integers({1, 6, 2}, {3});
    EXPECT_TRUE(fails([&] { executable(inputs); }, ErrorKind::index, {"scatter", "'at' at [1]"}));
    EXPECT_TRUE(matches(inputs["state"], Tensor::from({kNan, 7, 0, 7, 0, 7}, {6}), 1e-6));
  }
}

TEST_P(GuardedUpdates, ASliceThatALaterWriteCoversIsNoFault) {
  const Value state = g.input("state", f32, {6});
  g.update(state, scatter_logs(update_slice(state, g.input("part", f32, {2}), 0, 3)));
  for (const Executable& executable : with_reference(path().options())) {
    inputs = {{"state", Tensor::full(f32, {6}, 7)},
              {"part", Tensor::from({5, kNan}, {2})},
              {"at", Tensor::from_integers({0, 1, 3}, {3})},
              {"v", Tensor::full(f32, {3}, 1)}};
    EXPECT_TRUE(names(stop_report(executable, inputs), {FaultKind::nan, "input", "part", {1}}));
    poke(inputs["at"], {2}, 4);
    EXPECT_FALSE(stop_report(executable, inputs));
    EXPECT_TRUE(matches(inputs["state"], Tensor::from({0, 0, 7, 5, 0, 7}, {6}), 1e-6));
  }
}

TEST_P(GuardedUpdates, WritesTakeValuesAndIndicesThatEarlierKernelsMade) {
  const Value x = g.input("x", f32, {2, 3});
  const Value at = g.input("at", i64, {1, 3});
  const Value scattered = g.input("scattered", f32, {4, 3});
  g.update(scattered, update_slice(scattered, scatter(x, at, 9, 0), 0, 1));
  const Value chained = g.input("chained", f32, {4, 3});
  g.update(chained, update_slice(update_slice(chained, x, 0, 0), x - min(x, 0, keepdims), 0, 1));
  const Value ranked = g.input("ranked", f32, {2, 3});
  g.update(ranked, scatter(ranked, argsort(x, 1, true, 2), 5, 1));
  inputs = {{"x", random_tensor(f32, {2, 3}, 1)},
            {"at", Tensor::from_integers({0, 1, 0}, {1, 3})},
            {"scattered", random_tensor(f32, {4, 3}, 2)},
            {"chained", random_tensor(f32, {4, 3}, 3)},
            {"ranked", random_tensor(f32, {2, 3}, 4)}};
  expect_like_reference(g, path().options(), inputs);
}

TEST_P(GuardedUpdates, ScatterAddPassesAMaskOnButNotAnOverflow) {
  const Value x = g.input("x", f32, {3});
  g.output("y", scatter_add(x, g.input("at", i64, {2}), g.input("v", f32, {2}), 0).named("total"));
  inputs = {{"x", Tensor::from({-kInf, 0, 0}, {3})},
            {"at", Tensor::from_integers({0, 2}, {2})},
            {"v", Tensor::full(f32, {2}, -3e38)}};
  for (const Executable& executable : with_reference(path().options())) {
    EXPECT_FALSE(stop_report(executable, inputs));
  }
  poke(inputs["at"], {0}, 2);
  const GuardReport report = expect_trip(g, path().options(), inputs,
                                         {FaultKind::negative_inf, "scatter_add", "total", {2}});
  EXPECT_TRUE(contains(report.cause, "overflow"));
}

TEST_P(GuardedUpdates, TheStrictModeAllowsEitherOrderOfNearlyEqualKeys) {
  const Value x = g.input("x", f32, {200});
  // Every key is 1, but for its rounding errors.
  g.output("order", argsort(exp(x) * exp(-x)));
  g.output("top", top_k(exp(x), 5));
  Options options = path().options(GuardMode::strict);
  options.sample_rate = 1;
  EXPECT_FALSE(stop_report(compile(g, options), {{"x", random_tensor(f32, {200}, 1)}}));
}

}  // namespace
}  // namespace andon::test
