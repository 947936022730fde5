// `compile`: chooses the device, binds the weights, and makes the engine.
#include "engine/device_engine.hpp"
#include "engine/quantized_weights.hpp"
#include "engine/targets/choose_device.hpp"
#include "runtime/device_memory.hpp"
#include "support/float_state.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

std::vector<Tensor> bound_weights(const Graph& graph, const TensorMap& given, int device) {
  const TensorMap& own = ir::GraphAccess::graph(graph)->weight_values;
  std::vector<Tensor> weights;
  for (const Port& port : graph.weights()) {
    const TensorMap& source = given.contains(port.name) ? given : own;
    const auto found = source.find(port.name);
    if (found == source.end()) {
      std::vector<std::string_view> names;
      for (const auto& entry : given) names.push_back(entry.first);
      fail(ErrorKind::input, "weight '", port.name, "', ", port.dtype, port.shape, ", has no value",
           suggestion(port.name, names));
    }
    const Tensor& value = found->second;
    check_weight(port, value, device);
    if (!value.quantization().empty()) {
      weights.push_back(value);
    } else if (is_aligned(value)) {
      weights.push_back(value.contiguous());
    } else {
      weights.push_back(runtime::TensorAccess::allocate(value.dtype(), value.shape(), device));
      weights.back().copy_from(value);
    }
  }
  return weights;
}

Executable make_executable(const Graph& graph, const ChosenDevice& device, const Options& options,
                           const TensorMap& weights) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail(ErrorKind::input, "threads must be from 0 to ", kMaxThreads, ", and is ", options.threads);
  }
  if (!(options.tune_seconds >= 0)) {
    fail(ErrorKind::input, "tune_seconds must be 0 or more, and is ", options.tune_seconds);
  }
  auto snapshot = std::make_shared<ir::Graph>(*ir::GraphAccess::graph(graph));
  if (snapshot->outputs.empty() && snapshot->updates.empty()) {
    fail(ErrorKind::input, "the graph has no output");
  }
  check_given_sizes(*snapshot, options.sizes);
  std::vector<Tensor> bound = bound_weights(graph, weights, device.id.index);
  choose_packed_layouts(*snapshot, bound, device.target);
  auto engine = std::make_shared<DeviceEngine>(
      Engine::Description{std::move(snapshot), options, device.id.name(), device.target,
                          graph.inputs(), graph.outputs(), graph.updates()},
      device.id.index, std::move(bound));
  engine->warm_up();
  return ExecutableAccess::wrap(std::move(engine));
}

}  // namespace
}  // namespace andon::engine

namespace andon {

Executable compile(const Graph& graph, const Options& options, const TensorMap& weights) {
  const DefaultFloatState float_state;
  return engine::make_executable(graph, engine::choose_device(options.device, options.target),
                                 options, weights);
}

Executable compile(const Graph& graph, const Target& target, const Options& options,
                   const TensorMap& weights) {
  const DefaultFloatState float_state;
  return engine::make_executable(graph, engine::choose_device(options.device, target), options,
                                 weights);
}

}  // namespace andon
