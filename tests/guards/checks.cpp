#include "tests/guards/checks.hpp"

#include "engine/reference/indexing.hpp"
#include "ir/types/number.hpp"
#include "support/strings.hpp"

namespace andon::test {
namespace {

Options on_reference(Options options) {
  options.device = "reference";
  options.target.clear();
  return options;
}

}  // namespace

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

void poke(const Tensor& tensor, const Dims& index, double value) {
  const std::int64_t offset = engine::reference::dot(index, tensor.strides());
  ir::store_number(static_cast<std::byte*>(tensor.data()) + offset * size_of(tensor.dtype()),
                   tensor.dtype(), ir::convert({.real = value}, f32, tensor.dtype()));
}

Tensor planted(Tensor tensor, const std::vector<std::pair<Dims, double>>& elements) {
  for (const auto& [index, value] : elements) poke(tensor, index, value);
  return tensor;
}

std::optional<GuardReport> stop_report(const Executable& executable, const TensorMap& inputs,
                                       const TensorMap& outputs, const SizeValues& sizes) {
  try {
    executable(inputs, outputs, sizes);
  } catch (const GuardError& error) {
    return error.report();
  }
  return std::nullopt;
}

testing::AssertionResult names(const std::optional<GuardReport>& report, const Origin& origin) {
  if (report && report->kind == origin.kind && report->origin.source.op == origin.op &&
      report->origin.source.name == origin.name && report->origin.index == origin.index) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << cat("expected ", to_string(origin.kind), " from ", origin.op, " '", origin.name,
                "' at ", origin.index, ", and got ", report ? report->message : "no report");
}

testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no '" << part << "' in: " << text;
}

GuardReport expect_trip(const Graph& graph, const Options& options, const TensorMap& inputs,
                        const Origin& origin) {
  const std::optional<GuardReport> report = stop_report(compile(graph, options), inputs);
  EXPECT_TRUE(names(report, origin));
  EXPECT_TRUE(names(stop_report(compile(graph, on_reference(options)), inputs), origin))
      << "on the reference device";
  return report.value_or(GuardReport{});
}

Outputs expect_silent(const Graph& graph, const Options& options, const TensorMap& inputs) {
  const std::int64_t before = statistics().diagnoses;
  compile(graph, on_reference(options))(inputs);
  Outputs outputs = compile(graph, options)(inputs);
  EXPECT_EQ(statistics().diagnoses, before) << "a healthy call started a diagnosis";
  return outputs;
}

}  // namespace andon::test
