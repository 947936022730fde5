#include "ir/check_node.hpp"

#include <algorithm>
#include <array>

#include "ir/limits.hpp"
#include "ir/size_algebra.hpp"
#include "ir/strings.hpp"

namespace andon::ir {
namespace {

/// Null when all is well.
using Problem = const char*;

Problem unless(bool holds, Problem problem) { return holds ? nullptr : problem; }

bool has_operand_count(const Node& node) {
  const auto count = std::ssize(node.operands);
  switch (node.kind) {
    case NodeKind::map: return node.op <= ScalarOp::cast && count == info(node.op).arity;
    case NodeKind::gather:
    case NodeKind::contract: return count == 2;
    case NodeKind::concat: return count >= 1;
    case NodeKind::guard: return count == (node.guard.reason == GuardReason::lost_nan ? 2 : 1);
    default: return count == (is_leaf(node.kind) ? 0 : 1);
  }
}

bool equal_but_for(const Shape& a, const Shape& b, int axis) {
  if (a.size() != b.size()) return false;
  for (int i = 0; i < std::ssize(a); ++i) {
    if (i != axis && a[i] != b[i]) return false;
  }
  return true;
}

Problem check_leaf(const Node& node) {
  switch (node.kind) {
    case NodeKind::constant:
      return unless(node.data && std::ranges::all_of(node.shape, &Size::is_constant) &&
                        product(node.shape) * size_of(node.dtype) == Size(node.data->size()),
                    "the values don't fill the shape");
    case NodeKind::size:
      return unless(node.sizes.size() == 1 && node.rank() == 0, "a size is a scalar");
    case NodeKind::iota:
      return unless(node.rank() == 1 && node.dtype != boolean, "a range is a vector of numbers");
    default: return unless(!node.name.empty(), "the name is empty");
  }
}

Problem check_view(const Node& node, const Node& x) {
  if (node.kind == NodeKind::reshape) {
    // Where this can't be told from the sizes' forms, each call checks it.
    const Size surplus = product(node.shape) - product(x.shape);
    return unless(!surplus.is_constant() || surplus == 0, "the number of elements changes");
  }
  if (node.rank() != x.rank()) return "the rank changes";
  if (node.kind == NodeKind::slice) {
    return unless(std::ssize(node.sizes) == x.rank() && std::ssize(node.steps) == x.rank(),
                  "each axis needs a start and a step");
  }
  if (node.kind == NodeKind::permute && std::ssize(node.axes) != x.rank()) {
    return "the axes are not a permutation";
  }
  for (int i = 0; i < x.rank(); ++i) {
    if (node.kind == NodeKind::broadcast) {
      if (x.shape[i] != 1 && x.shape[i] != node.shape[i]) return "only a size of 1 can be repeated";
    } else if (std::ranges::count(node.axes, i) != 1 || node.shape[i] != x.shape[node.axes[i]]) {
      return "the axes are not a permutation that gives this shape";
    }
  }
  return nullptr;
}

Problem check_map(const Graph& graph, const Node& node) {
  const ScalarOpInfo& op = info(node.op);
  const DType type = graph[node.operands.back()].dtype;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const Node& operand = graph[node.operands[i]];
    if (operand.shape != node.shape) return "the shapes differ";
    if (operand.dtype != (node.op == ScalarOp::where && i == 0 ? boolean : type)) {
      return "the types differ";
    }
  }
  if (!accepts(op.domain, type)) return "it doesn't take this type";
  return unless(node.op == ScalarOp::cast || node.dtype == (op.gives_bool ? boolean : type),
                "the result has another type");
}

Problem check_concat(const Graph& graph, const Node& node) {
  Size total = 0;
  for (const NodeId id : node.operands) {
    const Node& part = graph[id];
    if (part.dtype != node.dtype || !equal_but_for(part.shape, node.shape, node.axes[0])) {
      return "the parts don't line up";
    }
    total = total + part.shape[node.axes[0]];
  }
  return unless(total == node.shape[node.axes[0]], "the parts don't add up to the result");
}

Problem check_reduce(const Node& node, const Node& x) {
  if (std::ranges::adjacent_find(node.axes, std::greater_equal()) != node.axes.end()) {
    return "the axes are not in order";
  }
  if (x.rank() != node.rank()) return "the rank changes";
  Shape kept = x.shape;
  for (const int axis : node.axes) kept[axis] = 1;
  return unless(kept == node.shape && x.dtype != boolean, "it takes numbers, and keeps its axes");
}

Problem check_contract(const Node& node, const Node& a, const Node& b) {
  const int m = node.rank() - 2;
  if (!is_float(a.dtype) || a.dtype != b.dtype || !is_float(node.dtype)) {
    return "it takes one float type, and gives a float type";
  }
  return unless(m >= 0 && equal_but_for(a.shape, node.shape, m + 1) &&
                    equal_but_for(b.shape, node.shape, m) && a.shape[m + 1] == b.shape[m],
                "the shapes don't fit");
}

Problem check_guard(const Graph& graph, const Node& node, const Node& x) {
  const Guard& guard = node.guard;
  if (x.shape != node.shape) return "the shape changes";
  if (guard.reason == GuardReason::index) {
    return unless(x.kind == NodeKind::gather, "an index guard needs a gather");
  }
  if (guard.reason == GuardReason::lost_nan) {
    return unless(std::ranges::count(graph[node.operands[1]].operands, node.operands[0]) > 0,
                  "the second operand doesn't read the first");
  }
  return nullptr;
}

Problem check_operation(const Graph& graph, const Node& node) {
  const Node& x = graph[node.operands.front()];
  const Node& y = graph[node.operands.back()];
  if (node.kind == NodeKind::map) return check_map(graph, node);
  if (node.kind == NodeKind::contract) return check_contract(node, x, y);
  if (x.dtype != node.dtype) return "the result has another type";
  if (is_view(node.kind)) return check_view(node, x);
  if (node.kind == NodeKind::reduce) return check_reduce(node, x);
  if (node.kind == NodeKind::guard) return check_guard(graph, node, x);
  if (node.axes.size() != 1) return "it takes one axis";
  if (node.kind == NodeKind::concat) return check_concat(graph, node);
  if (node.kind == NodeKind::scan) {
    return unless(x.shape == node.shape && x.dtype != boolean, "it takes numbers, in one shape");
  }
  return unless(
      is_integer(y.dtype) && y.shape == node.shape && equal_but_for(x.shape, y.shape, node.axes[0]),
      "the indices must be integers that match the other axes");
}

std::optional<NodeFault> check_shape(const Node& node) {
  if (node.rank() > kMaxRank) {
    return NodeFault{cat("rank ", node.rank(), " is past the limit of ", kMaxRank),
                     ErrorKind::limit};
  }
  double bytes = size_of(node.dtype);
  for (const Size& size : node.shape) {
    if (!size.is_constant()) continue;
    if (size.value() < 0) return NodeFault{cat("the shape ", node.shape, " has a negative size")};
    bytes *= static_cast<double>(std::max<std::int64_t>(size.value(), 1));
  }
  // A value inside a kernel takes no memory, so this limit is only on its index arithmetic.
  const bool stored = node.kind == NodeKind::input || node.kind == NodeKind::weight;
  if (bytes > (stored ? static_cast<double>(kMaxTensorBytes) : 0x1p60)) {
    return NodeFault{cat(type_text(node.dtype, node.shape), " is past the limit of ",
                         kMaxTensorBytes, " bytes for a tensor"),
                     ErrorKind::limit};
  }
  return std::nullopt;
}

}  // namespace

