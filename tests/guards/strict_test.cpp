#include <memory>

#include "engine/code_cache.hpp"
#include "engine/guards/monitor.hpp"
#include "runtime/backend.hpp"
#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

using enum FaultKind;

/// One real run of a graph's kernels, whose results a test may corrupt before a Monitor sees them.
class KeptRun {
 public:
  KeptRun(const Graph& graph, const Path& path)
      : options(path.options(GuardMode::strict)),
        original_(ir::GraphAccess::graph(graph)),
        plan_(std::make_shared<ir::Plan>(
            codegen::make_plan(codegen::prepare_graph(*original_, options)))) {
    const Target target = path.resolve();
    trace_.sized = std::make_shared<codegen::SizedPlan>(
        codegen::size_plan(plan_, target, {.keep_scratch = true}));
    scratch_.resize(trace_.sized->scratch_bytes);
    trace_.status.resize(plan_->status_words);
    for (std::size_t i = 0; i < plan_->buffers.size(); ++i) add_buffer(i);
    const auto module = std::make_shared<const ir::Module>(
        codegen::make_module(*trace_.sized, target, engine::cached_code(target)));
    const auto context = path.is_vulkan() ? runtime::make_vulkan_context(0, target.gpu, {})
                                          : runtime::make_cpu_context({});
    context->load(module)->run({inputs_, outputs, trace_.status, scratch_.data()});
    for (Tensor& output : outputs) {
      const Tensor traced = std::exchange(output, Tensor::empty(output.dtype(), output.shape()));
      output.copy_from(traced);
    }
  }

  /// The buffer that holds the value of that name.
  Tensor result(const std::string& name) const {
    for (std::size_t i = 0; i < plan_->buffers.size(); ++i) {
      const ir::Buffer& buffer = plan_->buffers[i];
      if (buffer.first_step >= 0 && plan_->graph.source_of(buffer.node).name == name) {
        return trace_.buffers[i];
      }
    }
    throw std::runtime_error("no kernel stores " + name);
  }

  std::optional<GuardReport> examine() const {
    try {
      engine::Monitor(options).examine(
          {*original_, plan_->graph, {}, inputs_, {}, outputs, {}, [&](auto) { return trace_; }});
    } catch (const GuardError& error) {
      return error.report();
    }
    return std::nullopt;
  }

  Options options;
  /// The outputs as the caller would get them, apart from the trace's copies.
  std::vector<Tensor> outputs;

 private:
  void add_buffer(std::size_t i) {
    const ir::Buffer& buffer = plan_->buffers[i];
    const codegen::SizedBuffer& sized = trace_.sized->buffers[i];
    const ir::Node& node = plan_->graph[buffer.node];
    Tensor tensor = random_tensor(node.dtype, sized.shape, i);
    if (buffer.kind == ir::BufferKind::input) inputs_.push_back(tensor);
    if (buffer.kind == ir::BufferKind::output) outputs.push_back(tensor);
    if (buffer.kind == ir::BufferKind::scratch) {
      tensor = Tensor::wrap(&scratch_[sized.offset], node.dtype, sized.shape, sized.strides);
    }
    trace_.buffers.push_back(tensor);
  }

  std::shared_ptr<const ir::Graph> original_;
  std::shared_ptr<const ir::Plan> plan_;
  std::vector<std::byte> scratch_;
  std::vector<Tensor> inputs_;
  engine::Trace trace_;
};

void nudge(const Tensor& tensor, const Dims& index, double by) {
  poke(tensor, index, tensor.at(index) + by);
}

/// One kernel of each skeleton, one after another.
Graph every_skeleton(DType dtype) {
  Graph g;
  const Value x = g.input("x", dtype, {40, 32});
  const Value product = matmul(x, g.input("w", dtype, {32, 32})).named("product");
  const Value heads = attention(product, x, x, {.causal = true}).named("heads");
  const Value norm = layer_norm(heads, 1, 0).named("norm");
  const Value sums = cumsum(norm, 0).named("sums");
  for (const Value& value : {product, heads, norm, sums}) {
    g.output("y" + std::to_string(g.outputs().size()), value);
  }
  g.output("last", tanh(g.input("z", dtype, {40, 32})).named("map"));
  return g;
}

class Strict : public OnPath {
 protected:
  Graph g;
  Options options = path().options(GuardMode::strict);
};
ANDON_ON_PATHS(Strict, one_path_a_backend());

class StrictKernels : public Strict {};
ANDON_ON_PATHS(StrictKernels, all_paths());

