#include "andon/andon.hpp"
#include "ir/graph/graph.hpp"
#include "tests/files/properties.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

constexpr std::string_view kSoftmax =
    "# One statement a line.\n"
    "input x: f32[rows, 1024]\n"
    "e = exp_sub(x, max(x, axis=-1, keepdims=true))\n"
    "y = normalize(e, sum(e, axis=-1, keepdims=true))\n"
    "output y\n";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

Outputs run(const Graph& graph, const TensorMap& inputs, const TensorMap& weights = {}) {
  return compile(graph, {.device = "reference"}, weights)(inputs);
}

Source source_of_output(const Graph& handle, std::size_t position) {
  const ir::Graph& graph = *ir::GraphAccess::graph(handle);
  return graph.source_of(graph.outputs.at(position).node);
}

void expect_reads_back(const Graph& graph) {
  EXPECT_EQ(difference(graph, Graph::parse(graph.to_text())), "") << graph.to_text();
}

TEST(Text, AFileOfVersionOneStillMeansTheSame) {
  const Graph graph = Graph::load("tests/files/data/version1.andon");
  const Outputs out = run(graph,
                          {{"x", Tensor::from({1, 2, 3, 4, 0, -1, 5, 2}, {2, 4})},
                           {"/token ids:0", Tensor::from_integers({2, 0}, {2})}},
                          {{"layer.0.weight", Tensor::from({1, 0, 0, 1, 1, 0, 0, 1}, {4, 2})}});
  EXPECT_TRUE(matches(out["scaled"], Tensor::from({6.5, 9.25, 5.5, 2}, {2, 2})));
  EXPECT_TRUE(matches(out["masked/0"], Tensor::from({6.5, -kInf, 5.5, -kInf}, {2, 2})));
  EXPECT_TRUE(matches(out["output"], Tensor::from({5, 10, 15, 20, 0, -5, 25, 10}, {4, 2})));
  EXPECT_TRUE(matches(out["odd"], Tensor::from({-1}, {}, f16)));
  EXPECT_TRUE(matches(out["picked"], Tensor::from({-18, -15, -74}, {3})));
  EXPECT_TRUE(matches(out["count"], Tensor::from_integers({2}, {})));
  EXPECT_EQ(source_of_output(graph, 0), (Source{"Linear", "head.proj", "model.py", 12}));
  EXPECT_EQ(source_of_output(graph, 1), source_of_output(graph, 0));
  expect_reads_back(graph);
}

TEST(Text, OpsRememberTheirNameAndLine) {
  EXPECT_EQ(source_of_output(Graph::parse(kSoftmax, "softmax.andon"), 0),
            (Source{"normalize", "y", "softmax.andon", 4}));
}

TEST(Text, AFileReadsTheSameHoweverItWasSaved) {
  const Graph clean = Graph::parse(kSoftmax);
  for (const std::string& text :
       {"\xEF\xBB\xBF" + std::string(kSoftmax), replaced(kSoftmax, "\n", "\r\n"),
        replaced(kSoftmax, "\n", "\r"), replaced(kSoftmax, " ", "\t"),
        replaced(kSoftmax, " ", "\u00A0"), replaced(kSoftmax, "\n", "  \n\t "),
        replaced(kSoftmax, "\n", " # caf\xE9 \"\n"), replaced(kSoftmax, "output y\n", "output y"),
        replaced(kSoftmax, "output", "\n \n\noutput"), replaced(kSoftmax, "true)", "true,)"),
        replaced(kSoftmax, "# One", "andon 1 #")}) {
    EXPECT_EQ(difference(clean, Graph::parse(text)), "") << text;
  }
}

TEST(Text, AnyNameReadsBack) {
  const std::vector<std::string> names{"größe", "输入", "a.b",  "/a/b:0", "a b#c", "\"\\", "\n\r\t",
                                       "\xFF",  {'\0'}, "inf",  "true",   "input", "prim", "size",
                                       "_0",    "_3",   "same", "f32",    "min",   "1",    "a−b"};
  Graph graph;
  for (const std::string& name : names) {
    graph.set_source({.op = name, .name = name + "x", .file = name, .line = 3});
    const Value x = graph.input(name, f32, {Size::named(name) + 1});
    graph.set_source({.name = name});
    graph.output(name, x * Size::named(name), name.size() % 2 == 0 ? guarded : unguarded);
  }
  expect_reads_back(graph);
}

TEST(Text, EveryElementOfAConstantReadsBack) {
  Graph graph;
  Random random(3);
  for (const DType dtype : {f32, f16, bf16, i32, i64}) {
    const Tensor bits = Tensor::empty(dtype, {4, 500});
    auto* bytes = static_cast<std::uint8_t*>(bits.data());
    std::generate_n(bytes, bits.size() * size_of(dtype), [&] { return random.bits() & 0xFFU; });
    graph.constant(bits);
    graph.constant(Tensor::empty(dtype, {3, 0, 2}));
  }
  graph.constant(
      Tensor::from({-0.0F, kInf, -kInf, kNan, 1e-45F, 7.038531e-26F, 3.4028235e38F}, {7}));
  graph.constant(Tensor::from_integers({INT64_MIN, INT64_MAX}, {2}));
  graph.constant(random_tensor(boolean, {2, 1, 3}, 1));
  expect_reads_back(graph);
}

TEST(Text, RequirementsReadBackAndAreChecked) {
  const Graph graph = Graph::parse(
      "input a: f32[n, k]\ninput b: f32[j, 2]\nrequire n >= 2, \"too few rows\"\n"
      "y = matmul(a, b)\noutput y");
  expect_reads_back(graph);
  const auto call = [again = Graph::parse(graph.to_text())](std::int64_t n, std::int64_t j) {
    run(again, {{"a", Tensor::full(f32, {n, 3}, 1)}, {"b", Tensor::full(f32, {j, 2}, 1)}});
  };
  call(2, 3);
  EXPECT_TRUE(fails([&] { call(1, 3); }, ErrorKind::input, {"<text>:3", "too few rows"}));
  EXPECT_TRUE(fails([&] { call(2, 4); }, ErrorKind::input, {"<text>:4", "matmul"}));
}

TEST(Text, PlacedGuardsReadBack) {
  expect_reads_back(Graph::parse(R"(input x: f32[4]
    input i: i64[2]
    less: bool[4] = prim.lt(x, x)
    both: f32[4] = prim.add(x, x)
    some: f32[2] = prim.gather(x, i, axis=0, wraps=true)
    _1: f32[4] = prim.guard(x, less, reason=lost_nan, checks=[nan])
    _2: f32[4] = prim.guard(both, reason=made_inf, checks=[negative_inf], inherits=[0, 1])
    _3: f32[2] = prim.guard(some, reason=index, checks=[])
    _4: f32[4] = prim.guard(both, reason=output, checks=[nan, positive_inf], output=0)
    output both)"));
}

TEST(Text, ADeepGraphNeedsNoDeepStack) {
  Graph graph;
  Value x = graph.input("x", f32, {2});
  for (int i = 0; i < 50'000; ++i) x = -x;
  graph.output("y", x);
  expect_reads_back(graph);
}

using TextFiles = WithFiles;

TEST_F(TextFiles, AFileWithNoOutputIsNamed) {
  EXPECT_TRUE(
      fails([&] { Graph::load(put("cut.andon", kSoftmax.substr(0, kSoftmax.find("output")))); },
            ErrorKind::input, {"cut.andon: ", "no 'output'"}));
}

}  // namespace
}  // namespace andon::test
