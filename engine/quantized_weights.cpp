#include "engine/quantized_weights.hpp"

#include <map>

#include "runtime/device_memory.hpp"
#include "runtime/quantized.hpp"

namespace andon::engine {

void choose_packed_layouts(ir::Graph& graph, std::span<const Tensor> weights,
                           const Target& target) {
  // A CPU's vectors lie across the rows of a weight, so that no sum needs a reduction across lanes.
  // The widest has 16 lanes. On a GPU, adjacent threads read along one row.
  const int tile_rows = target.backend == Backend::cpu ? 16 : 1;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].quantization().empty()) continue;
    graph.nodes[graph.weights[i]].packed = runtime::packed_layout(weights[i], tile_rows);
  }
}

ir::Graph with_packed_layouts(ir::Graph graph, const Target& target) {
  std::vector<Tensor> weights;
  for (const ir::NodeId id : graph.weights) {
    const auto found = graph.weight_values.find(graph[id].name);
    const bool is_open = found != graph.weight_values.end() && !graph[id].packed;
    weights.push_back(is_open ? found->second : Tensor());
  }
  choose_packed_layouts(graph, weights, target);
  return graph;
}

std::vector<Tensor> repack_weights(const ir::Graph& graph, std::vector<Tensor> weights, int device,
                                   int threads) {
  std::vector<bool> read(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) read[output.node] = true;
  for (const ir::Update& update : graph.updates) read[update.node] = true;
  for (const ir::Node& node : graph.nodes) {
    for (const ir::NodeId operand : node.operands) read[operand] = true;
  }
  // By address and layout, so that tied weights share one copy.
  std::map<std::pair<std::uintptr_t, std::string>, Tensor> repacked;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const ir::PackedBlocksPtr& layout = graph[graph.weights[i]].packed;
    if (!layout) continue;
    Tensor& packed = repacked[{runtime::TensorAccess::address(weights[i]), layout->text()}];
    if (!packed.defined() && read[graph.weights[i]]) {
      packed = runtime::repack(weights[i], *layout, device, threads);
    }
    weights[i] = packed;
  }
  return weights;
}

}  // namespace andon::engine
