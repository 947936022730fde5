// Algebraic simplification, common subexpression elimination and dead code elimination.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "codegen/passes/passes.hpp"
#include "codegen/passes/patterns.hpp"
#include "ir/types/dtype.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::ScalarOp;

bool is_empty(const Node& node) { return std::ranges::count(node.shape, Size(0)) > 0; }
bool has_one_element(const Node& node) {
  return std::ranges::count(node.shape, Size(1)) == node.rank();
}

std::size_t hash_of(const Node& node) {
  auto hash = static_cast<std::size_t>(node.kind) << 16 | static_cast<std::size_t>(node.op) << 8 |
              static_cast<std::size_t>(node.dtype);
  const auto mix = [&](std::size_t value) { hash = (hash ^ value) * 0x9e3779b97f4a7c15U; };
  for (const NodeId operand : node.operands) mix(static_cast<std::size_t>(operand));
  for (const Shape* sizes : {&node.shape, &node.sizes}) {
    for (const Size& size : *sizes) mix(std::hash<double>()(ir::estimate(size)));
  }
  if (node.data) {
    constexpr std::size_t kHashedBytes = 256;
    mix(std::hash<std::string_view>()({reinterpret_cast<const char*>(node.data->data()),
                                       std::min(node.data->size(), kHashedBytes)}));
  }
  return hash ^ std::hash<std::string>()(node.name);
}

bool same_value(const Node& a, const Node& b) {
  return a.kind == b.kind && a.dtype == b.dtype && a.operands == b.operands && a.op == b.op &&
         a.reduction == b.reduction && a.wraps == b.wraps && a.adds == b.adds &&
         a.descending == b.descending && a.axes == b.axes && a.steps == b.steps &&
         a.name == b.name && a.shape == b.shape && a.sizes == b.sizes &&
         (a.data == b.data || *a.data == *b.data);
}

/// Builds a graph to which no rewrite rule applies. Each `rewrite_*` function returns the node that
/// replaces its argument, or kNoNode if it has no rule for it. A rule only adds nodes that are
/// simpler than the one it replaces, so rewriting terminates.
class Simplifier {
 public:
  NodeId add(const Node& node) {
    const NodeId simpler = rewrite(node);
    if (simpler != kNoNode) return simpler;
    const std::size_t hash = hash_of(node);
    for (auto [at, end] = by_hash_.equal_range(hash); at != end; ++at) {
      if (same_value(graph_[at->second], node)) return at->second;
    }
    graph_.nodes.push_back(node);
    by_hash_.emplace(hash, graph_.size() - 1);
    return graph_.size() - 1;
  }

  std::vector<Node> take() { return std::move(graph_.nodes); }

 private:
  /// Returns a copy, since adding a node invalidates references to the others.
  Node operand(const Node& node, std::size_t i = 0) const { return graph_[node.operands[i]]; }

  NodeId view(NodeKind kind, NodeId x, const Shape& shape, const Node& like) {
    return add({.kind = kind,
                .dtype = graph_[x].dtype,
                .shape = shape,
                .operands = {x},
                .source = like.source});
  }

  /// Broadcasts `x`, which has one element, to the shape of `like`.
  NodeId broadcast_scalar(NodeId x, const Node& like) {
    x = view(NodeKind::reshape, x, Shape(like.shape.size(), 1), like);
    return view(NodeKind::broadcast, x, like.shape, like);
  }

  NodeId splat(ir::Number value, const Node& like) {
    auto data = std::make_shared<std::vector<std::byte>>(size_of(like.dtype));
    ir::store_number(data->data(), like.dtype, value);
    return broadcast_scalar(add({.kind = NodeKind::constant,
                                 .dtype = like.dtype,
                                 .source = like.source,
                                 .data = std::move(data)}),
                            like);
  }

  NodeId map(ScalarOp op, std::vector<NodeId> operands, Node like) {
    like.op = op;
    like.operands = std::move(operands);
    return add(like);
  }

