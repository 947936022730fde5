#include "runtime/guards/search.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

namespace andon::runtime::guards {
namespace {

using ir::NodeId;
using ir::NodeKind;

template <typename Test>
std::optional<std::pair<Element, ir::Number>> first_where(Probe& probe, NodeId id,
                                                          const Test& test) {
  const std::int64_t count = probe.geometry().count(id);
  for (std::int64_t start = 0; start < count; start += kMaxLine) {
    const Line line{id, start, 1, std::min(kMaxLine, count - start)};
    const Probe::Values values = probe.values(line);
    for (std::int64_t i = 0; i < line.count; ++i) {
      if (test((*values)[i].number)) return std::pair{line[i], (*values)[i].number};
    }
  }
  return std::nullopt;
}

/// A mask's -Inf may be lost here, so the way back to a mask is not enough.
bool takes_the_larger(const ir::Node& node) {
  return is_map(node, ir::ScalarOp::maximum) ||
         (node.kind == NodeKind::reduce && node.reduction == ir::Reduction::max);
}

std::optional<Sighting> search_output(Evidence& evidence, const planner::MaskPaths& masks,
                                      const ir::Node& guard) {
  const Tensor& output = evidence.call().outputs[guard.guard.output];
  return first_special(guard.operands[0], output, [&](const Sighting& seen) {
    return (failed_check(seen.value) & guard.guard.checks) != 0 ||
           !is_masked(*evidence.probe(), masks, seen.element);
  });
}

std::optional<Sighting> search_value(const std::shared_ptr<Probe>& probe, const ir::Node& guard) {
  const auto stored = [&](ir::Number number) { return ir::round_to(guard.dtype, number.real); };
  const auto found = first_where(*probe, guard.operands[0], [&](ir::Number number) {
    return (failed_check(stored(number)) & guard.guard.checks) != 0;
  });
  if (!found) return std::nullopt;
  return Sighting{found->first, stored(found->second), probe};
}

void check_indices_in(Probe& probe, NodeId id) {
  const Geometry& geometry = probe.geometry();
  const ir::Node& gather = geometry.graph()[id];
  const std::int64_t extent = geometry.shape(gather.operands[0])[gather.axes[0]];
  const auto found = first_where(probe, gather.operands[1], [&](ir::Number index) {
    return !reference::selected(gather, index.integer, extent);
  });
  if (!found) return;
  reference::raise_index_error(geometry.graph(), geometry.sizes(), id, found->first.position,
                               found->second.integer);
}

}  // namespace

std::uint8_t failed_check(double value) {
  if (std::isfinite(value)) return 0;
  if (std::isnan(value)) return ir::kNan;
  return value > 0 ? ir::kPositiveInf : ir::kNegativeInf;
}

std::optional<Sighting> first_special(NodeId id, const Tensor& tensor,
                                      const std::function<bool(const Sighting&)>& wanted) {
  const Tensor host = tensor.on_host() ? tensor : tensor.to("cpu");
  const auto* data = static_cast<const std::byte*>(host.data());
  const DType dtype = host.dtype();
  reference::Cursor cursor(host.shape(), {host.strides()});
  for (std::int64_t i = 0, count = host.size(); i < count; ++i) {
    const double value = ir::load_number(data + cursor.next() * size_of(dtype), dtype).real;
    if (std::isfinite(value)) continue;
    if (Sighting seen{{id, i}, value}; wanted(seen)) return seen;
  }
  return std::nullopt;
}

// It follows the structure, and computes as little as it can: the other operand of an add may be a
// fused matmul, and there may be millions of masked elements to account for.
bool is_masked(Probe& probe, const planner::MaskPaths& masks, Element element) {
  const ir::Graph& graph = probe.geometry().graph();
  std::vector<Element> pending{element};
  std::set<std::pair<NodeId, std::int64_t>> visited;
  while (!pending.empty()) {
    const Element at = pending.back();
    pending.pop_back();
    if (!masks.carries(at.node) || !visited.emplace(at.node, at.position).second) continue;
    const ir::Node& node = graph[at.node];
    if (ir::is_leaf(node.kind) || probe.holds(at.node) || takes_the_larger(node)) {
      if (failed_check(probe.value(at).number.real) != ir::kNegativeInf) continue;
      if (ir::is_leaf(node.kind)) return true;
    }
    if (node.kind != NodeKind::map) {
      for (const Line& line : probe.parts(at)) {
        for (std::int64_t i = 0; i < line.count; ++i) pending.push_back(line[i]);
      }
    } else if (node.op == ir::ScalarOp::where) {
      const bool first = probe.value({node.operands[0], at.position}).number.integer != 0;
      pending.push_back({node.operands[first ? 1 : 2], at.position});
    } else {
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        if (masks.inherits(at.node, i)) pending.push_back({node.operands[i], at.position});
      }
    }
  }
  return false;
}

// A new plan shows the value as the device computes it. It may fuse differently, though, and so
// lose the fault; the first run, interpreted, is then the second opinion.
std::optional<Sighting> search(Evidence& evidence, const planner::MaskPaths& masks, NodeId guard) {
  const ir::Node& node = evidence.call().prepared[guard];
  if (node.guard.reason == ir::GuardReason::output) return search_output(evidence, masks, node);
  if (!is_float(node.dtype)) return std::nullopt;
  const std::shared_ptr<Probe> probe = evidence.probe_holding(node.operands[0]);
  std::optional<Sighting> seen = search_value(probe, node);
  return seen || probe == evidence.probe() ? seen : search_value(evidence.probe(), node);
}

// Integers are exact, so interpretation nearly always finds the index, and needs no new plan.
void check_indices(Evidence& evidence, NodeId guard) {
  const ir::Graph& graph = evidence.call().prepared;
  const NodeId gather = graph[guard].operands[0];
  check_indices_in(*evidence.probe(), gather);
  check_indices_in(*evidence.probe_holding(graph[gather].operands[1]), gather);
}

}  // namespace andon::runtime::guards
