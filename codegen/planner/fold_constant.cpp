#include <algorithm>
#include <cmath>

#include "codegen/planner/passes.hpp"
#include "ir/size_algebra.hpp"

namespace andon::planner {
namespace {

using ir::Node;
using ir::NodeKind;
using ir::Number;

/// A larger result is cheaper to compute in a kernel than to fold one element at a time.
constexpr std::int64_t kMaxFolded = 4096;

bool is_small(const Shape& shape) {
  return std::ranges::all_of(shape, &Size::is_constant) && ir::product(shape).value() <= kMaxFolded;
}

/// The constant that a node is, or is a broadcast of.
const Node* constant_behind(const ir::Graph& graph, ir::NodeId id) {
  if (graph[id].kind == NodeKind::broadcast) id = graph[id].operands[0];
  return graph[id].kind == NodeKind::constant ? &graph[id] : nullptr;
}

Dims index_at(std::int64_t linear, const Shape& shape) {
  Dims index(shape.size());
  for (std::size_t i = shape.size(); i-- > 0; linear /= shape[i].value()) {
    index[i] = linear % shape[i].value();
  }
  return index;
}

/// An axis of size 1 takes any index.
std::int64_t linear_at(const Dims& index, const Shape& shape) {
  std::int64_t linear = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) linear = linear * shape[i].value() + index[i];
  }
  return linear;
}

Number element(const Node& constant, const Dims& index) {
  const std::int64_t offset = linear_at(index, constant.shape) * size_of(constant.dtype);
  return ir::load_number(constant.data->data() + offset, constant.dtype);
}

class Folder {
 public:
  Folder(const ir::Graph& graph, const Node& node, std::vector<const Node*> operands)
      : graph_(graph), node_(node), operands_(std::move(operands)) {}

  std::optional<std::vector<Number>> values() const {
    std::vector<Number> all(static_cast<std::size_t>(ir::product(node_.shape).value()));
    if (node_.kind == NodeKind::reduce) return reduced(std::move(all));
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto value = at(index_at(static_cast<std::int64_t>(i), node_.shape));
      if (!value) return std::nullopt;
      all[i] = *value;
    }
    return all;
  }

 private:
  std::optional<Number> at(const Dims& index) const {
    if (node_.kind == NodeKind::map) {
      std::vector<Number> arguments;
      arguments.reserve(operands_.size());
      for (const Node* operand : operands_) arguments.push_back(element(*operand, index));
      return applied(node_.op, arguments);
    }
    Dims source(index.size());
    for (std::size_t i = 0; i < index.size(); ++i) {
      if (node_.kind == NodeKind::permute) {
        source[node_.axes[i]] = index[i];
        continue;
      }
      const Size position = node_.sizes[i] + Size(index[i]) * node_.steps[i];
      if (!position.is_constant() || position.value() < 0 ||
          !ir::provably_le(position + 1, graph_[node_.operands[0]].shape[i])) {
        return std::nullopt;
      }
      source[i] = position.value();
    }
    return element(*operands_[0], source);
  }

  std::optional<std::vector<Number>> reduced(std::vector<Number> all) const {
    constexpr std::array kSteps{ir::ScalarOp::add, ir::ScalarOp::maximum, ir::ScalarOp::minimum};
    const Shape& shape = graph_[node_.operands[0]].shape;
    if (!is_small(shape)) return std::nullopt;
    std::vector<bool> started(all.size());
    for (std::int64_t i = 0; i < ir::product(shape).value(); ++i) {
      const Dims index = index_at(i, shape);
      const std::int64_t row = linear_at(index, node_.shape);
      std::optional<Number> next = element(*operands_[0], index);
      if (started[row]) {
        next = applied(kSteps[static_cast<std::size_t>(node_.reduction)], {all[row], *next});
      }
      if (!next) return std::nullopt;
      all[row] = *next;
      started[row] = true;
    }
    return all;
  }

  /// An infinity may pass through, as a mask's does, but none is made, and no NaN is hidden.
  std::optional<Number> applied(ir::ScalarOp op, const std::vector<Number>& arguments) const {
    const Number result = ir::evaluate(op, operands_.back()->dtype, node_.dtype, arguments);
    const double held = is_float(node_.dtype) ? ir::round_to(node_.dtype, result.real) : 0;
    const auto any = [&](bool (*test)(double)) {
      return std::ranges::any_of(arguments, [&](Number x) { return test(x.real); });
    };
    if (std::isnan(held) || any(std::isnan) || (std::isinf(held) && !any(std::isinf))) {
      return std::nullopt;
    }
    // Kernels hold a 16-bit value as an f32, so one that the type can't hold is left to them.
    if (is_float(node_.dtype) && held != ir::round_to(f32, result.real)) return std::nullopt;
    return result;
  }

  const ir::Graph& graph_;
  const Node& node_;
  std::vector<const Node*> operands_;
};

}  // namespace

std::optional<Node> fold_constant(const ir::Graph& graph, const Node& node) {
  Node folded{
      .kind = NodeKind::constant, .dtype = node.dtype, .shape = node.shape, .source = node.source};
  if (node.operands.empty() || constant_behind(graph, node.operands[0]) == nullptr ||
      !std::ranges::all_of(node.shape, &Size::is_constant)) {
    return std::nullopt;
  }
  if (const Node& x = graph[node.operands[0]];
      node.kind == NodeKind::reshape && x.kind == NodeKind::constant) {
    folded.data = x.data;
    folded.source = x.source;
    return folded;
  }
  if (!is_small(node.shape) || (node.kind != NodeKind::map && node.kind != NodeKind::reduce &&
                                node.kind != NodeKind::permute && node.kind != NodeKind::slice)) {
    return std::nullopt;
  }
  std::vector<const Node*> operands;
  for (const ir::NodeId id : node.operands) {
    operands.push_back(constant_behind(graph, id));
    if (operands.back() == nullptr) return std::nullopt;
  }
  if (ir::is_view(node.kind)) folded.source = operands[0]->source;
  const auto values = Folder(graph, node, std::move(operands)).values();
  if (!values) return std::nullopt;
  const auto bytes = static_cast<std::size_t>(size_of(node.dtype));
  auto data = std::make_shared<std::vector<std::byte>>(values->size() * bytes);
  for (std::size_t i = 0; i < values->size(); ++i) {
    ir::store_number(data->data() + i * bytes, node.dtype, (*values)[i]);
  }
  folded.data = std::move(data);
  return folded;
}

std::optional<Number> splat_value(const ir::Graph& graph, ir::NodeId id) {
  const Node* constant = constant_behind(graph, id);
  if (constant == nullptr || std::ssize(*constant->data) != size_of(constant->dtype)) {
    return std::nullopt;
  }
  return ir::load_number(constant->data->data(), constant->dtype);
}

bool is_splat(const ir::Graph& graph, ir::NodeId id, double value) {
  const auto number = splat_value(graph, id);
  return number && ir::as_real(*number, graph[id].dtype) == value;
}

}  // namespace andon::planner