TEST_P(StrictKernels, EveryElementOfEverySkeletonPassesAndASmallCorruptionDoesNot) {
  const DType dtype = path().is_cooperative() ? f16 : f32;
  for (const std::string name : {"product", "heads", "norm", "sums", "map"}) {
    KeptRun run(every_skeleton(dtype), path());
    run.options.sample_rate = name == "product" ? 1 : 1000;
    EXPECT_EQ(run.examine().value_or(GuardReport{}).message, "");
    const double right = run.result(name).at({31, 8});
    nudge(run.result(name), {31, 8}, dtype == f16 ? 0.05 : 0.002);
    const GuardReport report = run.examine().value_or(GuardReport{});
    EXPECT_EQ(report.kind, deviation);
    EXPECT_EQ(report.origin.source.name, name);
    EXPECT_EQ(report.index, (Dims{31, 8}));
    EXPECT_NEAR(report.expected, right, report.tolerance);
  }
}

TEST_P(Strict, ACorruptResultBetweenKernelsIsNamedAsTheRateAndEpsilonAllow) {
  const Value w = g.input("w", f32, {16, 16});
  g.output("y", matmul(matmul(g.input("x", f32, {9, 16}), w).named("hidden"), w));
  KeptRun run(g, path());
  nudge(run.result("hidden"), {4, 6}, 0.01);
  EXPECT_FALSE(run.examine()) << "no sample depends on that element";
  run.options.sample_rate = 7;
  const std::optional<GuardReport> report = run.examine();
  EXPECT_TRUE(names(report, {deviation, "matmul", "hidden", {4, 6}}));
  EXPECT_TRUE(contains(report.value_or(GuardReport{}).message, "the matmul kernel gave"));
  run.options.epsilon = 0.1;
  EXPECT_FALSE(run.examine());
}

// Summing each sample from the start of its row would take ten billion steps.
TEST_P(Strict, LongRunningSumsAreCheckedInOneWalk) {
  g.output("y", cumsum(g.input("x", f32, {200'000, 2}), 0).named("sums"));
  KeptRun run(g, path());
  run.options.sample_rate = 7;
  EXPECT_FALSE(run.examine());
  const Dims late{199'993, 1};
  const double right = run.outputs[0].at(late);
  nudge(run.outputs[0], late, 10);
  const std::optional<GuardReport> report = run.examine();
  EXPECT_TRUE(names(report, {deviation, "cumsum", "sums", late}));
  EXPECT_NEAR(report.value_or(GuardReport{}).expected, right, 0.01);
}

TEST_P(Strict, TheCallersOwnOutputIsCheckedToItsLastElement) {
  g.output("y", argmax(g.input("x", f32, {5, 9}), -1).named("top"));
  const KeptRun run(g, path());
  EXPECT_FALSE(run.examine());
  nudge(run.outputs[0], {4}, 1);
  EXPECT_TRUE(names(run.examine(), {deviation, "argmax", "top", {4}}));
}

TEST_P(Strict, CancellationAndComparisonsAtTheLastBitAreNoDeviation) {
  const Value x = g.input("x", f32, {6, 500});
  const Value scaled = x * 1e6;
  g.output("cancelled", sum(scaled - mean(scaled, -1, keepdims), -1));
  g.output("floored", floor(x / 0.1 * 0.1 / x));
  g.output("compared", where(exp(log(x)) < x, 100, x));
  options.sample_rate = 1;
  expect_silent(g, options, {{"x", random_tensor(f32, {6, 500}, 1, 1, 2)}});
}

TEST_P(Strict, ScansInputsAndWeightsThatNoOutputWouldShow) {
  const Tensor ones = Tensor::full(f32, {4}, 1);
  const auto with = [](double value) { return planted(Tensor::full(f32, {4}, 1), {{{2}, value}}); };
  const auto graph_with = [](const Tensor& weight) {
    Graph graph;
    graph.output("y", tanh(graph.input("x", f32, {4}) + graph.weight("w", weight)));
    return graph;
  };
  expect_silent(graph_with(ones), path().options(), {{"x", with(kInf)}});
  expect_silent(graph_with(ones), options, {{"x", with(-kInf)}});
  const GuardReport report = expect_trip(graph_with(ones), options, {{"x", with(kInf)}},
                                         {positive_inf, "input", "x", {2}});
  EXPECT_EQ(report.message, "guard: +Inf in input 'x' at [2]");
  expect_trip(graph_with(with(kInf)), options, {{"x", ones}}, {positive_inf, "weight", "w", {2}});
}

TEST(StrictOptions, ARateOfZeroAndANegativeEpsilonAreClearErrors) {
  Graph g;
  g.output("y", g.input("x", f32, {}) + 1);
  EXPECT_TRUE(fails([&] { compile(g, {.device = "cpu", .sample_rate = 0}); }, ErrorKind::input,
                    {"sample_rate", "at least 1"}));
  EXPECT_TRUE(
      fails([&] { compile(g, {.device = "cpu", .epsilon = -1}); }, ErrorKind::input, {"epsilon"}));
}

}  // namespace
}  // namespace andon::test
