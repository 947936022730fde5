#include "tests/support/oracle.hpp"

#include <vector>

#include "codegen/passes/passes.hpp"
#include "engine/bind.hpp"
#include "engine/reference/interpreter.hpp"
#include "support/float_state.hpp"

namespace andon::test {
namespace {

std::vector<Tensor> on_host(const std::vector<Port>& ports, const TensorMap& tensors) {
  std::vector<Tensor> ordered;
  for (const Port& port : ports) {
    ordered.push_back(tensors.at(port.name).to("cpu"));
    if (ordered.back().quantization().empty()) {
      engine::check_tensor("tensor", port, ordered.back(), /*device=*/-1);
    } else {
      engine::check_weight(port, ordered.back(), /*device=*/-1);
    }
  }
  return ordered;
}

}  // namespace

ir::Graph oracle_graph(const Graph& graph, Precision precision) {
  return codegen::apply_precision(*ir::GraphAccess::graph(graph), precision);
}

std::vector<ir::Output> outputs_and_updates(const ir::Graph& graph) {
  std::vector<ir::Output> outputs = graph.outputs;
  for (const ir::Update& update : graph.updates) {
    outputs.push_back({graph[graph.inputs[update.input]].name, update.node});
  }
  return outputs;
}

TensorMap reference_outputs(const Graph& graph, const TensorMap& inputs, const Options& options,
                            const TensorMap& weights) {
  const DefaultFloatState float_state;
  const TensorMap& own_weights = ir::GraphAccess::graph(graph)->weight_values;
  TensorMap all_weights = weights;
  all_weights.insert(own_weights.begin(), own_weights.end());
  const std::vector<Tensor> input_list = on_host(graph.inputs(), inputs);
  const std::vector<Tensor> weight_list = on_host(graph.weights(), all_weights);

  ir::Graph written = oracle_graph(graph, options.precision);
  written.outputs = outputs_and_updates(written);
  const SizeValues sizes = engine::bind_sizes(written, input_list, weight_list, options.sizes);
  std::vector<Tensor> output_list;
  TensorMap outputs;
  for (const ir::Output& output : written.outputs) {
    const ir::Node& node = written[output.node];
    output_list.push_back(Tensor::empty(node.dtype, ir::concrete(node.shape, sizes)));
    outputs[output.name] = output_list.back();
  }
  engine::interpret(written, sizes, input_list, weight_list, output_list);
  return outputs;
}

}  // namespace andon::test
