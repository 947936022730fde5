#include "engine/guards/search.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

namespace andon::engine::guards {
namespace {

using ir::NodeId;
using ir::NodeKind;

template <typename Test>
std::optional<std::pair<Element, ir::Number>> first_where(ElementInterpreter& interpreter,
                                                          NodeId id, const Test& test) {
  const std::int64_t count = interpreter.sized_graph().count(id);
  for (std::int64_t start = 0; start < count; start += kMaxRangeLength) {
    const ElementRange range{id, start, 1, std::min(kMaxRangeLength, count - start)};
    const ElementInterpreter::Values values = interpreter.values(range);
    for (std::int64_t i = 0; i < range.count; ++i) {
      if (test((*values)[i].number)) return std::pair{range[i], (*values)[i].number};
    }
  }
  return std::nullopt;
}

/// A maximum can drop a mask's -Inf, so a path to a mask proves nothing there, and its value must
/// be checked.
bool takes_the_larger(const ir::Node& node) {
  return is_map(node, ir::ScalarOp::maximum) ||
         (node.kind == NodeKind::reduce && node.reduction == ir::Reduction::max);
}

std::optional<ElementValue> search_output(Replay& replay, const codegen::MaskPaths& masks,
                                          const ir::Node& guard) {
  const Tensor& output = replay.call().outputs[guard.guard.output];
  return first_non_finite(guard.operands[0], output, [&](const ElementValue& found) {
    return (failed_check(found.value) & guard.guard.checks) != 0 ||
           !is_masked(*replay.interpreter(), masks, found.element);
  });
}

std::optional<ElementValue> search_value(const std::shared_ptr<ElementInterpreter>& interpreter,
                                         const ir::Node& guard) {
  const auto stored = [&](ir::Number number) { return ir::round_to(guard.dtype, number.real); };
  const auto found = first_where(*interpreter, guard.operands[0], [&](ir::Number number) {
    return (failed_check(stored(number)) & guard.guard.checks) != 0;
  });
  if (!found) return std::nullopt;
  return ElementValue{found->first, stored(found->second), interpreter};
}

void check_indices_in(ElementInterpreter& interpreter, NodeId id) {
  const SizedGraph& sized_graph = interpreter.sized_graph();
  const ir::Node& gather = sized_graph.graph()[id];
  const std::int64_t extent = sized_graph.shape(gather.operands[0])[gather.axes[0]];
  const auto found = first_where(interpreter, gather.operands[1], [&](ir::Number index) {
    return !reference::resolve_index(gather, index.integer, extent);
  });
  if (!found) return;
  reference::raise_index_error(sized_graph.graph(), sized_graph.sizes(), id, found->first.position,
                               found->second.integer);
}

}  // namespace

std::uint8_t failed_check(double value) {
  if (std::isfinite(value)) return 0;
  if (std::isnan(value)) return ir::kNan;
  return value > 0 ? ir::kPositiveInf : ir::kNegativeInf;
}

std::optional<ElementValue> first_non_finite(
    NodeId id, const Tensor& tensor, const std::function<bool(const ElementValue&)>& wanted) {
  const Tensor host = tensor.on_host() ? tensor : tensor.to("cpu");
  const auto* data = static_cast<const std::byte*>(host.data());
  const DType dtype = host.dtype();
  reference::Cursor cursor(host.shape(), {host.strides()});
  for (std::int64_t i = 0, count = host.size(); i < count; ++i) {
    const double value = ir::load_number(data + cursor.next() * size_of(dtype), dtype).real;
    if (std::isfinite(value)) continue;
    if (ElementValue found{{id, i}, value}; wanted(found)) return found;
  }
  return std::nullopt;
}

// This follows the graph's structure and computes as few values as it can. The other operand of an
// add may be a fused product, and there may be millions of masked elements to check.
bool is_masked(ElementInterpreter& interpreter, const codegen::MaskPaths& masks, Element element) {
  const ir::Graph& graph = interpreter.sized_graph().graph();
  std::vector<Element> pending{element};
  std::set<std::pair<NodeId, std::int64_t>> visited;
  while (!pending.empty()) {
    const Element at = pending.back();
    pending.pop_back();
    if (!masks.may_hold_mask(at.node) || !visited.emplace(at.node, at.position).second) continue;
    const ir::Node& node = graph[at.node];
    if (ir::is_leaf(node.kind) || interpreter.is_bound(at.node) || takes_the_larger(node)) {
      if (failed_check(interpreter.value(at).number.real) != ir::kNegativeInf) continue;
      if (ir::is_leaf(node.kind)) return true;
    }
    if (node.kind != NodeKind::map) {
      for (const ElementRange& range : interpreter.parts(at)) {
        for (std::int64_t i = 0; i < range.count; ++i) pending.push_back(range[i]);
      }
    } else if (node.op == ir::ScalarOp::where) {
      const bool first = interpreter.value({node.operands[0], at.position}).number.integer != 0;
      pending.push_back({node.operands[first ? 1 : 2], at.position});
    } else {
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        if (masks.inherits(at.node, i)) pending.push_back({node.operands[i], at.position});
      }
    }
  }
  return false;
}

// A plan that stores the guarded value shows it as the device computes it. But that plan may fuse
// differently and so not reproduce the fault. In that case the value is interpreted from the
// buffers of the original plan.
std::optional<ElementValue> search(Replay& replay, const codegen::MaskPaths& masks, NodeId guard) {
  const ir::Node& node = replay.call().prepared[guard];
  if (node.guard.reason == ir::GuardReason::output) return search_output(replay, masks, node);
  if (!is_float(node.dtype)) return std::nullopt;
  const std::shared_ptr<ElementInterpreter> interpreter =
      replay.interpreter_storing(node.operands[0]);
  std::optional<ElementValue> found = search_value(interpreter, node);
  return found || interpreter == replay.interpreter() ? found
                                                      : search_value(replay.interpreter(), node);
}

// Integer arithmetic is exact, so interpreting nearly always finds the bad index. Only if it does
// not is a new plan made, to store the indices.
void check_indices(Replay& replay, NodeId guard) {
  const ir::Graph& graph = replay.call().prepared;
  const NodeId gather = graph[guard].operands[0];
  check_indices_in(*replay.interpreter(), gather);
  check_indices_in(*replay.interpreter_storing(graph[gather].operands[1]), gather);
}

}  // namespace andon::engine::guards
