// The tuner, with a made-up clock: no outcome here depends on how fast anything runs.
#include <map>

#include "andon/andon.hpp"
#include "andon/inspect.hpp"
#include "codegen/cpu/schedule/choices.hpp"
#include "codegen/vulkan/schedule/choices.hpp"
#include "engine/tuning/contest.hpp"
#include "tests/support/decoder.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/quantized.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

using engine::Contender;

class Tuned : public OnPath {
 protected:
  /// Each kernel keeps its default and its last candidate, which takes half as long.
  Tuned() {
    probe.edit = [](std::vector<Contender>& all) {
      if (all.size() > 2) all.erase(all.begin() + 1, all.end() - 1);
      all.front().about.cost = -1;
    };
    probe.clock = [this](const Contender& contender) {
      ++samples;
      return contender.about.cost < 0 ? 1.0 : challengers_time;
    };
  }

  Options tuning(double seconds = kInf) const {
    Options options = path().options();
    options.tune = true;
    options.tune_seconds = seconds;
    return options;
  }
  Trial tuned_trial() const {
    Trial trial(path());
    trial.options = tuning();
    return trial;
  }

  /// Adds a copy of the default, changed by `change`, as the only other contender.
  void plant(const std::function<void(codegen::Schedule&)>& change) {
    probe.edit = [change](std::vector<Contender>& all) {
      all.resize(1);
      all.push_back({{.method = "planted", .choices = {{"planted", 1}}}, all.front().schedule});
      change(all.back().schedule);
      all.front().about.cost = -1;
    };
  }

  TemporaryFolder cache;
  ScopedEnvironment cache_setting{"ANDON_CACHE_DIR", cache.path()};
  engine::TuningProbe probe;
  double challengers_time = 0.5;
  int samples = 0;
};
ANDON_ON_PATHS(Tuned, one_path_a_backend());

Graph row_graph(const Size& rows = 64) {
  Graph graph;
  graph.output("y", softmax(graph.input("x", f32, {rows, 1024})));
  return graph;
}

TensorMap row_inputs(std::int64_t rows = 64) {
  return {{"x", random_tensor(f32, {rows, 1024}, 1)}};
}

std::optional<Tuning> tuning_of(const Executable& executable, const TensorMap& inputs) {
  return describe(executable, inputs).kernels.at(0).tuning;
}

/// Runs the trial, whose outputs must be right, and expects a challenger to have won the kernel.
void expect_a_new_winner(Trial& trial, std::string_view skeleton, const SizeValues& sizes = {}) {
  trial.run(sizes);
  int found = 0;
  for (const KernelInfo& kernel : describe(trial.executable(), trial.inputs(sizes)).kernels) {
    if (kernel.skeleton != skeleton) continue;
    ++found;
    ASSERT_TRUE(kernel.tuning) << skeleton;
    EXPECT_EQ(kernel.tuning->winner, 1) << kernel.tuning->schedules.back().refusal;
    EXPECT_EQ(kernel.method, kernel.tuning->schedules.back().method);
  }
  EXPECT_GT(found, 0) << trial.kernels();
}

void drop_the_last_task(codegen::Schedule& schedule) {
  if (schedule.cpu) {
    auto choices = std::make_shared<codegen::cpu::CpuChoices>(*schedule.cpu);
    --choices->tasks;
    schedule.cpu = choices;
  } else {
    auto choices = std::make_shared<codegen::vulkan::GpuChoices>(*schedule.gpu);
    --choices->passes.back().workgroups;
    schedule.gpu = choices;
  }
}

TEST_P(Tuned, EverySkeletonTakesAWinnerAndStaysRight) {
  const std::map<std::string, std::function<Value(Trial&)>> values{
      {"map", [](Trial& t) { return transpose(t.input({70, 90})) * 2; }},
      {"reduce", [](Trial& t) { return softmax(t.input({40, 300})); }},
      {"scan", [](Trial& t) { return cumsum(t.input({40, 300}), 1); }},
      {"matmul", [](Trial& t) { return relu(matmul(t.input({40, 70}), t.weight({70, 50}))); }},
      {"matvec",
       [](Trial& t) {
         return matmul(rms_norm(t.input({1, 256}), 1), transpose(t.weight({96, 256})));
       }},
      {"attention",
       [](Trial& t) {
         return attention(t.input({2, 40, 16}), t.input({2, 70, 16}), t.input({2, 70, 16}));
       }},
      {"scatter",
       [](Trial& t) {
         return scatter_add(t.input({4, 50}), t.input({4, 300}, i64, 0, 49), t.input({4, 300}), 1);
       }},
      {"sort", [](Trial& t) { return argsort(t.input({2, 3000})); }}};
  for (const auto& [skeleton, make] : values) {
    SCOPED_TRACE(skeleton);
    Trial trial = tuned_trial();
    trial.check(make(trial));
    expect_a_new_winner(trial, skeleton);
  }
}

