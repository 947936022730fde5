// Shrinks a failing sample one edit at a time, on its primitives, for as long as it still fails.
#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>

#include "ir/graph/graph.hpp"
#include "support/strings.hpp"
#include "tests/random/sample.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

using ir::NodeId;
using ir::NodeKind;
using Edit = std::function<void(Sample&, ir::Graph&)>;

/// Keeps only the nodes that the outputs need, and drops their sources, which would clutter the
/// printed graph.
ir::Graph pruned(const ir::Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) live[output.node] = true;
  for (const ir::Update& update : graph.updates) {
    live[update.node] = live[graph.inputs[update.input]] = true;
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  ir::Graph result;
  std::vector<NodeId> moved(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    ir::Node node = graph[id];
    node.source = 0;
    for (NodeId& operand : node.operands) operand = moved[operand];
    moved[id] = result.size();
    if (node.kind == NodeKind::input) result.inputs.push_back(moved[id]);
    if (node.kind == NodeKind::weight) {
      result.weights.push_back(moved[id]);
      result.weight_values[node.name] = graph.weight_values.at(node.name);
    }
    result.nodes.push_back(std::move(node));
  }
  result.outputs = graph.outputs;
  for (ir::Output& output : result.outputs) output.node = moved[output.node];
  for (const ir::Update& update : graph.updates) {
    const auto input = std::ranges::find(result.inputs, moved[graph.inputs[update.input]]);
    result.updates.push_back({static_cast<int>(input - result.inputs.begin()), moved[update.node]});
  }
  return result;
}

Sample edited(Sample sample, const Edit& edit) {
  ir::Graph graph = *ir::GraphAccess::graph(sample.graph);
  edit(sample, graph);
  sample.graph = ir::GraphAccess::handle(std::make_shared<ir::Graph>(pruned(graph)));
  const auto drop_unused = [](auto& by_name, const std::vector<Port>& ports) {
    std::erase_if(by_name, [&](const auto& entry) {
      return std::ranges::count(ports, entry.first, &Port::name) == 0;
    });
  };
  drop_unused(sample.inputs, sample.graph.inputs());
  drop_unused(sample.placing.output_strides, sample.graph.outputs());
  drop_unused_sizes(sample);
  return sample;
}

void make_only_output(Sample& sample, ir::Graph& graph, NodeId id) {
  graph.outputs = {{"y", id}};
  graph.updates.clear();
  sample.placing.output_strides.erase("y");
}

void make_input(Sample& sample, ir::Graph& graph, NodeId id) {
  const Sample part = edited(sample, [&](Sample& s, ir::Graph& g) { make_only_output(s, g, id); });
  std::string name = "v";
  while (sample.inputs.contains(name)) name += "v";
  sample.inputs[name] = reference_outputs(part.graph, part.inputs, part.options).at("y");
  graph.nodes[id] = {.dtype = graph[id].dtype, .shape = graph[id].shape, .name = name};
}

void bypass(ir::Graph& graph, NodeId id, NodeId operand) {
  for (ir::Node& node : graph.nodes) std::ranges::replace(node.operands, id, operand);
  for (ir::Output& output : graph.outputs) output.node = output.node == id ? operand : output.node;
  for (ir::Update& update : graph.updates) update.node = update.node == id ? operand : update.node;
}

/// Each makes the sample strictly simpler. Those that remove the most come first.
std::vector<Edit> edits(const Sample& sample) {
  const ir::Graph& graph = *ir::GraphAccess::graph(sample.graph);
  std::vector<Edit> list;
  const auto offer = [&](bool applies, const Edit& edit) {
    if (applies) list.push_back(edit);
  };
  for (std::ptrdiff_t i = 0; i < std::ssize(graph.outputs); ++i) {
    offer(graph.outputs.size() + graph.updates.size() > 1,
          [=](Sample&, ir::Graph& g) { g.outputs.erase(g.outputs.begin() + i); });
  }
  for (std::ptrdiff_t i = 0; i < std::ssize(graph.updates); ++i) {
    offer(graph.outputs.size() + graph.updates.size() > 1,
          [=](Sample&, ir::Graph& g) { g.updates.erase(g.updates.begin() + i); });
  }
  const Options& options = sample.options;
  offer(options.guard != GuardMode::off,
        [](Sample& s, ir::Graph&) { s.options.guard = GuardMode::off; });
  offer(options.precision != Precision::exact,
        [](Sample& s, ir::Graph&) { s.options.precision = Precision::exact; });
  offer(options.threads != 1, [](Sample& s, ir::Graph&) { s.options.threads = 1; });
  offer(sample.placing.shifted, [](Sample& s, ir::Graph&) { s.placing.shifted = false; });
  offer(!sample.placing.output_strides.empty(),
        [](Sample& s, ir::Graph&) { s.placing.output_strides.clear(); });
  for (const auto& [name, tensor] : sample.inputs) {
    offer(!tensor.is_contiguous(),
          [name](Sample& s, ir::Graph&) { s.inputs[name] = s.inputs[name].contiguous(); });
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (ir::is_leaf(node.kind) && node.kind != NodeKind::weight) continue;
    offer(id != graph.size() - 1 && !ir::is_view(node.kind),
          [=](Sample& s, ir::Graph& g) { make_only_output(s, g, id); });
    offer(true, [=](Sample& s, ir::Graph& g) { make_input(s, g, id); });
    for (const NodeId operand : node.operands) {
      offer(graph[operand].dtype == node.dtype && graph[operand].shape == node.shape,
            [=](Sample&, ir::Graph& g) { bypass(g, id, operand); });
    }
  }
  return list;
}

}  // namespace

Sample reduce(Sample sample, const Path& path) {
  const bool is_error = find_fault(sample, path).starts_with("error");
  const auto try_edit = [&](const Edit& edit) {
    try {
      Sample smaller = edited(sample, edit);
      // An edit may make a graph that is rightly refused, as by putting an index out of range.
      reference_outputs(smaller.graph, smaller.inputs, smaller.options);
      const std::string fault = find_fault(smaller, path);
      if (fault.empty() || fault.starts_with("error") != is_error) return false;
      sample = std::move(smaller);
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  if (!try_edit([](Sample&, ir::Graph&) {})) return sample;
  for (bool shrank = true; shrank;) {
    shrank = false;
    std::vector<Edit> list = edits(sample);
    for (std::size_t next = 0; next < list.size();) {
      if (try_edit(list[next])) {
        shrank = true;
        list = edits(sample);
      } else {
        ++next;
      }
    }
  }
  return sample;
}

}  // namespace andon::test
