// Prints a graph in the text format: one primitive a line, each with its type.
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/graph/graph.hpp"
#include "ir/text/annotation.hpp"
#include "ir/text/literals.hpp"
#include "ir/text/primitives.hpp"
#include "support/float_state.hpp"
#include "support/names.hpp"
#include "support/strings.hpp"

namespace andon {
namespace ir {
namespace {

using text::is_temporary;

std::string spelled_value(std::string_view name) {
  return text::is_literal_word(name) ? in_quotes(name) : spelled(name);
}

// The nodes in order, except that inputs and weights are moved up as needed to keep the order of
// their declaration, which is the order in which a call passes them.
std::vector<NodeId> printing_order(const Graph& graph) {
  std::vector<NodeId> order;
  std::vector<bool> listed(graph.nodes.size());
  const auto list = [&](NodeId id) {
    order.push_back(id);
    listed[static_cast<std::size_t>(id)] = true;
  };
  std::size_t inputs = 0;
  std::size_t weights = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto pending = [&] { return !listed[static_cast<std::size_t>(id)]; };
    const NodeKind kind = graph[id].kind;
    while (kind == NodeKind::input && pending() && inputs < graph.inputs.size()) {
      list(graph.inputs[inputs++]);
    }
    while (kind == NodeKind::weight && pending() && weights < graph.weights.size()) {
      list(graph.weights[weights++]);
    }
    if (pending()) list(id);
  }
  return order;
}

class Printer {
 public:
  explicit Printer(const Graph& graph)
      : graph_(graph), order_(printing_order(graph)), names_(graph.nodes.size()) {
    choose_names();
  }

  std::string print() && {
    text_ = cat("andon ", text::kFormatVersion, '\n');
    for (const NodeId id : order_) print_node(id);
    for (const Requirement& requirement : graph_.requirements) print_requirement(requirement);
    for (const Output& output : graph_.outputs) {
      text_ += cat("output ", spelling(output.node));
      if (output.name != name(output.node)) text_ += cat(" as ", spelled(output.name));
      text_ += output.guarded ? "\n" : " unguarded\n";
    }
    for (const Update& update : graph_.updates) {
      text_ += cat("update ", spelling(graph_.inputs[update.input]), " = ", spelling(update.node),
                   update.guarded ? "\n" : " unguarded\n");
    }
    return std::move(text_);
  }

 private:
  std::string& name(NodeId id) { return names_[static_cast<std::size_t>(id)]; }
  std::string spelling(NodeId id) { return spelled_value(name(id)); }
  bool is_declared(NodeId id) const {
    return graph_[id].kind == NodeKind::input || graph_[id].kind == NodeKind::weight;
  }

  // The last node of an op takes the op's name, or else an output's. The rest are numbered.
  void choose_names() {
    std::unordered_set<std::string> taken;
    const auto offer = [&](NodeId id, const std::string& wanted) {
      if (is_declared(id) || !name(id).empty() || wanted.empty() || is_temporary(wanted)) return;
      if (taken.insert(wanted).second) name(id) = wanted;
    };
    for (const NodeId id : order_) {
      if (is_declared(id)) taken.insert(name(id) = graph_[id].name);
    }
    for (std::size_t i = order_.size(); i-- > 0;) {
      const std::string& wanted = graph_.source_of(order_[i]).name;
      if (graph_[order_[i]].kind != NodeKind::guard && is_identifier(wanted))
        offer(order_[i], wanted);
    }
    for (const Output& output : graph_.outputs) offer(output.node, output.name);
    for (std::size_t i = 0; i < order_.size(); ++i) {
      std::string& label = name(order_[i]);
      if (is_declared(order_[i]) || !label.empty()) continue;
      label = cat('_', i);
      while (taken.contains(label)) label.insert(1, "0");
    }
  }

  void annotate(const Source& source, const Source& implied) {
    text::append_annotation(text_, source, implied, *previous_);
    text_ += '\n';
    previous_ = &source;
  }

  void print_requirement(const Requirement& requirement) {
    text_ +=
        cat("require ", requirement.left, requirement.equal ? " == " : " <= ", requirement.right,
            ", ", in_quotes(requirement.what));
    annotate(graph_.sources[static_cast<std::size_t>(requirement.source)], {.op = "require"});
  }

  void print_node(NodeId id) {
    const Node& node = graph_[id];
    const std::string head = cat(spelling(id), ": ", type_text(node.dtype, node.shape));
    Source implied{.name = is_temporary(name(id)) && !is_declared(id) ? "" : name(id)};
    if (is_declared(id)) {
      implied.op = node.kind == NodeKind::input ? "input" : "weight";
      text_ += cat(implied.op, ' ', head);
    } else if (node.kind == NodeKind::constant) {
      implied.op = "constant";
      text_ += cat("constant ", head, " = ");
      text::append_elements(text_, {node.dtype, node.shape}, *node.data);
    } else {
      implied.op = text::primitive_word(node);
      text_ += cat(head, " = ");
      text::append_primitive(text_, node, [this](NodeId operand) { return spelling(operand); });
    }
    annotate(graph_.source_of(id), implied);
  }

  const Graph& graph_;
  const std::vector<NodeId> order_;
  std::vector<std::string> names_;
  const Source no_source_;
  const Source* previous_ = &no_source_;
  std::string text_;
};

}  // namespace

std::string print(const Graph& graph) {
  const DefaultFloatState float_state;
  return Printer(graph).print();
}

}  // namespace ir

std::string Graph::to_text() const { return ir::print(*graph_); }

}  // namespace andon