TEST_P(Tuned, AFasterCandidateWithWrongResultsIsRefused) {
  plant(drop_the_last_task);
  const Executable executable = compile(row_graph(), tuning());
  const Tuning found = tuning_of(executable, row_inputs()).value();
  EXPECT_EQ(found.winner, 0);
  EXPECT_EQ(found.schedules.at(1).refusal, "its results differ from the default's");
  EXPECT_NE(to_text(describe(executable, row_inputs())).find("refused 'planted'"),
            std::string::npos);
  EXPECT_TRUE(same_bits(executable(row_inputs())["y"],
                        compile(row_graph(), path().options())(row_inputs())["y"]));
}

TEST_P(Tuned, TheSameCandidateWithoutItsFaultWins) {
  plant([](codegen::Schedule&) {});
  EXPECT_EQ(tuning_of(compile(row_graph(), tuning()), row_inputs()).value().winner, 1);
}

TEST_P(Tuned, ACandidateThatCannotBeBuiltIsRefused) {
  plant([](codegen::Schedule& schedule) { schedule.workspace_bytes = -1; });
  const Tuning found = tuning_of(compile(row_graph(), tuning()), row_inputs()).value();
  EXPECT_EQ(found.winner, 0);
  EXPECT_TRUE(found.schedules.at(1).refusal.starts_with("it could not be built"));
}

TEST_P(Tuned, ALeadWithinTheNoiseDoesNotWin) {
  challengers_time = 0.99;
  const Tuning found = tuning_of(compile(row_graph(), tuning()), row_inputs()).value();
  EXPECT_EQ(found.schedules.size(), 2);
  EXPECT_EQ(found.winner, 0);
}

TEST_P(Tuned, WinnersComeFromTheCacheOnlyWhenTuningIsAskedFor) {
  EXPECT_FALSE(tuning_of(compile(row_graph(), path().options()), row_inputs()));
  EXPECT_FALSE(tuning_of(compile(row_graph(), tuning(0)), row_inputs()));
  EXPECT_EQ(samples, 0);
  const std::string untuned =
      to_json(describe(compile(row_graph(), path().options()), row_inputs()));

  const std::string tuned = to_json(describe(compile(row_graph(), tuning()), row_inputs()));
  EXPECT_GT(std::exchange(samples, 0), 0);
  EXPECT_NE(tuned, untuned);
  EXPECT_EQ(to_json(describe(compile(row_graph(), tuning()), row_inputs())), tuned);
  EXPECT_EQ(to_json(describe(compile(row_graph(), tuning(0)), row_inputs())), tuned);
  EXPECT_EQ(to_json(describe(compile(row_graph(), path().options()), row_inputs())), untuned);
  EXPECT_EQ(samples, 0);
}

TEST_P(Tuned, AnotherTargetDoesNotShareTheWinners) {
  compile(row_graph(), tuning());
  Target other = path().resolve();
  other.cpu.l3_bytes /= 2;
  other.gpu.compute_units += 1;
  EXPECT_TRUE(tuning_of(compile(row_graph(), path().resolve(), tuning(0)), row_inputs()));
  EXPECT_FALSE(tuning_of(compile(row_graph(), other, tuning(0)), row_inputs()));
}

TEST_P(Tuned, AnUnfinishedSearchGoesOnInTheNextRun) {
  probe.edit = [](std::vector<Contender>& all) {
    all.resize(1);
    all.front().about.cost = -1;
    for (int i = 1; i <= 6; ++i) all.push_back({{.choices = {{"copy", i}}}, all.front().schedule});
  };
  challengers_time = 2;
  Options options = tuning();
  options.threads = 1;  // A batch then has four candidates.
  options.tune_progress = [&](std::string_view, double) {
    if (samples > 0) throw std::runtime_error("stop");
  };
  EXPECT_THROW(compile(row_graph(), options), std::runtime_error);

  options.tune_progress = {};
  options.tune_seconds = 0;
  EXPECT_EQ(tuning_of(compile(row_graph(), options), row_inputs()).value().untried, 2);
  options.tune_seconds = kInf;
  const Tuning found = tuning_of(compile(row_graph(), options), row_inputs()).value();
  EXPECT_EQ(found.untried, 0);
  EXPECT_EQ(found.schedules.size(), 7);
}

TEST_P(Tuned, NearbySizesShareAWinnerAndFarOnesGetTheirOwn) {
  Trial trial = tuned_trial();
  trial.check(matmul(trial.input({"rows", 70}), trial.weight({70, 50})));
  expect_a_new_winner(trial, "matmul", {{"rows", 40}});
  samples = 0;
  for (const int rows : {33, 41, 64}) expect_a_new_winner(trial, "matmul", {{"rows", rows}});
  EXPECT_EQ(samples, 0);
  trial.run({{"rows", 0}});
  expect_a_new_winner(trial, "matmul", {{"rows", 200}});
  EXPECT_GT(samples, 0);
}

