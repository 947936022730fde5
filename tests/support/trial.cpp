#include "tests/support/trial.hpp"

#include <utility>

#include "andon/inspect.hpp"
#include "support/strings.hpp"

namespace andon::test {

void expect_like_reference(const Graph& graph, const Options& options, const TensorMap& inputs,
                           std::optional<double> tolerance, const TensorMap& weights) {
  const TensorMap expected = reference_outputs(graph, inputs, options, weights);
  for (const auto& [name, actual] :
       run_fenced(compile(graph, options, weights), inputs, expected)) {
    EXPECT_TRUE(
        matches(actual, expected.at(name), tolerance.value_or(usual_tolerance(actual.dtype()))))
        << "output '" << name << "'";
  }
}

Value Trial::declare(Input input) {
  input.port.name = cat("x", inputs_.size());
  const Port& port = inputs_.emplace_back(std::move(input)).port;
  return graph.input(port.name, port.dtype, port.shape);
}

Value Trial::input(const Shape& shape, DType dtype, double low, double high) {
  return declare({.port = {"", dtype, shape}, .low = low, .high = high});
}

Value Trial::given(const Tensor& data, const std::optional<Shape>& shape) {
  const Shape constant(data.shape().begin(), data.shape().end());
  return declare({.port = {"", data.dtype(), shape.value_or(constant)}, .data = data});
}

Value Trial::weight(const Dims& shape, DType dtype, double low, double high) {
  ++weights_;
  const Fenced fenced(random_tensor(dtype, shape, 1000 + weights_, low, high), Fence::after,
                      placing.shifted);
  return graph.weight(cat("w", weights_), fenced.tensor());
}

std::string Trial::check(const Value& value, std::optional<double> tolerance, Location at) {
  return expect(value, {}, tolerance.value_or(usual_tolerance(value.dtype())), at);
}

std::string Trial::expect(const Value& value, const std::vector<double>& answer, double tolerance,
                          Location at) {
  std::string name = cat("y", checks_.size());
  graph.output(name, value);
  checks_.push_back({name, tolerance, answer, at});
  return name;
}

const Executable& Trial::executable() {
  if (!executable_) {
    executable_ = target ? compile(graph, *target, options) : compile(graph, options);
  }
  return *executable_;
}

TensorMap Trial::inputs(const SizeValues& sizes) const {
  TensorMap tensors;
  for (const auto& [port, low, high, data] : inputs_) {
    Tensor tensor = data;
    if (!tensor.defined()) {
      Dims shape;
      for (const Size& size : port.shape) shape.push_back(size.evaluate(sizes));
      tensor = random_tensor(port.dtype, shape, tensors.size() + 1, low, high);
    }
    tensors[port.name] = tensor;
  }
  return tensors;
}

TensorMap Trial::run(const SizeValues& sizes) {
  std::string where;
  for (const auto& [name, value] : sizes) where += cat(" ", name, "=", value);
  last_inputs_ = inputs(sizes);
  Options with_call_sizes = options;
  for (const auto& [name, value] : placing.sizes) with_call_sizes.sizes[name] = value;
  const TensorMap expected = reference_outputs(graph, last_inputs_, with_call_sizes);
  TensorMap results = run_fenced(executable(), last_inputs_, expected, placing);
  for (const Check& check : checks_) {
    const testing::ScopedTrace trace(check.at.file_name(), static_cast<int>(check.at.line()),
                                     check.name + where);
    Tensor wanted = expected.at(check.name);
    if (!check.answer.empty()) {
      wanted = tabulate(wanted.dtype(), wanted.shape(),
                        [&](std::int64_t i) { return check.answer[i % check.answer.size()]; });
      EXPECT_TRUE(matches(expected.at(check.name), wanted, check.tolerance)) << "the reference";
    }
    EXPECT_TRUE(matches(results[check.name], wanted, check.tolerance));
  }
  return results;
}

std::string Trial::kernels() const {
  std::string names;
  for (const KernelInfo& kernel :
       describe(executable_.value(), last_inputs_, placing.sizes).kernels) {
    names += (names.empty() ? "" : " ") + kernel.skeleton;
  }
  return names;
}

}  // namespace andon::test
