#include "ir/graph/check_node.hpp"

#include <algorithm>

#include "ir/types/dtype.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

/// Says what is wrong with a node, or is null when it is valid.
using Problem = const char*;

Problem unless(bool holds, Problem problem) { return holds ? nullptr : problem; }

bool has_operand_count(const Node& node) {
  const auto count = std::ssize(node.operands);
  switch (node.kind) {
    case NodeKind::map: return info(node.op).in_graph && count == info(node.op).arity;
    case NodeKind::scatter: return count == 3;
    case NodeKind::update_slice:
    case NodeKind::window:
    case NodeKind::gather:
    case NodeKind::contract: return count == 2;
    case NodeKind::concat: return count >= 1;
    case NodeKind::guard: return count == (node.guard.reason == GuardReason::lost_nan ? 2 : 1);
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota: return count == 0;
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::reduce:
    case NodeKind::argsort:
    case NodeKind::scan: return count == 1;
  }
  unhandled_enumerator();
}

bool equal_but_for(const Shape& a, const Shape& b, int axis) {
  if (a.size() != b.size()) return false;
  for (int i = 0; i < std::ssize(a); ++i) {
    if (i != axis && a[i] != b[i]) return false;
  }
  return true;
}

Problem check_constant(const Node& node) {
  return unless(node.data && std::ranges::all_of(node.shape, &Size::is_constant) &&
                    product(node.shape) * size_of(node.dtype) == Size(node.data->size()),
                "the values don't fill the shape");
}

Problem check_reshape(const Node& node, const Node& x) {
  // When the difference depends on named sizes, `check_sizes` checks it on each call.
  const Size surplus = product(node.shape) - product(x.shape);
  return unless(!surplus.is_constant() || surplus == 0, "the number of elements changes");
}

Problem check_permute(const Node& node, const Node& x) {
  if (node.rank() != x.rank()) return "the rank changes";
  if (std::ssize(node.axes) != x.rank()) return "the axes are not a permutation";
  for (int i = 0; i < x.rank(); ++i) {
    if (std::ranges::count(node.axes, i) != 1 || node.shape[i] != x.shape[node.axes[i]]) {
      return "the axes are not a permutation that gives this shape";
    }
  }
  return nullptr;
}

Problem check_broadcast(const Node& node, const Node& x) {
  if (node.rank() != x.rank()) return "the rank changes";
  for (int i = 0; i < x.rank(); ++i) {
    if (x.shape[i] != 1 && x.shape[i] != node.shape[i]) return "only a size of 1 can be repeated";
  }
  return nullptr;
}

Problem check_slice(const Node& node, const Node& x) {
  if (node.rank() != x.rank()) return "the rank changes";
  return unless(std::ssize(node.sizes) == x.rank() && std::ssize(node.steps) == x.rank(),
                "each axis needs a start and a step");
}

Problem check_gather(const Node& node, const Node& x, const Node& indices) {
  if (node.axes.size() != 1) return "it takes one axis";
  return unless(is_integer(indices.dtype) && indices.shape == node.shape &&
                    equal_but_for(x.shape, indices.shape, node.axes[0]),
                "the indices must be integers that match the other axes");
}

/// The rule that `update_slice` and `scatter` share.
Problem check_changed_copy(const Node& node, const Node& x, const Node& values) {
  if (node.axes.size() != 1) return "it takes one axis";
  return unless(x.shape == node.shape && values.dtype == node.dtype &&
                    equal_but_for(values.shape, node.shape, node.axes[0]),
                "the values must match the type and the other axes");
}

Problem check_scatter(const Node& node, const Node& x, const Node& indices, const Node& values) {
  if (const Problem problem = check_changed_copy(node, x, values)) return problem;
  if (node.adds && (node.dtype == boolean || traits(node.dtype).compute != node.dtype)) {
    return "it adds only f32, i32 and i64";
  }
  return unless(is_integer(indices.dtype) && indices.shape == values.shape,
                "the indices must be integers in the values' shape");
}

Problem check_argsort(const Node& node, const Node& x) {
  if (node.axes.size() != 1) return "it takes one axis";
  return unless(node.dtype == i64 && equal_but_for(x.shape, node.shape, node.axes[0]),
                "it gives i64, and keeps the other axes");
}

Problem check_scan(const Node& node, const Node& x) {
  if (node.axes.size() != 1) return "it takes one axis";
  if (is_narrow_integer(x.dtype)) return "it takes no i8 or u8";
  return unless(x.shape == node.shape && x.dtype != boolean, "it takes numbers, in one shape");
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
  if (node.op == ScalarOp::bitcast) {
    return unless((type == f32 && node.dtype == i32) || (type == i32 && node.dtype == f32),
                  "it is between f32 and i32");
  }
  return unless(node.op == ScalarOp::cast || node.dtype == (op.gives_bool ? boolean : type),
                "the result has another type");
}