  NodeId rewrite(const Node& node) {
    if (node.kind == NodeKind::size && node.sizes[0].is_constant()) {
      return splat(ir::convert({.integer = node.sizes[0].value()}, i64, node.dtype), node);
    }
    if (ir::is_leaf(node.kind) || node.kind == NodeKind::guard) return kNoNode;
    // An empty value becomes a splat of zero, so that no later pass divides by a size of 0.
    const bool is_zeros = node.kind == NodeKind::broadcast && splat_value(graph_, node.operands[0]);
    if (is_empty(node) && !is_zeros) return splat({}, node);

    const NodeId result = apply_rules(node);
    if (result != kNoNode) return result;
    const auto folded = fold_constant(graph_, node);
    return folded ? add(*folded) : kNoNode;
  }

  NodeId apply_rules(const Node& node) {
    switch (node.kind) {
      case NodeKind::reshape:
      case NodeKind::permute:
      case NodeKind::broadcast:
      case NodeKind::slice: return rewrite_view(node);
      case NodeKind::map: return rewrite_map(node);
      case NodeKind::concat: return rewrite_concat(node);
      case NodeKind::update_slice:
      case NodeKind::scatter:
        return is_empty(graph_[node.operands.back()]) ? node.operands[0] : kNoNode;
      case NodeKind::reduce:
      case NodeKind::scan:
      case NodeKind::contract: return rewrite_reduction(node);
      case NodeKind::input:
      case NodeKind::weight:
      case NodeKind::constant:
      case NodeKind::size:
      case NodeKind::iota:
      case NodeKind::argsort:
      case NodeKind::window:
      case NodeKind::gather:
      case NodeKind::guard: return kNoNode;
    }
    unhandled_enumerator();
  }

  NodeId rewrite_view(const Node& node) {
    const Node x = operand(node);
    if (x.kind == NodeKind::broadcast && has_one_element(operand(x))) {
      return broadcast_scalar(x.operands[0], node);
    }
    if (node.kind == NodeKind::permute) return rewrite_permute(node, x);
    if (node.kind == NodeKind::slice) return rewrite_slice(node, x);
    if (node.shape == x.shape) return node.operands[0];
    return x.kind == node.kind ? view(node.kind, x.operands[0], node.shape, node) : kNoNode;
  }

  NodeId rewrite_permute(Node node, const Node& x) {
    if (x.kind == NodeKind::permute) {
      for (int& axis : node.axes) axis = x.axes[axis];
      node.operands = x.operands;
      return add(node);
    }
    // A permutation that moves only axes of size 1 is a reshape.
    std::vector<int> moved = node.axes;
    std::erase_if(moved, [&](int axis) { return x.shape[axis] == 1; });
    if (!std::ranges::is_sorted(moved)) return kNoNode;
    return view(NodeKind::reshape, node.operands[0], node.shape, node);
  }

  NodeId rewrite_slice(Node node, const Node& x) {
    if (node.shape == x.shape && std::ranges::count(node.sizes, Size(0)) == node.rank() &&
        std::ranges::count(node.steps, 1) == node.rank()) {
      return node.operands[0];
    }
    if (x.kind != NodeKind::slice) return kNoNode;
    for (int i = 0; i < node.rank(); ++i) {
      if (__builtin_mul_overflow(node.steps[i], x.steps[i], &node.steps[i]) ||
          node.steps[i] > ir::kLongestStep || node.steps[i] < -ir::kLongestStep) {
        return kNoNode;
      }
      node.sizes[i] = x.sizes[i] + node.sizes[i] * x.steps[i];
    }
    node.operands = x.operands;
    return add(node);
  }

  NodeId rewrite_concat(Node node) {
    const auto dropped =
        std::erase_if(node.operands, [&](NodeId x) { return is_empty(graph_[x]); });
    if (node.operands.size() == 1) return node.operands[0];
    return dropped > 0 ? add(node) : kNoNode;
  }

