#include "engine/guards/tested_elements.hpp"

#include <algorithm>
#include <utility>

namespace andon::engine::guards {
namespace {

using ir::NodeId;
using ir::NodeKind;

/// Marks the nodes that may hold copies of the same NaNs as `value`.
std::vector<bool> shares_nans_with(const ir::Graph& graph, NodeId value) {
  std::vector<bool> shares(graph.nodes.size());
  shares[value] = true;
  for (NodeId id = value; id >= 0; --id) {
    if (!shares[id]) continue;
    for (const NodeId source : codegen::nan_sources(graph, graph[id])) shares[source] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId source : codegen::nan_sources(graph, graph[id])) {
      if (shares[source]) shares[id] = true;
    }
  }
  return shares;
}

}  // namespace

TestedElements::TestedElements(Replay& replay, NodeId guard) : graph_(replay.call().prepared) {
  if (graph_[guard].guard.reason != ir::GuardReason::lost_nan) return;
  const NodeId reader = graph_[guard].operands[1];
  const codegen::NanTests analysis(graph_);
  const std::vector<bool> related = shares_nans_with(graph_, graph_[guard].operands[0]);
  std::vector<codegen::NanTests::Test> tests;
  std::vector<bool> wanted(graph_.nodes.size());
  for (const codegen::NanTests::Test& test : analysis.tests()) {
    if (!related[test.subject]) continue;
    tests.push_back(test);
    wanted[test.node] = true;
  }
  if (tests.empty()) return;
  interpreter_ = replay.interpreter();
  wanted[reader] = true;

  Marks used = find_used(analysis, std::move(wanted));
  compared_ = used[reader];
  // Each position that a sort gives depends on a whole line.
  if (graph_[reader].kind == NodeKind::argsort) {
    compared_.assign(interpreter_->sized_graph().count(guard), true);
  }
  for (const codegen::NanTests::Test& test : tests) {
    const std::vector<bool>& flags = used[test.node];
    std::vector<bool>& tested = tested_[test.subject];
    tested.resize(std::max(tested.size(), flags.size()));
    for (std::size_t i = 0; i < flags.size(); ++i) tested[i] = tested[i] || flags[i];
  }
  // A test of a copy is a test of the original.
  for (NodeId id = graph_.size(); id-- > 0;) {
    if (!codegen::nan_sources(graph_, graph_[id]).empty()) mark_operands(tested_, id, related);
  }
}

/// The elements of the `wanted` nodes that the outputs depend on.
TestedElements::Marks TestedElements::find_used(const codegen::NanTests& analysis,
                                                std::vector<bool> wanted) const {
  // The uses of a node are followed forward until they reach one that is used in full.
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].kind == NodeKind::guard) continue;
    for (const NodeId operand : graph_[id].operands) {
      if (wanted[operand] && !analysis.is_used_in_full(operand)) wanted[id] = true;
    }
  }
  Marks used;
  for (NodeId id = graph_.size(); id-- > 0;) {
    if (!wanted[id]) continue;
    if (analysis.is_used_in_full(id)) used[id].assign(interpreter_->sized_graph().count(id), true);
    if (std::ranges::any_of(graph_[id].operands, [&](NodeId operand) {
          return wanted[operand] && !analysis.is_used_in_full(operand);
        })) {
      mark_operands(used, id, wanted);
    }
  }
  return used;
}

void TestedElements::mark(Marks& marks, const ElementRange& range) const {
  std::vector<bool>& flags = marks[range.node];
  flags.resize(interpreter_->sized_graph().count(range.node));
  for (std::int64_t i = 0; i < range.count; ++i) flags[range[i].position] = true;
}

void TestedElements::mark_operands(Marks& marks, NodeId id, const std::vector<bool>& wanted) const {
  if (!marks.contains(id)) return;
  const std::vector<bool>& flags = marks.at(id);
  for (auto end = flags.begin(); end != flags.end();) {
    const auto begin = std::find(end, flags.end(), true);
    end = std::find(begin, begin + std::min(kMaxRangeLength, flags.end() - begin), false);
    for (const ElementRange& range : operands_of({id, begin - flags.begin(), 1, end - begin})) {
      if (wanted[range.node]) mark(marks, range);
    }
  }
}

std::vector<ElementRange> TestedElements::operands_of(const ElementRange& range) const {
  const ir::Node& node = graph_[range.node];
  if (ir::is_view(node.kind) || ir::copies_by_position(node.kind)) {
    return interpreter_->sized_graph().copied_from(range);
  }
  std::vector<ElementRange> ranges;
  if (node.kind == NodeKind::map) {
    for (const NodeId id : node.operands) {
      ranges.push_back({id, range.start, range.step, range.count});
    }
    return ranges;
  }
  for (std::int64_t i = 0; i < range.count; ++i) {
    const std::vector<ElementRange> parts = interpreter_->parts(range[i]);
    ranges.insert(ranges.end(), parts.begin(), parts.end());
  }
  if (node.kind == NodeKind::gather) {
    ranges.push_back({node.operands[1], range.start, range.step, range.count});
  }
  return ranges;
}

bool TestedElements::excuses(Element element) const {
  if (!interpreter_) return false;
  const auto is_set = [](const std::vector<bool>& flags, std::int64_t position) {
    return position < std::ssize(flags) && flags[position];
  };
  if (!is_set(compared_, element.position)) return true;
  while (true) {
    const ir::Node& node = graph_[element.node];
    const std::span<const NodeId> sources = codegen::nan_sources(graph_, node);
    if (sources.empty()) break;
    element = node.kind == NodeKind::map ? Element{sources.front(), element.position}
                                         : interpreter_->parts(element).front()[0];
  }
  const auto found = tested_.find(element.node);
  return found != tested_.end() && is_set(found->second, element.position);
}

}  // namespace andon::engine::guards
