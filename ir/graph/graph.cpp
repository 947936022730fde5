#include "ir/graph/graph.hpp"

#include "ir/graph/check_node.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::ir {

std::string_view primitive_name(const Node& node) {
  if (node.kind == NodeKind::map) return info(node.op).name;
  if (node.kind == NodeKind::reduce) return to_string(node.reduction);
  return traits(node.kind).op_name;
}

std::string type_text(DType dtype, const Shape& shape) { return cat(dtype, shape); }

Dims concrete(const Shape& shape, const SizeValues& sizes) {
  Dims dims;
  dims.reserve(shape.size());
  for (const Size& size : shape) dims.push_back(size.evaluate(sizes));
  return dims;
}

std::string describe(const Source& source) {
  std::string text = source.op;
  if (!source.name.empty()) text += cat(text.empty() ? "'" : " '", source.name, '\'');
  if (source.file.empty()) return text;
  text += cat(text.empty() ? "(" : " (", source.file);
  return source.line > 0 ? cat(text, ':', source.line, ')') : text + ')';
}

NodeId add_node(Graph& graph, Node node) {
  if (graph.size() >= kMaxNodes) {
    fail(ErrorKind::limit, "the graph is past the limit of ", kMaxNodes, " nodes");
  }
  node.source = graph.building.source;
  if (const auto fault = check_node(graph, node, graph.size())) {
    refuse(graph, node.source, fault->message, fault->kind);
  }
  graph.nodes.push_back(std::move(node));
  return graph.size() - 1;
}

void require(Graph& graph, const Size& left, const Size& right, bool equal, std::string what) {
  if (equal ? left == right : provably_le(left, right)) return;
  if (provably_le(right + 1, left) || (equal && provably_le(left + 1, right))) {
    refuse(graph, graph.building.source, what);
  }
  // Duplicates mostly come from neighbouring layers. Searching them all would take quadratic time.
  constexpr std::size_t kRecent = 64;
  const std::size_t count = graph.requirements.size();
  for (std::size_t i = count > kRecent ? count - kRecent : 0; i < count; ++i) {
    const Requirement& known = graph.requirements[i];
    if (known.equal == equal && known.left == left && known.right == right) return;
  }
  graph.requirements.push_back({left, right, equal, std::move(what), graph.building.source});
}

Graph with_nodes(const Graph& graph, std::vector<Node> nodes, const std::vector<NodeId>& renamed) {
  Graph result{.nodes = std::move(nodes),
               .sources = graph.sources,
               .inputs = graph.inputs,
               .weights = graph.weights,
               .outputs = graph.outputs,
               .requirements = graph.requirements,
               .updates = graph.updates,
               .writes = graph.writes};
  for (NodeId& id : result.inputs) id = renamed[id];
  for (NodeId& id : result.weights) id = renamed[id];
  for (Output& output : result.outputs) output.node = renamed[output.node];
  for (Update& update : result.updates) update.node = renamed[update.node];
  for (Write& write : result.writes) {
    if (write.in_place != kNoNode) write.in_place = renamed[write.in_place];
  }
  return result;
}

void verify(const Graph& graph, std::string_view stage) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto fault = check_node(graph, graph[id], id)) {
      ensure(false, "after ", stage, ", node ", id, " (", primitive_name(graph[id]),
             "): ", fault->message);
    }
  }
  for (const Output& output : graph.outputs) {
    ensure(output.node >= 0 && output.node < graph.size(), "after ", stage, ", output '",
           output.name, "' has no node");
  }
}

Value GraphAccess::value(std::shared_ptr<Graph> graph, NodeId node) {
  Value value;
  value.graph_ = std::move(graph);
  value.node_ = node;
  return value;
}

andon::Graph GraphAccess::handle(std::shared_ptr<Graph> graph) {
  andon::Graph handle;
  handle.graph_ = std::move(graph);
  return handle;
}

}  // namespace andon::ir
