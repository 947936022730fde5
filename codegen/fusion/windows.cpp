#include "codegen/fusion/windows.hpp"

#include <algorithm>
#include <set>

#include "codegen/fusion/inline_cost.hpp"
#include "codegen/passes/patterns.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::codegen {
namespace {

/// A 7 by 7 window is the largest that is common. Larger ones run as a row program.
constexpr std::int64_t kMostTaps = 49;
/// The limit on the nodes of all the terms together, which bounds the time to compile them.
constexpr std::int64_t kMostUnrolledNodes = 1200;

const Size& taps_of(const ir::Node& window) { return window.shape[window.axes[0] + 1]; }

bool only_pads(const ir::Node& window) { return taps_of(window) == 1 && window.steps[0] == 1; }

/// Whether `root` is computed, by inlined maps and views, from a window of several taps.
bool reads_taps(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                ir::NodeId root) {
  std::set<ir::NodeId> seen;
  for (std::vector<ir::NodeId> stack{root}; !stack.empty();) {
    const ir::NodeId id = stack.back();
    stack.pop_back();
    if (assignments[id].group >= 0 || !seen.insert(id).second) continue;
    if (graph[id].kind == ir::NodeKind::window && taps_of(graph[id]) != 1) return true;
    stack.insert(stack.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  return false;
}

/// A product's operand, without its views and the rounding that `precision` may have added.
ir::NodeId behind_rounding(const ir::Graph& graph, ir::NodeId id) {
  id = behind_views(graph, id);
  return is_map(graph[id], ir::ScalarOp::cast) ? behind_views(graph, graph[id].operands[0]) : id;
}

}  // namespace

bool overlaps(const ir::Node& window) {
  const Size& count = window.shape[window.axes[0]];
  const std::int64_t stride = window.steps[0];
  const std::int64_t dilation = window.steps[1];
  return !ir::provably_le((taps_of(window) - 1) * dilation + 1, stride) &&
         !ir::provably_le((count - 1) * stride + 1, dilation);
}

std::vector<bool> find_unfolded_by_products(const ir::Graph& graph) {
  std::vector<bool> unfolded(graph.nodes.size());
  for (const ir::Node& product : graph.nodes) {
    if (product.kind != ir::NodeKind::contract) continue;
    ir::NodeId id = behind_rounding(graph, product.operands[0]);
    bool unfolds = false;
    bool keeps_last_axis = true;
    for (; graph[id].kind == ir::NodeKind::window; id = graph[id].operands[0]) {
      unfolds |= !only_pads(graph[id]);
      keeps_last_axis &= graph[id].axes[0] + 2 < graph[id].rank();
    }
    if (unfolds && keeps_last_axis) unfolded[id] = true;
  }
  return unfolded;
}

std::vector<bool> find_filters(const ir::Graph& graph, bool packs_weights) {
  using ir::NodeKind;
  std::vector<bool> filters(graph.nodes.size());
  const auto reads_windows = [&](ir::NodeId operand) {
    return graph[behind_rounding(graph, operand)].kind == NodeKind::window;
  };
  for (const ir::Node& product : graph.nodes) {
    if (product.kind != NodeKind::contract ||
        std::ranges::none_of(product.operands, reads_windows)) {
      continue;
    }
    ir::NodeId matrix = ir::kNoNode;
    ir::NodeId id = product.operands[1];
    bool is_larger = false;  // Whether a copy would be larger than what it reads.
    for (;; id = graph[id].operands[0]) {
      const ir::Node& node = graph[id];
      const bool is_window = node.kind == NodeKind::window;
      if (!ir::is_view(node.kind) && !is_window && !is_map(node, ir::ScalarOp::cast)) break;
      is_larger |= is_window ? overlaps(node) : matrix >= 0 && node.kind == NodeKind::broadcast;
      if (matrix < 0 && node.kind == NodeKind::reshape) matrix = id;
    }
    const bool is_weight =
        graph[id].kind == NodeKind::weight || graph[id].kind == NodeKind::constant;
    if (matrix >= 0 && !is_larger && !graph[id].packed && !(is_weight && packs_weights)) {
      filters[matrix] = true;
    }
  }
  return filters;
}

int stencil_taps(const ir::Graph& graph, const std::vector<Assignment>& assignments,
                 const ir::Node& reduce) {
  const ir::NodeId x = reduce.operands[0];
  Size terms = 1;
  for (const int axis : reduce.axes) terms = terms * graph[x].shape[axis];
  if (!terms.is_constant() || terms.value() > kMostTaps || !reads_taps(graph, assignments, x) ||
      terms.value() * inline_cost(graph, assignments, x).nodes > kMostUnrolledNodes) {
    return 0;
  }
  return static_cast<int>(terms.value());
}

}  // namespace andon::codegen
