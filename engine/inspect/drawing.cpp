#include "engine/inspect/drawing.hpp"

#include <algorithm>
#include <map>

#include "codegen/passes/passes.hpp"
#include "engine/inspect/inspection.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

// Graphviz's time grows faster than the graph; this many boxes take it a few seconds.
constexpr std::size_t kMaxBoxes = 2000;
// An input is drawn again for a reader that is more than this many kernels later, to avoid a long
// arrow.
constexpr int kMaxInputReach = 8;
constexpr std::size_t kMaxLabel = 28;
// The width of a character in points, in the fonts that page.css gives the title and the detail of
// a box.
constexpr double kTitleCharacter = 7.4;
constexpr double kDetailCharacter = 6.2;
constexpr double kPointsPerInch = 72;

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// Keeps the end of a long name, which is the part that tells it from its neighbours.
std::string shortened(const std::string& name) {
  std::size_t characters = 0;
  for (std::size_t i = name.size(); i-- > 1;) {
    if (starts_character(name[i]) && ++characters == kMaxLabel) return "\u2026" + name.substr(i);
  }
  return name;
}

/// "query.weight" for "encoder.layer.0.attention.self.query.weight".
std::string weight_label(const std::string& name) {
  const std::size_t last = name.rfind('.');
  const bool has_parts = last != std::string::npos && last > 0;
  return shortened(name.substr(has_parts ? name.rfind('.', last - 1) + 1 : 0));
}

class DrawingBuilder {
 public:
  DrawingBuilder(const codegen::SizedPlan& sized, bool every_op)
      : sized_(sized), plan_(*sized.plan), graph_(plan_.graph), every_op_(every_op) {
    const std::vector<bool> roundings = codegen::find_roundings(graph_);
    for (ir::NodeId id = 0; id < graph_.size(); ++id) {
      const bool passes = ir::is_view(graph_[id].kind) || graph_[id].kind == ir::NodeKind::guard ||
                          roundings[static_cast<std::size_t>(id)];
      bases_.push_back(passes ? base(graph_[id].operands.front()) : id);
    }
  }

  Drawing build() && {
    for (int step = 0; step < std::ssize(plan_.steps); ++step) add_step(step);
    for (const ir::Buffer& buffer : plan_.buffers) {
      if (buffer.kind != ir::BufferKind::output || buffer.first_step < 0) continue;
      const std::string& name = graph_.outputs[buffer.port].name;
      const int box = add({"output", -1, shortened(name), type_of(buffer.node), "output " + name});
      connect(buffer.node, buffer.first_step, box);
    }
    return std::move(drawing_);
  }

 private:
  ir::NodeId base(ir::NodeId node) const { return bases_[static_cast<std::size_t>(node)]; }
  const ir::Step& step_at(int step) const { return plan_.steps[static_cast<std::size_t>(step)]; }

  std::string type_of(ir::NodeId node) const {
    return cat(graph_[node].dtype, ir::concrete(graph_[node].shape, sized_.sizes));
  }

  int add(Box box) {
    drawing_.boxes.push_back(std::move(box));
    return static_cast<int>(drawing_.boxes.size()) - 1;
  }

  /// The box of the user's op that `node` is part of. Each call updates its label, so it ends up
  /// showing the op's last node.
  int op_box(ir::NodeId node, int step) {
    const auto [entry, fresh] = ops_.try_emplace({step, every_op_ ? graph_[node].source : 0}, 0);
    if (fresh) entry->second = add({});
    const Source& source = graph_.source_of(node);
    const std::string op =
        source.op.empty() ? std::string(primitive_name(graph_[node])) : source.op;
    drawing_.boxes[static_cast<std::size_t>(entry->second)] = {
        "op", step, source.name.empty() ? shortened(op) : shortened(source.name + " = " + op),
        type_of(node), ir::describe(source)};
    return entry->second;
  }

  void add_step(int step) {
    const ir::Step& planned = step_at(step);
    for (const ir::NodeId node : planned.nodes) {
      if (base(node) != node) continue;
      const int box = op_box(node, step);
      for (const ir::NodeId operand : graph_[node].operands) connect(operand, step, box);
      values_[{step, node}] = box;
    }
    for (std::size_t i = 0; i < planned.buffers.size(); ++i) {
      const ir::NodeId node = plan_.buffers[static_cast<std::size_t>(planned.buffers[i])].node;
      if (!planned.kernel->buffers[i].written || values_.contains({step, base(node)})) continue;
      const int copy = op_box(node, step);
      connect(node, step, copy);
      values_[{step, base(node)}] = copy;
    }
    for (const ir::NodeId guard : planned.guards) {
      const int box = add({"guard", step, "guard", "", describe_guard(graph_, guard)});
      connect(graph_[guard].operands.front(), step, box);
    }
  }