TEST_P(Tuned, PrepareTunesADecoderWhoseCachesStayRight) {
  const Decoder decoder{.layers = 2, .capacity = 16};
  const Executable tuned = compile(decoder.graph(), tuning());
  const Executable plain = compile(decoder.graph(), path().options());
  tuned.prepare({{"seq", {1, 1}}, {"past", {0, 7}}});
  EXPECT_GT(std::exchange(samples, 0), 0);

  const std::vector<Tensor> ours = decoder.inputs("cpu");
  const std::vector<Tensor> theirs = decoder.inputs("cpu");
  for (int past = 0; past < 8; ++past) {
    std::vector<Tensor> got(1);
    std::vector<Tensor> expected(1);
    tuned.run(ours, got, {{"past", past}});
    plain.run(theirs, expected, {{"past", past}});
    EXPECT_TRUE(matches(got[0], expected[0], 1e-4));
  }
  for (std::size_t i = 0; i < ours.size(); ++i) EXPECT_TRUE(matches(ours[i], theirs[i], 1e-4));
  EXPECT_EQ(samples, 0);
}

TEST_P(Tuned, ACallThatTunesAddsToItsStateOnce) {
  Graph graph;
  const Value totals = graph.input("totals", f32, {4, 50});
  const Value picks = graph.input("picks", i64, {4, "n"});
  graph.update(totals, scatter_add(totals, picks, 1, 1));
  const Tensor state = Tensor::full(f32, {4, 50}, 0);
  compile(graph, tuning())({{"totals", state}, {"picks", Tensor::full(i64, {4, 300}, 7)}});
  EXPECT_GT(samples, 0);
  EXPECT_TRUE(
      same_bits(state, tabulate(f32, {4, 50}, [](auto i) { return i % 50 == 7 ? 300 : 0; })));
}

TEST_P(Tuned, ItsOwnValuesTripNoGuardAndARealFaultStillDoes) {
  Trial trial = tuned_trial();
  const Value rows = take(trial.input({9, 500}, f32, 1, 2), trial.input({64}, i64, 0, 8), 0);
  trial.check(log(rows));
  const std::int64_t diagnoses = statistics().diagnoses;
  expect_a_new_winner(trial, "map");
  EXPECT_EQ(statistics().diagnoses, diagnoses);

  TensorMap inputs = trial.inputs();
  for (auto& [name, tensor] : inputs) {
    if (tensor.dtype() == f32) tensor = Tensor::full(f32, tensor.shape(), -1);
  }
  EXPECT_THROW(trial.executable()(inputs), GuardError);
}

TEST_P(Tuned, AKernelThatRandomValuesCannotCheckKeepsItsDefault) {
  Trial trial = tuned_trial();
  trial.check(log(trial.input({64, 500}, f32, 6, 7) - 5));
  trial.run();
  EXPECT_FALSE(tuning_of(trial.executable(), trial.inputs()));
  EXPECT_EQ(samples, 0);
}

TEST_P(Tuned, QuantisedWeightsAndReversedInputsAreTuned) {
  Graph graph;
  graph.output(
      "y", matmul(graph.input("x", f32, {24, 256}), transpose(graph.weight("w", f32, {64, 256}))));
  const TensorMap weights{{"w", random_quantized("q4_0", {64, 256}, 1)}};
  const TensorMap inputs{
      {"x", random_tensor(f32, {24, 256}, 2).view({24, 256}, {-256, 1}, 23 * 256)}};
  const Executable executable = compile(graph, tuning(), weights);
  EXPECT_TRUE(
      matches(executable(inputs)["y"], reference_outputs(graph, inputs, {}, weights)["y"], 1e-4));
  EXPECT_EQ(tuning_of(executable, inputs).value().winner, 1);
}

TEST_P(Tuned, ProgressNamesEachKernelAndEndsAtOne) {
  Graph graph = row_graph(2);
  graph.output("z", softmax(graph.input("large", f32, {8, 1000})));
  std::vector<std::string> stages;
  std::vector<double> fractions;
  Options options = tuning();
  options.tune_progress = [&](std::string_view stage, double done) {
    stages.emplace_back(stage);
    fractions.push_back(done);
  };
  compile(graph, options);
  EXPECT_EQ(std::ranges::count(stages, "tuning reduce [8, 1000]"), 2);
  EXPECT_EQ(std::ranges::count(stages, "tuning reduce [2, 1024]"), 2);
  EXPECT_TRUE(std::ranges::is_sorted(fractions));
  EXPECT_EQ(fractions.back(), 1);
}

TEST_P(Tuned, BadOptionsAreNamed) {
  for (const double seconds : {-1.0, double{kNan}}) {
    EXPECT_TRUE(
        fails([&] { compile(row_graph(), tuning(seconds)); }, ErrorKind::input, {"tune_seconds"}));
  }
  EXPECT_TRUE(fails([&] { describe(row_graph(), path().resolve(), tuning()); }, ErrorKind::input,
                    {"tune", "compile"}));
}

}  // namespace
}  // namespace andon::test