  NodeId rewrite_reduction(const Node& node) {
    const Node x = operand(node);
    if (is_empty(x)) {
      if (node.kind == NodeKind::contract || node.reduction == ir::Reduction::sum) {
        return splat({}, node);
      }
      const double sign = node.reduction == ir::Reduction::max ? -1 : 1;
      const ir::Number identity{.real = sign * std::numeric_limits<double>::infinity()};
      return splat(ir::convert(identity, f32, node.dtype), node);
    }
    if (node.kind == NodeKind::contract) return rewrite_dot_product(node, x);
    Node rest = node;
    std::erase_if(rest.axes, [&](int axis) { return x.shape[axis] == 1; });
    if (rest.axes.empty()) return node.operands[0];
    return rest.axes != node.axes ? add(rest) : kNoNode;
  }

  /// A product with one row and one column reuses nothing that it loads, so a long one is a sum.
  NodeId rewrite_dot_product(const Node& node, const Node& a) {
    constexpr std::int64_t kLongRow = 1 << 16;
    const Size& length = a.shape.back();
    if (node.shape.back() != 1 || node.shape.end()[-2] != 1 || !length.is_constant() ||
        length.value() < kLongRow ||
        std::ranges::any_of(node.operands, [&](NodeId x) { return is_quantized(graph_, x); })) {
      return kNoNode;
    }
    const Node terms{.kind = NodeKind::map, .shape = a.shape, .source = node.source};
    std::vector<NodeId> rows;
    rows.reserve(node.operands.size());
    for (const NodeId x : node.operands) {
      rows.push_back(map(ScalarOp::cast, {view(NodeKind::reshape, x, a.shape, node)}, terms));
    }
    const NodeId sum = add({.kind = NodeKind::reduce,
                            .shape = node.shape,
                            .operands = {map(ScalarOp::mul, rows, terms)},
                            .source = node.source,
                            .axes = {node.rank() - 1}});
    return map(
        ScalarOp::cast, {sum},
        {.kind = NodeKind::map, .dtype = node.dtype, .shape = node.shape, .source = node.source});
  }

  NodeId rewrite_map(const Node& node) {
    if (const NodeId hoisted = hoist_broadcasts(node); hoisted != kNoNode) return hoisted;
    const NodeId a = node.operands.front();
    const NodeId b = node.operands.back();
    using enum ScalarOp;
    if (node.op == div) return rewrite_division(node);
    if (node.op == pow) return rewrite_power(node);
    if (node.op == cast) return rewrite_cast(node);
    // For floats, x + 0 is not x: it turns -0 into 0.
    if (node.op == add && !is_float(node.dtype) && is_splat(graph_, b, 0)) return a;
    if (is_map_of(node, {mul, logical_and, logical_or})) {
      const double identity = node.op == logical_or ? 0 : 1;
      if (is_splat(graph_, a, identity)) return b;
      if (is_splat(graph_, b, identity)) return a;
    }
    if (is_map_of(node, {neg, logical_not, bitcast}) && is_map(graph_[a], node.op)) {
      return graph_[a].operands[0];
    }
    if (node.op == where && splat_value(graph_, a)) {
      return node.operands[is_splat(graph_, a, 0) ? 2 : 1];
    }
    return kNoNode;
  }

  /// Moves broadcasts from the operands of a map to its result, along each axis on which every
  /// operand is broadcast. The map then computes each distinct element once.
  NodeId hoist_broadcasts(const Node& node) {
    Node small = node;
    small.shape.assign(node.shape.size(), 1);
    for (const NodeId id : node.operands) {
      if (graph_[id].kind != NodeKind::broadcast) return kNoNode;
      const Shape& own = graph_[graph_[id].operands[0]].shape;
      for (int i = 0; i < node.rank(); ++i) {
        if (own[i] != 1) small.shape[i] = own[i];
      }
    }
    if (small.shape == node.shape) return kNoNode;
    for (NodeId& id : small.operands) {
      id = view(NodeKind::broadcast, graph_[id].operands[0], small.shape, node);
    }
    return view(NodeKind::broadcast, add(small), node.shape, node);
  }

