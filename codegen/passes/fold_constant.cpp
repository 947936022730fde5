// Constant folding: evaluates a node whose operands are all small constants.
#include <algorithm>
#include <cmath>

#include "codegen/passes/passes.hpp"
#include "codegen/passes/patterns.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using ir::Node;
using ir::NodeKind;
using ir::Number;

/// A larger result is cheaper to compute in a kernel than to fold one element at a time.
constexpr std::int64_t kMaxFolded = 4096;

bool is_small(const Shape& shape) {
  return std::ranges::all_of(shape, &Size::is_constant) && ir::product(shape).value() <= kMaxFolded;
}

Dims index_at(std::int64_t linear, const Shape& shape) {
  Dims index(shape.size());
  for (std::size_t i = shape.size(); i-- > 0; linear /= shape[i].value()) {
    index[i] = linear % shape[i].value();
  }
  return index;
}

/// The row-major position of `index`. Axes of size 1 ignore their index, as a broadcast does.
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

  /// The node's elements in row-major order, or nothing if it can't be folded.
  std::optional<std::vector<Number>> values() const {
    switch (node_.kind) {
      case NodeKind::map: return tabulate(&Folder::mapped);
      case NodeKind::permute: return tabulate(&Folder::permuted);
      case NodeKind::slice: return tabulate(&Folder::sliced);
      case NodeKind::reduce: return reduced();
      case NodeKind::input:
      case NodeKind::weight:
      case NodeKind::constant:
      case NodeKind::size:
      case NodeKind::iota:
      case NodeKind::reshape:
      case NodeKind::broadcast:
      case NodeKind::gather:
      case NodeKind::update_slice:
      case NodeKind::scatter:
      case NodeKind::argsort:
      case NodeKind::concat:
      case NodeKind::window:
      case NodeKind::scan:
      case NodeKind::contract:
      case NodeKind::guard: return std::nullopt;
    }
    unhandled_enumerator();
  }

 private:
  using ElementAt = std::optional<Number> (Folder::*)(const Dims&) const;

  std::size_t count() const { return static_cast<std::size_t>(ir::product(node_.shape).value()); }

  std::optional<std::vector<Number>> tabulate(ElementAt at) const {
    std::vector<Number> all(count());
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto value = (this->*at)(index_at(static_cast<std::int64_t>(i), node_.shape));
      if (!value) return std::nullopt;
      all[i] = *value;
    }
    return all;
  }

  std::optional<Number> mapped(const Dims& index) const {
    std::vector<Number> arguments;
    arguments.reserve(operands_.size());
    for (const Node* operand : operands_) arguments.push_back(element(*operand, index));
    return applied(node_.op, arguments);
  }

  std::optional<Number> permuted(const Dims& index) const {
    Dims source(index.size());
    for (std::size_t i = 0; i < index.size(); ++i) source[node_.axes[i]] = index[i];
    return element(*operands_[0], source);
  }

  /// Gives nothing where the position depends on a named size, or may be out of range.
  std::optional<Number> sliced(const Dims& index) const {
    Dims source(index.size());
    for (std::size_t i = 0; i < index.size(); ++i) {
      const Size position = node_.sizes[i] + Size(index[i]) * node_.steps[i];
      if (!position.is_constant() || position.value() < 0 ||
          !ir::provably_le(position + 1, graph_[node_.operands[0]].shape[i])) {
        return std::nullopt;
      }
      source[i] = position.value();
    }
    return element(*operands_[0], source);
  }

  std::optional<std::vector<Number>> reduced() const {
    const Shape& shape = graph_[node_.operands[0]].shape;
    if (!is_small(shape)) return std::nullopt;
    std::vector<Number> all(count());
    std::vector<bool> started(all.size());
    for (std::int64_t i = 0; i < ir::product(shape).value(); ++i) {
      const Dims index = index_at(i, shape);
      const std::int64_t row = linear_at(index, node_.shape);
      std::optional<Number> next = element(*operands_[0], index);
      if (started[row]) {
        next = applied(ir::combining_op(node_.reduction), {all[row], *next});
      }
      if (!next) return std::nullopt;
      all[row] = *next;
      started[row] = true;
    }
    return all;
  }

  /// Evaluates one scalar op. An infinite operand may give an infinite result, as in a mask. Any
  /// other NaN or infinity, among the operands or in the result, stops the folding, since a guard
  /// must see it.
  std::optional<Number> applied(ir::ScalarOp op, const std::vector<Number>& arguments) const {
    const Number result = ir::evaluate(op, operands_.back()->dtype, node_.dtype, arguments);
    const double stored = is_float(node_.dtype) ? ir::round_to(node_.dtype, result.real) : 0;
    const auto any = [&](bool (*test)(double)) {
      return std::ranges::any_of(arguments, [&](Number x) { return test(x.real); });
    };
    if (std::isnan(stored) || any(std::isnan) || (std::isinf(stored) && !any(std::isinf))) {
      return std::nullopt;
    }
    // A kernel would keep this result in f32 even if its type is f16 or bf16, whereas a constant
    // holds it rounded to that type. So it is folded only if that rounding changes nothing.
    if (is_float(node_.dtype) && stored != ir::round_to(f32, result.real)) return std::nullopt;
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
  if (!is_small(node.shape)) return std::nullopt;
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

}  // namespace andon::codegen
