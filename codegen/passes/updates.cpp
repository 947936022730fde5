#include "codegen/passes/updates.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;

class UpdateExpander {
 public:
  explicit UpdateExpander(ir::Graph& graph) : graph_(graph), uses_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) {
      for (const NodeId operand : node.operands) ++uses_[operand];
    }
    for (const ir::Output& output : graph.outputs) {
      ++uses_[output.node];
      names_.insert(output.name);
    }
    for (const ir::Update& update : graph.updates) ++uses_[update.node];
  }

  void expand(const ir::Update& update) {
    // The nodes that change the input one after another, if the new value is made so.
    std::vector<NodeId> chain;
    NodeId at = update.node;
    for (; ir::changes_a_copy(graph_[at].kind); at = graph_[at].operands[0]) chain.push_back(at);
    if (at != graph_.inputs[update.input]) {
      graph_.writes.push_back(
          {.input = update.input, .values = values_output(update, update.node)});
      return;
    }
    const bool in_place =
        std::ranges::all_of(chain, [&](NodeId id) { return uses_[graph_[id].operands[0]] == 1; });
    for (const NodeId id : std::views::reverse(chain)) add_write(update, id, in_place);
  }

 private:
  /// Dumps show its name, which says what it holds, as in "cache (old elements)".
  int hidden_output(const ir::Update& update, std::string_view holds, NodeId id, bool guarded) {
    const std::string& input = graph_[graph_.inputs[update.input]].name;
    std::string name = cat(input, " (", holds, ")");
    for (int number = 2; !names_.insert(name).second; ++number) {
      name = cat(input, " (", holds, " ", number, ")");
    }
    graph_.outputs.push_back({.name = std::move(name),
                              .node = id,
                              .guarded = guarded,
                              .write = static_cast<int>(graph_.writes.size())});
    return static_cast<int>(graph_.outputs.size()) - 1;
  }
  int values_output(const ir::Update& update, NodeId id) {
    return hidden_output(update, "new elements", id, update.guarded);
  }

  /// The elements of `tensor` at the positions that the node `write` changes.
  NodeId elements_at(NodeId tensor, const Node& write) {
    Node read{.dtype = write.dtype,
              .shape = graph_[write.operands.back()].shape,
              .operands = {tensor},
              .source = write.source};
    if (write.kind == NodeKind::scatter) {
      read.kind = NodeKind::gather;
      read.operands.push_back(write.operands[1]);
      read.wraps = write.wraps;
      read.axes = write.axes;
    } else {
      read.kind = NodeKind::slice;
      read.sizes.assign(read.shape.size(), 0);
      read.sizes[write.axes[0]] = write.sizes[0];
      read.steps.assign(read.shape.size(), 1);
    }
    graph_.nodes.push_back(std::move(read));
    return graph_.size() - 1;
  }

  void add_write(const ir::Update& update, NodeId id, bool in_place) {
    const Node node = graph_[id];
    ir::Write write{.input = update.input, .axis = node.axes[0]};
    if (node.kind == NodeKind::scatter) {
      write.indices = hidden_output(update, "indices", node.operands[1], false);
      // The operand's values may be overwritten or summed, so the results are read back.
      write.values = values_output(update, elements_at(update.node, node));
    } else {
      write.start = node.sizes[0];
      write.values = values_output(update, node.operands[1]);
    }
    write.wraps = node.wraps;
    if (in_place) {
      write.in_place = id;
      write.saved = hidden_output(update, "old elements",
                                  elements_at(graph_.inputs[update.input], node), false);
    }
    graph_.writes.push_back(std::move(write));
  }

  ir::Graph& graph_;
  std::vector<int> uses_;
  std::set<std::string> names_;  // Of the outputs.
};

}  // namespace

ir::Graph expand_updates(ir::Graph graph) {
  if (graph.updates.empty()) return graph;
  UpdateExpander expander(graph);
  for (const ir::Update& update : graph.updates) expander.expand(update);
  return graph;
}

ir::Graph commit_graph(const ir::Graph& prepared) {
  ir::Graph graph{.sources = prepared.sources};
  const auto add = [&](Node node) {
    graph.nodes.push_back(std::move(node));
    return graph.size() - 1;
  };
  const auto add_input = [&](const Node& like, const std::string& name) {
    return graph.inputs.emplace_back(
        add({.dtype = like.dtype, .shape = like.shape, .source = like.source, .name = name}));
  };
  std::vector<NodeId> current;  // Each input's value after the writes so far.
  for (const NodeId id : prepared.inputs)
    current.push_back(add_input(prepared[id], prepared[id].name));
  std::vector<NodeId> hidden;
  for (const ir::Output& output : prepared.outputs) {
    hidden.push_back(output.write < 0 ? ir::kNoNode
                                      : add_input(prepared[output.node], output.name));
  }

  for (const ir::Write& write : prepared.writes) {
    if (write.in_place != ir::kNoNode) continue;
    NodeId& value = current[write.input];
    const NodeId values = hidden[write.values];
    Node node{.kind = NodeKind::update_slice,
              .dtype = graph[value].dtype,
              .shape = graph[value].shape,
              .operands = {value, values},
              .source = graph[values].source,
              .wraps = write.wraps,
              .axes = {write.axis},
              .sizes = {write.start}};
    if (write.indices >= 0) {
      node.kind = NodeKind::scatter;
      node.operands = {value, hidden[write.indices], values};
      node.sizes.clear();
    }
    value = write.is_whole() ? values : add(std::move(node));
    graph.writes.push_back(
        {.input = write.input, .in_place = value, .axis = write.axis, .start = write.start});
  }
  return graph;
}

}  // namespace andon::codegen