  /// The box from which `step` gets `node`, or -1 for what is not drawn.
  int find(ir::NodeId node, int step) {
    if (const auto own = values_.find({step, node}); own != values_.end()) return own->second;
    const ir::Node& value = graph_[node];
    if (value.kind == ir::NodeKind::input) {
      const auto [entry, fresh] = inputs_.try_emplace(node);
      auto& [box, last_step] = entry->second;
      if (fresh || step - last_step > kMaxInputReach) {
        box = add({"input", -1, shortened(value.name), type_of(node), "input " + value.name});
        last_step = step;
      }
      return box;
    }
    for (const int buffer : step_at(step).buffers) {
      const int writer = plan_.buffers[static_cast<std::size_t>(buffer)].first_step;
      if (const auto made = values_.find({writer, node}); made != values_.end()) {
        return made->second;
      }
    }
    return -1;
  }

  /// A weight and its bias share a box, one on each line.
  int weight_box(ir::NodeId node, int step, int user) {
    const std::string& name = graph_[node].name;
    const std::string tooltip = cat("weight ", name, ": ", type_of(node));
    const auto open = half_full_.extract(user);
    if (!open) return half_full_[user] = add({"weight", step, weight_label(name), "", tooltip});
    Box& box = drawing_.boxes[static_cast<std::size_t>(open.mapped())];
    box.detail = weight_label(name);
    box.tooltip += "\n" + tooltip;
    return open.mapped();
  }

  void connect(ir::NodeId node, int step, int to) {
    node = base(node);
    const bool is_weight = graph_[node].kind == ir::NodeKind::weight && every_op_;
    const int from = is_weight ? weight_box(node, step, to) : find(node, step);
    if (from >= 0 && from != to) drawing_.arrows.emplace(from, to);
  }

  const codegen::SizedPlan& sized_;
  const ir::Plan& plan_;
  const ir::Graph& graph_;
  bool every_op_;
  Drawing drawing_;
  std::vector<ir::NodeId> bases_;                     // What each node is a view of, or itself.
  std::map<std::pair<int, std::int32_t>, int> ops_;   // By step and source.
  std::map<std::pair<int, ir::NodeId>, int> values_;  // By step and node.
  // For each input, its latest box and the step that it was drawn for.
  std::map<ir::NodeId, std::pair<int, int>> inputs_;
  // For an op's box, the weight box that still has a free line.
  std::map<int, int> half_full_;
};

double text_width(const std::string& text, double character) {
  return character * static_cast<double>(std::ranges::count_if(text, starts_character));
}

std::string dot_source(const Drawing& drawing) {
  std::string text =
      "digraph {\nnodesep=0.16 ranksep=0.24 nslimit=4\n"
      "node [shape=box fixedsize=true label=\"\"]\nedge [arrowsize=0.6]\n";
  std::map<int, std::string> groups;
  for (int i = 0; const Box& box : drawing.boxes) {
    const double width =
        18 +
        std::max(text_width(box.title, box.kind == "weight" ? kDetailCharacter : kTitleCharacter),
                 text_width(box.detail, kDetailCharacter));
    const double height = box.title.empty() || box.detail.empty() ? 20 : 34;
    groups[box.kernel] += cat("b", i++, " [width=\"", width / kPointsPerInch, "\" height=\"",
                              height / kPointsPerInch, "\"]\n");
  }
  for (const auto& [kernel, boxes] : groups) {
    // The empty table reserves room for the heading, which the page draws.
    text += kernel < 0 ? boxes
                       : cat("subgraph cluster", kernel, " {\nlabeljust=l label=<<table ",
                             R"(fixedsize="true" width="130" height="12" border="0")",
                             "><tr><td></td></tr></table>>\n", boxes, "}\n");
  }
  std::set<int> weighted;
  for (const auto& [from, to] : drawing.arrows) {
    if (drawing.boxes[static_cast<std::size_t>(from)].kind == "weight") weighted.insert(to);
  }
  for (const auto& [from, to] : drawing.arrows) {
    // An arrow into a cluster is made longer if its target has weights, to leave a row for their
    // boxes.
    const bool enters = drawing.boxes[static_cast<std::size_t>(from)].kernel !=
                        drawing.boxes[static_cast<std::size_t>(to)].kernel;
    text += cat("b", from, " -> b", to, enters && weighted.contains(to) ? " [minlen=2]\n" : "\n");
  }
  return text + "}\n";
}

}  // namespace

Drawing draw(const codegen::SizedPlan& sized) {
  Drawing drawing = DrawingBuilder(sized, true).build();
  if (drawing.boxes.size() > kMaxBoxes) drawing = DrawingBuilder(sized, false).build();
  if (drawing.boxes.size() > kMaxBoxes) {
    return {.why_no_layout = cat("it would take more than ", kMaxBoxes, " boxes")};
  }
  try {
    drawing.layout = run_graphviz(dot_source(drawing));
  } catch (const Error& error) {
    drawing.why_no_layout = error.what();
  }
  return drawing;
}

}  // namespace andon::engine
