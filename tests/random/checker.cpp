#include <gtest/gtest-spi.h>

#include <algorithm>

#include "support/strings.hpp"
#include "tests/random/sample.hpp"
#include "tests/support/bounds.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

/// Checks the guards where the bounds prove that one must trip, or that none may.
void check_guards(const ir::Graph& graph, Bounds& bounds, const std::vector<GuardReport>& reports) {
  const auto surely_bad = [](const Range& x) { return x.only_nan() || x.low == kInf; };
  for (const ir::Output& output : graph.outputs) {
    if (std::ranges::any_of(bounds.of(output.node), surely_bad)) {
      EXPECT_FALSE(reports.empty()) << "no guard tripped on " << output.name;
    }
  }
  for (const ir::Update& update : graph.updates) {
    const Bounds::Ranges& before = bounds.of(graph.inputs[update.input]);
    const Bounds::Ranges& after = bounds.of(update.node);
    for (std::size_t i = 0; i < after.size(); ++i) {
      if (after[i].identity == before[i].identity || !surely_bad(after[i])) continue;
      EXPECT_FALSE(reports.empty()) << "no guard tripped on update " << update.input;
    }
  }
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind == ir::NodeKind::guard) bounds.of(id);
  }
  if (bounds.all_finite() && !reports.empty()) {
    ADD_FAILURE() << "a false alarm: " << reports.front().message;
  }
}

void check(const Sample& sample, const Path& path) {
  Options options = sample.options;
  options.device = path.device;
  options.target = path.target;
  const ir::Graph& graph = *ir::GraphAccess::graph(sample.graph);
  Bounds bounds(graph, sample.inputs, options);

  const TensorMap expected = reference_outputs(sample.graph, sample.inputs, options);
  // The reference device interprets the simplified graph. If it is wrong where the oracle is right,
  // the fault is the simplifier's.
  const Executable reference = compile(sample.graph, {.device = "reference",
                                                      .guard = GuardMode::off,
                                                      .precision = options.precision,
                                                      .sizes = options.sizes});
  const TensorMap simplified = run_fenced(reference, sample.inputs, expected);
  const Executable executable = compile(sample.graph, options);
  const TensorMap actual = run_fenced(executable, sample.inputs, expected, sample.placing);
  for (const ir::Output& output : outputs_and_updates(graph)) {
    EXPECT_TRUE(bounds.hold(output.node, expected.at(output.name))) << "oracle " << output.name;
    EXPECT_TRUE(bounds.hold(output.node, simplified.at(output.name)))
        << "simplified " << output.name;
    EXPECT_TRUE(bounds.hold(output.node, actual.at(output.name))) << output.name;
  }
  if (options.guard == GuardMode::on) check_guards(graph, bounds, executable.reports());
}

}  // namespace

std::string find_fault(const Sample& sample, const Path& path) {
  testing::TestPartResultArray results;
  try {
    const testing::ScopedFakeTestPartResultReporter intercept(&results);
    check(sample, path);
  } catch (const std::exception& error) {
    return cat("error: ", error.what());
  }
  return results.size() > 0 ? results.GetTestPartResult(0).message() : "";
}

std::string to_text(const Sample& sample) {
  const Options& options = sample.options;
  std::string text =
      cat("# guard ", options.guard == GuardMode::on ? "on" : "off", ", threads ", options.threads);
  if (options.precision != Precision::exact) {
    text += options.precision == Precision::f16 ? ", precision f16" : ", precision bf16";
  }
  if (sample.placing.shifted) text += ", misaligned";
  for (const auto& [name, value] : options.sizes) text += cat(", ", name, " = ", value);
  for (const auto& [name, tensor] : sample.inputs) {
    if (!tensor.is_contiguous()) text += cat(", ", name, " has strides ", tensor.strides());
  }
  for (const auto& [name, tensor] : sample.graph.weight_values()) {
    if (!tensor.quantization().empty()) text += cat(", ", name, " is ", tensor.quantization());
  }
  for (const auto& [name, strides] : sample.placing.output_strides) {
    text += cat(", ", name, " has strides ", strides);
  }
  for (const auto& [name, tensor] : sample.inputs) {
    if (tensor.size() > 16) continue;
    text += cat("\n# ", name, " =");
    for (const float value : tensor.to_floats()) text += cat(" ", value);
  }
  return cat(text, "\n", sample.graph.to_text());
}

}  // namespace andon::test