Problem check_concat(const Graph& graph, const Node& node) {
  if (node.axes.size() != 1) return "it takes one axis";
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

Problem check_window(const Node& node, const Node& x, const Node& fill) {
  if (node.axes.size() != 1 || node.axes[0] >= x.rank()) return "it takes one axis of its operand";
  if (node.sizes.size() != 1 || node.steps.size() != 2) return "it takes a start and two steps";
  if (std::ranges::any_of(node.steps, [](auto step) { return step < 1 || step > kLongestStep; })) {
    return "a step is below 1 or too large";
  }
  if (fill.dtype != node.dtype || fill.rank() != 0) return "the fill must be a scalar of its type";
  if (node.rank() != x.rank() + 1) return "it adds one axis";
  Shape without_taps = node.shape;
  without_taps.erase(without_taps.begin() + node.axes[0] + 1);
  return unless(equal_but_for(without_taps, x.shape, node.axes[0]), "it keeps the other axes");
}

Problem check_reduce(const Node& node, const Node& x) {
  if (std::ranges::adjacent_find(node.axes, std::greater_equal()) != node.axes.end()) {
    return "the axes are not in order";
  }
  if (x.rank() != node.rank()) return "the rank changes";
  if (is_narrow_integer(x.dtype)) return "it takes no i8 or u8";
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
    return unless(x.kind == NodeKind::gather || x.kind == NodeKind::scatter,
                  "an index guard needs a gather or a scatter");
  }
  if (guard.reason == GuardReason::lost_nan) {
    return unless(std::ranges::count(graph[node.operands[1]].operands, node.operands[0]) > 0,
                  "the second operand doesn't read the first");
  }
  return nullptr;
}

/// The rule of the node's own primitive. Its operands are known to exist.
Problem check_primitive(const Graph& graph, const Node& node) {
  const auto operand = [&](int i) -> const Node& { return graph[node.operands[i]]; };
  const bool keeps_type = !is_leaf(node.kind) && node.kind != NodeKind::map &&
                          node.kind != NodeKind::contract && node.kind != NodeKind::argsort;
  if (keeps_type && operand(0).dtype != node.dtype) return "the result has another type";
  switch (node.kind) {
    case NodeKind::input:
    case NodeKind::weight: return unless(!node.name.empty(), "the name is empty");
    case NodeKind::constant: return check_constant(node);
    case NodeKind::size:
      return unless(node.sizes.size() == 1 && node.rank() == 0, "a size is a scalar");
    case NodeKind::iota:
      return unless(node.rank() == 1 && node.dtype != boolean, "a range is a vector of numbers");
    case NodeKind::reshape: return check_reshape(node, operand(0));
    case NodeKind::permute: return check_permute(node, operand(0));
    case NodeKind::broadcast: return check_broadcast(node, operand(0));
    case NodeKind::slice: return check_slice(node, operand(0));
    case NodeKind::map: return check_map(graph, node);
    case NodeKind::gather: return check_gather(node, operand(0), operand(1));
    case NodeKind::concat: return check_concat(graph, node);
    case NodeKind::window: return check_window(node, operand(0), operand(1));
    case NodeKind::update_slice:
      return node.sizes.size() != 1 ? "it takes one start"
                                    : check_changed_copy(node, operand(0), operand(1));
    case NodeKind::scatter: return check_scatter(node, operand(0), operand(1), operand(2));
    case NodeKind::argsort: return check_argsort(node, operand(0));
    case NodeKind::reduce: return check_reduce(node, operand(0));
    case NodeKind::scan: return check_scan(node, operand(0));
    case NodeKind::contract: return check_contract(node, operand(0), operand(1));
    case NodeKind::guard: return check_guard(graph, node, operand(0));
  }
  unhandled_enumerator();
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
  // Any other value may be fused away and take no memory, so only its indices have to fit.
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
  if (!is_known(node.dtype)) return NodeFault{"the type is unknown"};
  if (auto fault = check_shape(node)) return fault;
  if (!has_operand_count(node)) return NodeFault{"the number of operands is wrong"};
  if (std::ranges::any_of(node.operands, [&](NodeId x) { return x < 0 || x >= id; })) {
    return NodeFault{"an operand is not an earlier value"};
  }
  if (std::ranges::any_of(node.axes, [&](int axis) { return axis < 0 || axis >= node.rank(); })) {
    return NodeFault{cat("an axis is out of range for rank ", node.rank())};
  }
  const Problem problem = check_primitive(graph, node);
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
