#include "engine/guards/replay.hpp"

#include <algorithm>
#include <iterator>
#include <vector>

#include "codegen/passes/patterns.hpp"
#include "engine/reference/interpreter.hpp"

namespace andon::engine::guards {
namespace {

using ir::NodeId;
using ir::NodeKind;

/// A fused value with more elements than this, such as a model's attention scores, would take too
/// much memory to store, and is interpreted instead.
constexpr std::int64_t kMaxUnfusedElements = std::int64_t{1} << 21;

}  // namespace

const Trace& Replay::trace() {
  if (!trace_) trace_ = call_.trace({});
  return *trace_;
}

std::shared_ptr<ElementInterpreter> Replay::interpreter() {
  if (!interpreter_) {
    interpreter_ = has_kernels() ? interpreter_for(trace()) : reference_interpreter();
  }
  return interpreter_;
}

std::shared_ptr<ElementInterpreter> Replay::interpreter_storing(NodeId id) {
  const NodeId computed = codegen::behind_views(call_.prepared, id);
  if (interpreter()->is_bound(id) || interpreter()->is_bound(computed) ||
      ir::is_leaf(call_.prepared[computed].kind) || !has_kernels()) {
    return interpreter();
  }
  return interpreter_for(call_.trace({&computed, 1}));
}

std::shared_ptr<ElementInterpreter> Replay::unfused_interpreter(NodeId id) {
  if (!has_kernels()) return nullptr;
  const NodeId computed = codegen::behind_views(call_.prepared, id);
  std::vector<NodeId> fused;
  for (const ir::Step& step : trace().sized->plan->steps) {
    if (std::ranges::count(step.nodes, computed) == 0) continue;
    std::ranges::copy_if(step.nodes, std::back_inserter(fused), [&](NodeId node) {
      return node <= computed && call_.prepared[node].kind != NodeKind::guard &&
             !interpreter()->is_bound(node) && sized_graph_.count(node) <= kMaxUnfusedElements;
    });
    break;
  }
  return fused.empty() ? nullptr : interpreter_for(call_.trace(fused));
}

void Replay::bind_long_results(ElementInterpreter& interpreter, NodeId id) const {
  if (!has_kernels()) return;
  std::vector<bool> needed(id + 1);
  needed[id] = true;
  std::vector<NodeId> missing;
  for (NodeId at = id; at >= 0; --at) {
    if (!needed[at]) continue;
    for (const NodeId operand : call_.prepared[at].operands) needed[operand] = true;
    if (!interpreter.is_bound(at) && has_long_rows(sized_graph_, at)) missing.push_back(at);
  }
  if (missing.empty()) return;
  const std::shared_ptr<ElementInterpreter> storing = interpreter_for(call_.trace(missing));
  for (const NodeId at : missing) interpreter.bind(at, storing->bound(at));
}

std::shared_ptr<ElementInterpreter> Replay::interpreter_for(const Trace& trace) const {
  auto interpreter =
      std::make_shared<ElementInterpreter>(sized_graph_, Arithmetic{.round_to_f32 = true});
  const std::vector<ir::Buffer>& buffers = trace.sized->plan->buffers;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (trace.buffers[i].defined() && !interpreter->is_bound(buffers[i].node)) {
      interpreter->bind(buffers[i].node, trace.buffers[i]);
    }
  }
  return interpreter;
}

/// The reference device has no kernels to run again. This computes and stores the guarded values,
/// and the results of reductions, scans and products, whose elements are too costly to recompute
/// one by one.
std::shared_ptr<ElementInterpreter> Replay::reference_interpreter() const {
  const ir::Graph& graph = call_.prepared;
  std::vector<NodeId> nodes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (ir::starts_kernel(node.kind)) {
      nodes.push_back(id);
    } else if (node.kind == NodeKind::guard && (node.guard.reason == ir::GuardReason::user ||
                                                node.guard.reason == ir::GuardReason::lost_nan)) {
      nodes.push_back(codegen::behind_views(graph, node.operands[0]));
    }
  }
  const std::vector<Tensor> values =
      interpret_nodes(graph, call_.sizes, call_.inputs, call_.weights, nodes);
  auto interpreter = std::make_shared<ElementInterpreter>(sized_graph_, Arithmetic{});
  const auto bind_all = [&](std::span<const NodeId> ids, std::span<const Tensor> tensors) {
    for (std::size_t i = 0; i < ids.size(); ++i) interpreter->bind(ids[i], tensors[i]);
  };
  bind_all(nodes, values);
  bind_all(graph.inputs, call_.inputs);
  bind_all(graph.weights, call_.weights);
  return interpreter;
}

}  // namespace andon::engine::guards
