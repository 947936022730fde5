#include "andon/reproducer.hpp"

#include "support/file_io.hpp"
#include "tests/guards/checks.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/quantized.hpp"

namespace andon::test {
namespace {

const Origin kOrigin{FaultKind::nan, "sqrt", "root", {1, 2}};

class Reproducers : public testing::Test {
 protected:
  GuardReport trip(const std::string& into) const {
    const Graph g = Graph::parse(
        "input x: bf16[rows, 3]\n"
        "weight w: bf16[3]\n"
        "root = sqrt(mul(x, w))\n"
        "y = add(root, sum(arange(size=n, dtype=bf16)))\n"
        "output y\n",
        "model.andon");
    const Options options{.device = "cpu",
                          .guard = GuardMode::strict,
                          .sample_rate = 7,
                          .reproducer_dir = into,
                          .sizes = {{"n", 4}}};
    const Tensor x = planted(Tensor::full(bf16, {3, 2}, 1), {{{2, 1}, -1}}).view({2, 3}, {1, 2});
    return stop_report(compile(g, options, {{"w", Tensor::full(bf16, {3}, 2)}}), {{"x", x}})
        .value_or(GuardReport{});
  }

  static std::optional<GuardReport> replay(const std::string& path) {
    Reproducer saved = load_reproducer(path);
    saved.options.device = "cpu";
    return stop_report(compile(saved.graph, saved.options, saved.weights), saved.inputs);
  }

  TemporaryFolder folder;
};

TEST_F(Reproducers, ReplayToTheSameReport) {
  const GuardReport first = trip(folder.path() + "/new/folder");
  EXPECT_TRUE(contains(first.message, "andon run " + first.reproducer));
  const std::optional<GuardReport> again = replay(first.reproducer);
  EXPECT_TRUE(names(again, kOrigin));
  EXPECT_EQ(again.value_or(GuardReport{}).origin.source, first.origin.source);
  const Options options = load_reproducer(first.reproducer).options;
  EXPECT_EQ(options.guard, GuardMode::strict);
  EXPECT_EQ(options.sample_rate, 7);
}

TEST_F(Reproducers, NeverOverwriteEachOtherAndTheirParentStandsForTheNewest) {
  const std::string first = trip(folder.path()).reproducer;
  EXPECT_NE(trip(folder.path()).reproducer, first);
  write_file(first + "/graph.andon", "spoilt");
  EXPECT_TRUE(names(replay(folder.path()), kOrigin));
}

TEST_F(Reproducers, KeepQuantisedWeightsAndThePrecision) {
  const Tensor w = random_quantized("q4_k", {8, 256}, 1);
  Graph g;
  g.output("y", matmul(g.input("x", f32, {1, 256}), transpose(g.weight("w", w))));
  const Options options{
      .device = "cpu", .precision = Precision::i8, .reproducer_dir = folder.path()};
  const Tensor x = planted(Tensor::full(f32, {1, 256}, 1), {{{0, 9}, kNan}});
  ASSERT_TRUE(stop_report(compile(g, options), {{"x", x}}).has_value());
  const Reproducer saved = load_reproducer(folder.path());
  EXPECT_EQ(saved.options.precision, Precision::i8);
  EXPECT_EQ(saved.weights.at("w").quantization(), "q4_k");
  EXPECT_TRUE(std::ranges::equal(blocks_of(saved.weights.at("w")), blocks_of(w)));
  EXPECT_TRUE(names(replay(folder.path()), {FaultKind::nan, "input", "x", {0, 9}}));
}

TEST_F(Reproducers, OfVersionOneStayReadable) {
  EXPECT_TRUE(names(replay("tests/guards/reproducer-v1"), kOrigin));
}

TEST_F(Reproducers, ThatCannotBeSavedDoNotHideTheReport) {
  write_file(folder.path() + "/file", "");
  const GuardReport report = trip(folder.path() + "/file/below");
  EXPECT_TRUE(names(report, kOrigin));
  EXPECT_EQ(report.reproducer, "");
  EXPECT_TRUE(contains(report.message, "no reproducer was saved"));
}

TEST_F(Reproducers, ThatAreMissingDamagedOrNewerAreClearErrors) {
  const auto load = [&] { load_reproducer(folder.path()); };
  EXPECT_TRUE(fails(load, ErrorKind::input, {folder.path(), "not a reproducer"}));
  const std::string manifest = trip(folder.path()).reproducer + "/reproducer.json";
  write_file(manifest, R"({"version": 1, "guard")");
  EXPECT_TRUE(fails(load, ErrorKind::input, {manifest}));
  write_file(manifest, R"({"version": 1, "guard": null})");
  EXPECT_TRUE(fails(load, ErrorKind::input, {manifest, "'guard'"}));
  write_file(manifest, R"({"version": 2})");
  EXPECT_TRUE(fails(load, ErrorKind::input, {manifest, "version 2"}));
}

}  // namespace
}  // namespace andon::test