  /// Division by a power of two becomes multiplication by its reciprocal, which is exact as long as
  /// the reciprocal is a normal number in every float type.
  NodeId rewrite_division(const Node& node) {
    const auto divisor = splat_value(graph_, node.operands[1]);
    int exponent = 0;
    constexpr int kNormalInEveryType = 14;
    if (!divisor || std::abs(std::frexp(divisor->real, &exponent)) != 0.5 ||
        std::abs(exponent) > kNormalInEveryType) {
      return kNoNode;
    }
    return map(ScalarOp::mul, {node.operands[0], splat({.real = 1 / divisor->real}, node)}, node);
  }

  NodeId rewrite_power(const Node& node) {
    const NodeId x = node.operands[0];
    const auto is = [&](double exponent) { return is_splat(graph_, node.operands[1], exponent); };
    if (is(1)) return x;
    if (is(2)) return map(ScalarOp::mul, {x, x}, node);
    if (is(3)) return map(ScalarOp::mul, {map(ScalarOp::mul, {x, x}, node), x}, node);
    if (is(-1) && is_float(node.dtype)) {
      return map(ScalarOp::div, {splat({.real = 1}, node), x}, node);
    }
    return kNoNode;
  }

  NodeId rewrite_cast(const Node& node) {
    const Node x = operand(node);
    const bool rounds = ir::is_narrow_float(node.dtype);
    const bool is_cast = is_map(x, ScalarOp::cast);
    // A cast to the same 16-bit type still rounds, since kernels compute in f32. It can go only if
    // the operand is rounded already.
    if (x.dtype == node.dtype && (!rounds || is_cast || is_stored_leaf(x.kind))) {
      return node.operands[0];
    }
    // Of two casts in a row, the first can go if it loses nothing.
    if (!is_cast) return kNoNode;
    const DType first = operand(x).dtype;
    const bool widens =
        first == boolean || (x.dtype == f32 && is_float(first)) ||
        (is_integer(first) && is_integer(x.dtype) && size_of(x.dtype) > size_of(first));
    return widens ? map(ScalarOp::cast, x.operands, node) : kNoNode;
  }

  ir::Graph graph_;
  std::unordered_multimap<std::size_t, NodeId> by_hash_;
};

ir::Graph without_dead_nodes(ir::Graph graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) live[output.node] = true;
  for (const ir::Update& update : graph.updates) live[update.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const NodeKind kind = graph[id].kind;
    if (kind == NodeKind::input || kind == NodeKind::weight || kind == NodeKind::guard) {
      live[id] = true;
    }
    if (!live[id]) continue;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  std::vector<Node> nodes;
  std::vector<NodeId> renamed(graph.nodes.size(), kNoNode);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    renamed[id] = static_cast<NodeId>(nodes.size());
    nodes.push_back(std::move(graph.nodes[id]));
    for (NodeId& operand : nodes.back().operands) operand = renamed[operand];
  }
  return with_nodes(graph, std::move(nodes), renamed);
}

}  // namespace

ir::Graph simplify(const ir::Graph& graph, bool keep_guards) {
  Simplifier simplifier;
  std::vector<NodeId> renamed;
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) operand = renamed[operand];
    if (node.kind != NodeKind::guard) {
      renamed.push_back(simplifier.add(node));
      continue;
    }
    if (keep_guards && node.guard.reason == ir::GuardReason::user) simplifier.add(node);
    renamed.push_back(node.operands[0]);
  }
  return without_dead_nodes(with_nodes(graph, simplifier.take(), renamed));
}

}  // namespace andon::codegen
