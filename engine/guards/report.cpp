#include "engine/guards/report.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "codegen/passes/patterns.hpp"
#include "codegen/passes/place_guards.hpp"
#include "engine/guards/causes.hpp"
#include "engine/guards/written_elements.hpp"
#include "support/strings.hpp"

namespace andon {

std::string_view to_string(FaultKind kind) {
  switch (kind) {
    case FaultKind::nan: return "NaN";
    case FaultKind::positive_inf: return "+Inf";
    case FaultKind::negative_inf: return "-Inf";
    case FaultKind::deviation: return "deviation";
  }
  unhandled_enumerator();
}

namespace engine::guards {
namespace {

using ir::NodeId;
using ir::NodeKind;

/// A message lists this many ops from each end of a longer chain.
constexpr std::size_t kChainEnds = 3;

FaultKind kind_of(double value) {
  if (std::isnan(value)) return FaultKind::nan;
  return value > 0 ? FaultKind::positive_inf : FaultKind::negative_inf;
}

/// Gives elements of the prepared graph the names and indices that the user knows them by.
class Namer {
 public:
  explicit Namer(const Replay& replay)
      : call_(replay.call()),
        sized_graph_(replay.sized_graph()),
        results_(call_.original.sources.size(), ir::kNoNode) {
    for (NodeId id = 0; id < call_.original.size(); ++id) results_[call_.original[id].source] = id;
  }

  FaultStep step(Element element, double value) const {
    const ir::Node& node = call_.prepared[element.node];
    FaultStep step{call_.prepared.source_of(element.node), std::string(ir::primitive_name(node)),
                   reference::unflatten(element.position, user_shape(element.node)), value};
    if (node.kind == NodeKind::input || node.kind == NodeKind::weight) step.source.name = node.name;
    if (codegen::is_stored_leaf(node.kind) || step.source.op.empty()) {
      step.source.op = step.primitive;
    }
    return step;
  }

 private:
  /// The shape in which to report an index of `id`. An op may reshape its primitive's result, as
  /// `sum` does when it drops axes, so this is the shape of the op's result. A value inside the op
  /// that has another number of elements, such as attention's scores, keeps its own shape.
  Dims user_shape(NodeId id) const {
    const ir::Node& node = call_.prepared[id];
    const auto source = static_cast<std::size_t>(node.source);
    if (source > 0 && source < results_.size() && results_[source] != ir::kNoNode &&
        !ir::is_leaf(node.kind)) {
      Dims shape = ir::concrete(call_.original[results_[source]].shape, call_.sizes);
      if (reference::element_count(shape) == sized_graph_.count(id)) return shape;
    }
    return sized_graph_.shape(id);
  }

