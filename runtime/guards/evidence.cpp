#include "runtime/guards/evidence.hpp"

#include <algorithm>
#include <iterator>
#include <vector>

#include "codegen/planner/mask_paths.hpp"
#include "runtime/reference/interpreter.hpp"

namespace andon::runtime::guards {
namespace {

using ir::NodeId;
using ir::NodeKind;

/// A fused value larger than this, such as a model's attention scores, is not worth its memory.
constexpr std::int64_t kMaxUnfusedElements = std::int64_t{1} << 21;

}  // namespace

const Trace& Evidence::trace() {
  if (!trace_) trace_ = call_.trace({});
  return *trace_;
}

std::shared_ptr<Probe> Evidence::probe() {
  if (!probe_) probe_ = has_kernels() ? probe_of(trace()) : interpreted();
  return probe_;
}

std::shared_ptr<Probe> Evidence::probe_holding(NodeId id) {
  const NodeId computed = planner::behind_views(call_.prepared, id);
  if (probe()->holds(id) || probe()->holds(computed) ||
      ir::is_leaf(call_.prepared[computed].kind) || !has_kernels()) {
    return probe();
  }
  return probe_of(call_.trace({&computed, 1}));
}

std::shared_ptr<Probe> Evidence::probe_unfused(NodeId id) {
  if (!has_kernels()) return nullptr;
  const NodeId computed = planner::behind_views(call_.prepared, id);
  std::vector<NodeId> fused;
  for (const ir::Step& step : trace().sized->plan->steps) {
    if (std::ranges::count(step.nodes, computed) == 0) continue;
    std::ranges::copy_if(step.nodes, std::back_inserter(fused), [&](NodeId node) {
      return node <= computed && call_.prepared[node].kind != NodeKind::guard &&
             !probe()->holds(node) && geometry_.count(node) <= kMaxUnfusedElements;
    });
    break;
  }
  return fused.empty() ? nullptr : probe_of(call_.trace(fused));
}

std::shared_ptr<Probe> Evidence::probe_of(const Trace& trace) const {
  auto probe = std::make_shared<Probe>(geometry_, Arithmetic{.single = true});
  const std::vector<ir::Buffer>& buffers = trace.sized->plan->buffers;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (trace.buffers[i].defined() && !probe->holds(buffers[i].node)) {
      probe->hold(buffers[i].node, trace.buffers[i]);
    }
  }
  return probe;
}

/// With no kernels to go by, it holds the guarded values, and those of which one element costs a
/// whole row.
std::shared_ptr<Probe> Evidence::interpreted() const {
  const ir::Graph& graph = call_.prepared;
  std::vector<NodeId> nodes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.kind == NodeKind::reduce || node.kind == NodeKind::scan ||
        node.kind == NodeKind::contract) {
      nodes.push_back(id);
    } else if (node.kind == NodeKind::guard && (node.guard.reason == ir::GuardReason::user ||
                                                node.guard.reason == ir::GuardReason::lost_nan)) {
      nodes.push_back(planner::behind_views(graph, node.operands[0]));
    }
  }
  const std::vector<Tensor> values =
      interpret_nodes(graph, call_.sizes, call_.inputs, call_.weights, nodes);
  auto probe = std::make_shared<Probe>(geometry_, Arithmetic{});
  const auto hold = [&](std::span<const NodeId> ids, std::span<const Tensor> tensors) {
    for (std::size_t i = 0; i < ids.size(); ++i) probe->hold(ids[i], tensors[i]);
  };
  hold(nodes, values);
  hold(graph.inputs, call_.inputs);
  hold(graph.weights, call_.weights);
  return probe;
}

}  // namespace andon::runtime::guards