std::optional<NodeFault> check_node(const Graph& graph, const Node& node, NodeId id) {
  if (node.dtype > boolean) return NodeFault{"the type is unknown"};
  if (auto fault = check_shape(node)) return fault;
  if (!has_operand_count(node)) return NodeFault{"the number of operands is wrong"};
  if (std::ranges::any_of(node.operands, [&](NodeId x) { return x < 0 || x >= id; })) {
    return NodeFault{"an operand is not an earlier value"};
  }
  if (std::ranges::any_of(node.axes, [&](int axis) { return axis < 0 || axis >= node.rank(); })) {
    return NodeFault{cat("an axis is out of range for rank ", node.rank())};
  }
  const Problem problem = is_leaf(node.kind) ? check_leaf(node) : check_operation(graph, node);
  if (problem == nullptr) return std::nullopt;
  std::string message = cat(problem, ": (");
  for (const NodeId operand : node.operands) {
    message += cat(message.back() == '(' ? "" : ", ", graph[operand].dtype, graph[operand].shape);
  }
  return NodeFault{cat(message, ") to ", node.dtype, node.shape)};
}

void refuse(const Graph& graph, std::int32_t source, std::string_view message, ErrorKind kind) {
  const Source& at = graph.sources[static_cast<std::size_t>(source)];
  std::string text;
  if (!at.file.empty()) text = at.line > 0 ? cat(at.file, ':', at.line, ": ") : at.file + ": ";
  if (!at.op.empty()) text += at.op + ": ";
  raise(kind, cat(text, message));
}

}  // namespace andon::ir
