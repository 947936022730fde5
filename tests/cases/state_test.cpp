// Inputs that a call updates in place.
#include <array>
#include <cstring>

#include "andon/inspect.hpp"
#include "tests/support/decoder.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

std::vector<Path> and_the_reference(std::vector<Path> paths) {
  paths.push_back({"reference", "reference", ""});
  return paths;
}

Tensor snapshot(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

class OnStatePath : public OnPath {
 protected:
  void SetUp() override {
    if (path().device != "reference") OnPath::SetUp();
  }
  static std::string place() { return path().is_vulkan() ? "vulkan" : "cpu"; }
  static Tensor state(const Dims& shape, std::uint64_t seed = 1) {
    return random_tensor(f32, shape, seed).to(place());
  }

  /// Calls the model, and expects the outputs and the updated inputs to match the reference.
  static void expect_step(const Executable& model, const Graph& graph, const TensorMap& inputs,
                          const SizeValues& sizes = {}, double tolerance = 1e-5) {
    TensorMap before;
    for (const auto& [name, tensor] : inputs) before[name] = snapshot(tensor);
    const TensorMap expected = reference_outputs(graph, before, {.sizes = sizes});
    for (const auto& [name, tensor] : model(inputs, {}, sizes)) {
      EXPECT_TRUE(matches(tensor.to("cpu"), expected.at(name), tolerance)) << name;
    }
    for (const auto& [name, tensor] : inputs) {
      const bool updated = std::ranges::count(model.updates(), name, &Port::name) > 0;
      EXPECT_TRUE(updated ? matches(snapshot(tensor), expected.at(name), tolerance)
                          : same_bits(snapshot(tensor), before.at(name)))
          << name;
    }
  }

  static void expect_refused(const Executable& model, const TensorMap& inputs,
                             const SizeValues& sizes, ErrorKind kind,
                             const std::vector<std::string>& words, const TensorMap& outputs = {}) {
    TensorMap before;
    for (const auto& [name, tensor] : inputs) before[name] = snapshot(tensor);
    EXPECT_TRUE(fails([&] { model(inputs, outputs, sizes); }, kind, words));
    for (const auto& [name, tensor] : inputs) {
      EXPECT_TRUE(same_bits(snapshot(tensor), before.at(name))) << name;
    }
  }
};

/// What depends on the generated code.
class State : public OnStatePath {};
ANDON_ON_PATHS(State, and_the_reference(all_paths()));
/// What depends only on the engine and the runtime.
class StateCalls : public OnStatePath {};
ANDON_ON_PATHS(StateCalls, and_the_reference(one_path_a_backend()));

/// Appends the square roots of `x` to `cache` at `past`, and gives the sums of all that it holds.
Graph appending_graph(DType dtype = f32) {
  Graph graph;
  const Value cache = graph.input("cache", dtype, {2, 8, 3});
  const Value x = graph.input("x", dtype, {2, "n", 3});
  const Value longer = update_slice(cache, sqrt(x), 1, Size("past"));
  graph.update(cache, longer);
  graph.output("y", sum(narrow(longer, 1, 0, "past + n"), 1));
  return graph;
}

Tensor appended(std::int64_t count, DType dtype = f32) {
  return random_tensor(dtype, {2, count, 3}, count, 0.5, 2);
}

/// One update of each kind: a slice and a scatter in place, and a whole tensor. `x` must be
/// positive.
Graph three_updates() {
  Graph graph;
  const Value rows = graph.input("rows", f32, {6, 4});
  const Value table = graph.input("table", f32, {5, 4});
  const Value total = graph.input("total", f32, {3, 4});
  const Value x = graph.input("x", f32, {3, 4});
  const Value at = graph.input("at", i64, {3, 1});
  graph.update(rows, update_slice(rows, x * 2, 0, Size("start")));
  graph.update(table, scatter_add(table, at, x, 0));
  graph.update(total, total + x);
  graph.output("y", log(x));
  return graph;
}

TensorMap three_inputs(const std::string& place, double low, std::int64_t last_index = -4) {
  return {{"rows", random_tensor(f32, {6, 4}, 1).to(place)},
          {"table", random_tensor(f32, {5, 4}, 2).to(place)},
          {"total", random_tensor(f32, {3, 4}, 3).to(place)},
          {"x", random_tensor(f32, {3, 4}, 4, low, low + 1)},
          {"at", Tensor::from_integers({1, 3, last_index}, {3, 1})}};
}

TEST_P(State, ALlamaReadsAPromptAndThenTakesFiveKernelsALayerForEachToken) {
  const Decoder decoder{.layers = 2, .capacity = 24, .dtype = path().matrix_type()};
  const Graph graph = decoder.graph();
  const Executable model = compile(graph, path().options());
  TensorMap inputs;
  for (std::size_t i = 0; const Tensor& tensor : decoder.inputs(place())) {
    inputs[model.inputs()[i++].name] = tensor;
  }
  std::int64_t past = 0;
  for (const std::int64_t seq : {19, 1, 1, 1, 1, 1}) {
    inputs["x"] = random_tensor(decoder.dtype, {seq, Decoder::kWidth}, past);
    expect_step(model, graph, inputs, {{"past", past}}, decoder.dtype == f32 ? 1e-4 : 1e-2);
    past += seq;
  }
  if (path().device == "reference") return;
  const auto kernels = [&](int layers) {
    const Graph deep = Decoder{.layers = layers, .dtype = decoder.dtype}.graph();
    return describe(deep, model.target(), {.sizes = {{"seq", 1}, {"past", 9}}}).kernels.size();
  };
  EXPECT_EQ(kernels(3) - kernels(2), 5U);
  EXPECT_EQ(describe(model, inputs, {{"past", 9}}).kernels.size(), kernels(2));
}

TEST_P(State, AStoppedCallLeavesEveryBitOfACache) {
  for (const DType dtype : {f32, f16, bf16}) {
    // What was never written may be anything: here signalling NaNs, and subnormal numbers.
    const std::array<std::uint32_t, 3> patterns{0x7f817c01, 0x00018001, 0xffa5fd55};
    const Tensor junk = Tensor::empty(dtype, {2, 32, 32});
    auto* words = static_cast<std::uint32_t*>(junk.data());
    for (int i = 0; i < junk.size() * size_of(dtype) / 4; ++i) words[i] = patterns[i % 3];
    Graph graph;
    const Value roots = sqrt(graph.input("x", dtype, {2, 24, 32}));
    const auto append = [&](const std::string& name, const Operand& start) {
      const Value cache = graph.input(name, dtype, {2, 32, 32});
      graph.update(cache, update_slice(cache, roots, 1, start));
    };
    append("rows", Size("past"));
    append("columns", Size("past"));
    append("scattered", graph.input("at", i64, {}));
    const auto copy = [&] { return snapshot(junk).to(place()); };
    expect_refused(compile(graph, path().options()),
                   {{"x", Tensor::full(dtype, {2, 24, 32}, -1)},
                    {"at", Tensor::full(i64, {}, 3)},
                    {"rows", copy()},
                    {"columns", copy().view({2, 32, 32}, {1024, 1, 32})},
                    {"scattered", copy()}},
                   {{"past", 1}}, ErrorKind::guard, {"NaN", "sqrt"});
  }
}

TEST_P(StateCalls, AppendsAtEachPositionAndLength) {
  const Graph graph = appending_graph();
  const Executable model = compile(graph, path().options());
  ASSERT_EQ(model.updates().size(), 1U);
  const Tensor cache = state({2, 8, 3});
  std::int64_t past = 0;
  for (const std::int64_t count : {0, 1, 3, 0, 1, 1, 2, 0}) {
    expect_step(model, graph, {{"cache", cache}, {"x", appended(count)}}, {{"past", past}});
    past += count;
  }
}

TEST_P(StateCalls, SlicesScattersAndWholeTensorsChangeTogetherOrNotAtAll) {
  const Graph graph = three_updates();
  for (const GuardMode mode : {GuardMode::on, GuardMode::strict}) {
    const Executable model = compile(graph, path().options(mode));
    for (const std::string& where : {place(), std::string("cpu")}) {
      const TensorMap inputs = three_inputs(where, 1);
      for (const int start : {0, 3}) expect_step(model, graph, inputs, {{"start", start}});
      expect_refused(model, three_inputs(where, -2), {{"start", 1}}, ErrorKind::guard, {"log"});
      expect_refused(model, three_inputs(where, 1, 5), {{"start", 1}}, ErrorKind::index, {"5"});
      expect_refused(model, inputs, {{"start", 4}}, ErrorKind::input, {"rows", "start = 4"});
    }
  }
}

TEST_P(StateCalls, ALoggedFaultStillMakesTheWrites) {
  const Graph graph = three_updates();
  Options options = path().options();
  options.action = GuardAction::log;
  const Executable model = compile(graph, options);
  const TensorMap inputs = three_inputs(place(), -2);
  for (const int start : {0, 2}) expect_step(model, graph, inputs, {{"start", start}});
  EXPECT_EQ(model.reports().size(), 1U);
}

TEST_P(StateCalls, OverlappingWritesAreUndoneAndOldValuesStayReadable) {
  Graph graph;
  const Value a = graph.input("a", f32, {6});
  const Value b = graph.input("b", f32, {6});
  const Value x = graph.input("x", f32, {3});
  graph.update(a, update_slice(update_slice(a, x, 0, 1), log(x), 0, Size("start")));
  graph.update(b, update_slice(b, x, 0, Size("start")));
  graph.output("old", b * 2);
  const Executable model = compile(graph, path().options());
  TensorMap inputs{{"a", state({6})}, {"b", state({6}, 2)}, {"x", Tensor::from({1, -2, 3}, {3})}};
  expect_refused(model, inputs, {{"start", 2}}, ErrorKind::guard, {"log"});
  inputs["x"] = Tensor::from({1, 2, 3}, {3});
  for (const int start : {2, 0, 3}) expect_step(model, graph, inputs, {{"start", start}});
}

TEST_P(StateCalls, AGraphWithNoOutputSwapsItsInputs) {
  Graph graph;
  const Value a = graph.input("a", f32, {"n"});
  const Value b = graph.input("b", f32, {"n"});
  graph.update(a, b);
  graph.update(b, a * 2);
  const Executable model = compile(graph, path().options());
  for (const std::int64_t n : {5, 0, 700, 6}) {
    expect_step(model, graph, {{"a", state({n})}, {"b", state({n}, 2)}});
  }
}

TEST_P(StateCalls, InterleavedViewsOfOneAllocationAreUpdatedApart) {
  const Graph graph = three_updates();
  const Executable model = compile(graph, path().options());
  for (const std::string& where : {place(), std::string("cpu")}) {
    const Tensor block = random_tensor(f32, {6, 4, 4}, 1).to(where);
    const Tensor unused = block.view({6, 4}, {16, 4}, 3);
    const Tensor before = snapshot(unused);
    TensorMap inputs = three_inputs(where, 1);
    inputs["rows"] = block.view({6, 4}, {16, 4});
    inputs["table"] = block.view({5, 4}, {-16, 4}, 81);
    inputs["total"] = block.view({3, 4}, {4, 16}, 2);
    expect_step(model, graph, inputs, {{"start", 2}});
    inputs["x"] = Tensor::full(f32, {3, 4}, -1);
    expect_refused(model, inputs, {{"start", 1}}, ErrorKind::guard, {"log"});
    EXPECT_TRUE(same_bits(snapshot(unused), before));
  }
}

TEST_P(StateCalls, AnUpdatedInputMustHaveItsElementsToItself) {
  Graph graph;
  const Tensor block = state({16});
  const Value a = graph.input("a", f32, {4});
  const Value b = graph.input("b", f32, {4});
  const Value x = graph.input("x", f32, {4});
  graph.update(a, a + x);
  graph.update(b, b + graph.weight("w", block.view({4}, {}, 12)));
  graph.output("y", x * 2);
  const Executable model = compile(graph, path().options());
  const auto refuses = [&](const Tensor& first, const std::vector<std::string>& words,
                           const TensorMap& outputs = {}) {
    expect_refused(model,
                   {{"a", first}, {"b", block.view({4}, {}, 4)}, {"x", block.view({4}, {}, 8)}}, {},
                   ErrorKind::input, words, outputs);
  };
  refuses(block.view({4}, {}, 1), {"updated input 'a' overlaps updated input 'b'"});
  refuses(block.view({4}, {}, 8), {"updated input 'a' overlaps input 'x'"});
  refuses(block.view({4}, {}, 12), {"updated input 'a' overlaps weight 'w'"});
  refuses(block.view({4}), {"updated input 'a' overlaps output 'y'"}, {{"y", block.view({4})}});
  refuses(block.view({4}, {0}), {"updated input 'a'", "in one place"});
}

TEST_P(StateCalls, SizesGivenWithACallAreCheckedAndReplaceTheOptions) {
  const Graph graph = appending_graph();
  const TensorMap inputs{{"cache", state({2, 8, 3})}, {"x", appended(2)}};
  const Executable model = compile(graph, path().options());
  expect_step(model, graph, inputs, {{"past", 1}});
  expect_refused(model, inputs, {}, ErrorKind::input, {"'past'", "give that size a value"});
  expect_refused(model, inputs, {{"pst", 1}}, ErrorKind::input, {"'pst'", "past"});
  expect_refused(model, inputs, {{"past", -1}}, ErrorKind::input, {"'past' is negative"});
  expect_refused(model, inputs, {{"past", 1}, {"n", 3}}, ErrorKind::input, {"both 3 and 2"});
  expect_refused(model, inputs, {{"past", 7}}, ErrorKind::input, {"cache", "past = 7"});

  Options options = path().options();
  options.sizes = {{"past", 7}};
  const Executable preset = compile(graph, options);
  expect_step(preset, graph, inputs, {{"past", 3}});
  expect_refused(preset, inputs, {}, ErrorKind::input, {"past = 7"});
}

TEST_P(StateCalls, AProfileLeavesTheStateAlone) {
  const TensorMap inputs = three_inputs(place(), 1);
  const Profile times =
      profile(compile(three_updates(), path().options()), inputs,
              {.min_seconds = 0, .min_calls = 2, .ceiling = false, .sizes = {{"start", 1}}});
  EXPECT_GE(times.calls, 2);
  for (const auto& [name, tensor] : three_inputs("cpu", 1)) {
    EXPECT_TRUE(same_bits(snapshot(inputs.at(name)), tensor)) << name;
  }
}

}  // namespace
}  // namespace andon::test