  const FinishedCall& call_;
  const SizedGraph& sized_graph_;
  std::vector<NodeId> results_;  // For each source, the node that its op returned.
};

/// "div 'y' (model.andon:9)", or "div in softmax 'y' (model.andon:9)".
std::string step_text(const FaultStep& step) {
  const bool within = step.primitive != step.source.op;
  return cat(within ? step.primitive + " in " : "", ir::describe(step.source));
}

bool guards_output(const ir::Node& node) {
  return node.kind == NodeKind::guard && node.guard.reason == ir::GuardReason::output;
}

/// Whether `guard` is on the gather that reads a scatter's results back, which the user didn't
/// write.
bool guards_scattered_write(const ir::Graph& graph, const ir::Node& guard) {
  const int write = guards_output(guard) ? graph.outputs[guard.guard.output].write : -1;
  return write >= 0 && graph.writes[write].indices >= 0;
}

std::string guard_text(const ir::Graph& graph, NodeId guard) {
  const ir::Node& node = graph[guard];
  if (node.kind != NodeKind::guard) {
    return cat("in ", ir::primitive_name(node), " '", node.name, "'");
  }
  if (node.guard.reason == ir::GuardReason::output) {
    return cat("in ", codegen::output_text(graph, node.guard.output));
  }
  if (node.guard.reason == ir::GuardReason::made_inf) {
    return cat("about to pass for a fully masked row in ", ir::describe(graph.source_of(guard)));
  }
  return cat(node.guard.reason == ir::GuardReason::user ? "in " : "about to be lost in ",
             ir::describe(graph.source_of(guard)));
}

/// A report with just its first line: which guard tripped, on what, and at which index.
GuardReport headline(const Replay& replay, NodeId guard, const std::optional<ElementValue>& found) {
  const ir::Graph& graph = replay.call().prepared;
  const ir::Node& node = graph[guard];
  GuardReport report;
  if (guards_output(node)) report.output = codegen::output_name(graph, node.guard.output);
  if (!found) {
    report.message = cat("guard: NaN or Inf ", guard_text(graph, guard));
    return report;
  }
  report.kind = kind_of(found->value);
  const std::int64_t position = found->element.position;
  report.index = guards_output(node)
                     ? WrittenElements(replay.call(), node.guard.output).index(position)
                     : reference::unflatten(position, replay.sized_graph().shape(guard));
  report.message =
      cat("guard: ", to_string(report.kind), " ", guard_text(graph, guard), " at ", report.index);
  return report;
}

std::string chain_text(std::span<const FaultStep> steps) {
  std::string text;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (i == kChainEnds && steps.size() > 2 * kChainEnds + 1) {
      text += cat("\n  through ", steps.size() - 2 * kChainEnds, " more ops");
      i = steps.size() - kChainEnds;
    }
    text += cat("\n  through ", ir::describe(steps[i].source), " at ", steps[i].index);
  }
  return text;
}

/// If the fault began as an infinity and reached the guard as a NaN, says where it changed.
std::string turn_text(const ir::Graph& graph, const Namer& namer,
                      std::span<const ChainLink> chain) {
  if (std::isnan(chain.front().value)) return {};
  const auto turn =
      std::ranges::find_if(chain, [](const ChainLink& x) { return std::isnan(x.value); });
  if (turn == chain.end()) return {};
  const std::string how = cause_of_turn(graph, *turn);
  return cat("the infinity became NaN in ", step_text(namer.step(turn->element, turn->value)),
             how.empty() ? "" : ", as ", how);
}

/// The element by which the user knows a chain's origin. A product whose rows were grouped (see
/// group_tokens.hpp) has them in the user's order only after a gather.
Element users_origin(const ir::Graph& graph, std::span<const ChainLink> chain) {
  Element known = chain.front().element;
  const ir::Node& origin = graph[known.node];
  if (origin.kind != NodeKind::contract) return known;
  bool gathered = false;
  for (const ChainLink& link : chain.subspan(1)) {
    const ir::Node& node = graph[link.element.node];
    if (node.source != origin.source) break;
    gathered |= node.kind == NodeKind::gather;
    if (gathered) known = link.element;
  }
  return known;
}

}  // namespace

GuardReport report_fault(const Replay& replay, NodeId guard, const ElementValue& found,
                         std::span<const ChainLink> chain) {
  const ir::Graph& graph = replay.call().prepared;
  const Namer namer(replay);
  if (chain.size() > 1 && guards_scattered_write(graph, graph[guard]))
    chain = chain.first(chain.size() - 1);
  const ChainLink& origin = chain.front();
  const ir::Node& node = graph[origin.element.node];

  GuardReport report = headline(replay, guard, found);
  report.kind = kind_of(origin.value);
  report.origin = namer.step(origin.element, origin.value);
  report.origin.index = namer.step(users_origin(graph, chain), origin.value).index;
  report.operands = origin.operands;
  // The reported chain has the origin, and then only the last link within each of the user's ops.
  const auto source_of = [&](std::size_t i) { return graph[chain[i].element.node].source; };
  std::size_t within_origin = 0;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    if (i > 0 && i + 1 < chain.size() && source_of(i) == source_of(i + 1)) continue;
    report.chain.push_back(namer.step(chain[i].element, chain[i].value));
    if (source_of(i) == source_of(0)) within_origin = report.chain.size();
  }

  report.chain.front() = report.origin;

  if (!ir::is_leaf(node.kind)) {
    report.cause = common_cause(graph, origin);
    report.message += cat("\n  made by ", step_text(report.origin), " at ", report.origin.index,
                          ": ", operation_text(node, origin));
  } else if (guard != origin.element.node) {
    report.message += cat("\n  carried in by ", ir::describe(report.origin.source), " at ",
                          report.origin.index, ": ", number_text(origin.value));
  }
  if (const std::string turn = turn_text(graph, namer, chain); !turn.empty()) {
    report.cause += cat(report.cause.empty() ? "" : "; ", turn);
  }
  if (!report.cause.empty()) report.message += cat("\n  cause: ", report.cause);
  report.message += chain_text(std::span(report.chain).subspan(within_origin));
  return report;
}

GuardReport report_undiagnosed(const Replay& replay, NodeId guard,
                               const std::optional<ElementValue>& found, std::string_view why) {
  GuardReport report = headline(replay, guard, found);
  report.cause = cat("unknown, as the diagnosis could not run: ", why);
  report.message += cat("\n  cause: ", report.cause);
  return report;
}

GuardReport report_deviation(const Replay& replay, const Deviation& deviation) {
  const ir::Graph& graph = replay.call().prepared;
  GuardReport report{.kind = FaultKind::deviation,
                     .origin = Namer(replay).step(deviation.element, deviation.value),
                     .expected = deviation.expected,
                     .tolerance = deviation.tolerance};
  report.chain = {report.origin};
  report.index = report.origin.index;
  for (const ir::Output& output : graph.outputs) {
    if (output.node == deviation.element.node && output.write < 0 && report.output.empty())
      report.output = output.name;
  }
  report.cause = cat("the ", ir::skeleton_name(*deviation.step->kernel), " kernel gave ",
                     number_text(deviation.value), ", and the reference gives ",
                     number_text(deviation.expected), " within ", number_text(deviation.tolerance));
  report.message = cat("guard: deviation in ", ir::describe(report.origin.source), " at ",
                       report.index, "\n  cause: ", report.cause);
  return report;
}

}  // namespace engine::guards
}  // namespace andon
