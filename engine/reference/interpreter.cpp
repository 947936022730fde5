#include "engine/reference/interpreter.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <numeric>
#include <utility>

#include "engine/reference/indexing.hpp"
#include "engine/reference/semantics.hpp"
#include "runtime/strided.hpp"
#include "support/interrupt.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using namespace reference;
using ir::Node;
using ir::NodeId;
using ir::NodeKind;
using ir::Number;

/// A node's value. A view shares the storage of its operand.
struct Array {
  DType dtype = f32;
  Dims shape;
  StridedLayout layout;
  /// Each element is an integer, or the bits of a double.
  std::shared_ptr<std::vector<std::int64_t>> storage;

  static Array dense(DType dtype, const Dims& shape) {
    return {dtype, shape, StridedLayout{runtime::row_major_strides(shape)},
            std::make_shared<std::vector<std::int64_t>>(element_count(shape))};
  }

  std::int64_t size() const { return element_count(shape); }
  Cursor cursor() const { return {shape, layout}; }

  /// A cursor for which `axes` are the innermost loops.
  Cursor cursor_along(const std::vector<int>& axes) const {
    Dims order;
    StridedLayout reordered{.offset = layout.offset};
    for (const bool inner : {false, true}) {
      for (int axis = 0; std::cmp_less(axis, shape.size()); ++axis) {
        if ((std::ranges::count(axes, axis) > 0) != inner) continue;
        order.push_back(shape[axis]);
        reordered.strides.push_back(layout.strides[axis]);
      }
    }
    return {order, reordered};
  }

  Number get(std::int64_t offset) const {
    const std::int64_t bits = (*storage)[offset];
    return is_float(dtype) ? Number{.real = std::bit_cast<double>(bits)} : Number{.integer = bits};
  }

  void set(std::int64_t offset, Number value) const {
    (*storage)[offset] =
        is_float(dtype) ? std::bit_cast<std::int64_t>(in_f32_range(value.real)) : value.integer;
  }
};

Array read(const Tensor& tensor) {
  Array result = Array::dense(tensor.dtype(), tensor.shape());
  const auto* data = static_cast<const std::byte*>(tensor.data());
  Cursor from(tensor.shape(), {tensor.strides()});
  for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
    result.set(i, ir::load_number(data + from.next() * size_of(result.dtype), result.dtype));
  }
  return result;
}

void write(const Array& array, const Tensor& tensor) {
  auto* data = static_cast<std::byte*>(tensor.data());
  Cursor from = array.cursor();
  Cursor to(tensor.shape(), {tensor.strides()});
  for (std::int64_t left = array.size(); left > 0; --left) {
    ir::store_number(data + to.next() * size_of(tensor.dtype()), tensor.dtype(),
                     array.get(from.next()));
  }
}

void copy(const Array& source, const Array& target, Cursor to) {
  Cursor from = source.cursor();
  for (std::int64_t left = source.size(); left > 0; --left) {
    target.set(to.next(), source.get(from.next()));
  }
}

Array reshape(const Array& x, const Dims& shape) {
  if (x.layout.strides == runtime::row_major_strides(x.shape)) {
    return {x.dtype, shape, {runtime::row_major_strides(shape), x.layout.offset}, x.storage};
  }
  Array result = Array::dense(x.dtype, shape);
  copy(x, result, result.cursor());
  return result;
}

/// The integers from `first` on, as the elements of an array.
Array count_from(std::int64_t first, DType dtype, const Dims& shape) {
  Array result = Array::dense(dtype, shape);
  for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
    result.set(i, from_integer(first + i, dtype));
  }
  return result;
}

void fill(std::vector<double>& values, const Array& x, Cursor& from) {
  for (double& value : values) value = x.get(from.next()).real;
}

/// Computes each row of the result as a sum of scaled rows of b, so that the inner loop reads
/// memory in order.
Array contract(const Array& a, const Array& b, Array result) {
  const std::int64_t count = result.size();
  if (count == 0) return result;
  const std::int64_t m = a.shape[a.shape.size() - 2];
  const std::int64_t k = a.shape.back();
  const std::int64_t n = b.shape.back();
  std::vector<double> a_row(k);
  std::vector<double> b_matrix(k * n);
  std::vector<double> sums(n);
  Cursor from_a = a.cursor();
  Cursor from_b = b.cursor();
  for (std::int64_t row = 0; row < count / n; ++row) {
    if (row % m == 0) fill(b_matrix, b, from_b);
    fill(a_row, a, from_a);
    std::ranges::fill(sums, 0.0);
    for (std::int64_t i = 0; i < k; ++i) {
      const double scale = a_row[i];
      for (std::int64_t j = 0; j < n; ++j) sums[j] += scale * b_matrix[i * n + j];
    }
    for (std::int64_t j = 0; j < n; ++j) result.set(row * n + j, {.real = sums[j]});
  }
  return result;
}

class Interpreter {
 public:
  Interpreter(const ir::Graph& graph, const SizeValues& sizes, std::span<const Tensor> inputs,
              std::span<const Tensor> weights)
      : graph_(graph), sizes_(sizes), ports_(graph.nodes.size()), values_(graph.nodes.size()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) ports_[graph.inputs[i]] = &inputs[i];
    for (std::size_t i = 0; i < weights.size(); ++i) ports_[graph.weights[i]] = &weights[i];
  }

  /// Computes what `roots` need, and frees every other value after its last use.
  std::vector<Array> run(std::span<const NodeId> roots) {
    std::vector<int> uses(graph_.nodes.size());
    for (const NodeId root : roots) ++uses[root];
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (uses[id] == 0) continue;
      for (const NodeId operand : graph_[id].operands) ++uses[operand];
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (uses[id] == 0) continue;
      check_interrupt();
      values_[id] = compute(id);
      for (const NodeId operand : graph_[id].operands) {
        if (--uses[operand] == 0) values_[operand] = {};
      }
    }
    std::vector<Array> results;
    for (const NodeId root : roots) results.push_back(values_[root]);
    return results;
  }

 private:
  const Array& operand(const Node& node, std::size_t i) const { return values_[node.operands[i]]; }

  Array compute(NodeId id) const {
    const Node& node = graph_[id];
    const Dims shape = ir::concrete(node.shape, sizes_);
    switch (node.kind) {
      case NodeKind::input: return read(*ports_[id]);
      case NodeKind::weight: return read(ports_[id]->astype(node.dtype));  // It may be quantised.
      case NodeKind::constant: return read(Tensor::wrap(node.data->data(), node.dtype, shape));
      case NodeKind::size: return count_from(node.sizes[0].evaluate(sizes_), node.dtype, shape);
      case NodeKind::iota: return count_from(0, node.dtype, shape);
      case NodeKind::guard: return operand(node, 0);
      case NodeKind::reshape: return reshape(operand(node, 0), shape);
      case NodeKind::permute:
      case NodeKind::broadcast:
      case NodeKind::slice: {
        const Array& x = operand(node, 0);
        return {x.dtype, shape, through_view(graph_, node, x.layout, sizes_), x.storage};
      }
      case NodeKind::map: return map(node, Array::dense(node.dtype, shape));
      case NodeKind::gather: return gather(id, Array::dense(node.dtype, shape));
      case NodeKind::concat: return concat(node, Array::dense(node.dtype, shape));
      case NodeKind::window: return window(node, Array::dense(node.dtype, shape));
      case NodeKind::update_slice: return update_slice(node, Array::dense(node.dtype, shape));
      case NodeKind::scatter: return scatter(id, Array::dense(node.dtype, shape));
      case NodeKind::argsort: return argsort(node, Array::dense(node.dtype, shape));
      case NodeKind::reduce: return reduce(node, Array::dense(node.dtype, shape));
      case NodeKind::scan: return scan(node, Array::dense(node.dtype, shape));
      case NodeKind::contract:
        return contract(operand(node, 0), operand(node, 1), Array::dense(node.dtype, shape));
    }
    unhandled_enumerator();
  }

  // Each of these fills in `result`, which is row-major, and returns it.

  Array map(const Node& node, Array result) const {
    const MapEvaluator evaluator(graph_, node);
    const std::size_t arity = node.operands.size();
    std::vector<Cursor> from;
    from.reserve(arity);
    for (const NodeId id : node.operands) from.push_back(values_[id].cursor());
    std::array<Number, 3> operands{};
    for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
      for (std::size_t j = 0; j < arity; ++j) operands[j] = operand(node, j).get(from[j].next());
      result.set(i, evaluator(std::span(operands).first(arity)));
    }
    return result;
  }

  Array gather(NodeId id, Array result) const {
    const Node& node = graph_[id];
    const Array& x = operand(node, 0);
    const Array& indices = operand(node, 1);
    const int axis = node.axes[0];
    StridedLayout first = x.layout;
    const std::int64_t stride = std::exchange(first.strides[axis], 0);
    Cursor from(result.shape, first);
    Cursor from_indices = indices.cursor();
    for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
      const std::int64_t index = indices.get(from_indices.next()).integer;
      const std::optional<std::int64_t> along = resolve_index(node, index, x.shape[axis]);
      if (!along) raise_index_error(graph_, sizes_, id, i, index);
      result.set(i, x.get(from.next() + *along * stride));
    }
    return result;
  }

  Array concat(const Node& node, Array result) const {
    const int axis = node.axes[0];
    StridedLayout to = result.layout;
    for (const NodeId id : node.operands) {
      const Array& part = values_[id];
      copy(part, result, {part.shape, to});
      to.offset += part.shape[axis] * to.strides[axis];
    }
    return result;
  }

  Array window(const Node& node, Array result) const {
    const Array& x = operand(node, 0);
    const Array& fill = operand(node, 1);
    const int axis = node.axes[0];
    StridedLayout lines = x.layout;
    const std::int64_t stride = std::exchange(lines.strides[axis], 0);
    lines.strides.insert(lines.strides.begin() + axis, 0);
    StridedLayout positions{Dims(result.shape.size()), node.sizes[0].evaluate(sizes_)};
    std::ranges::copy(node.steps, positions.strides.begin() + axis);
    Cursor from(result.shape, lines);
    Cursor along(result.shape, positions);
    for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
      const std::int64_t line = from.next();
      const std::int64_t at = along.next();
      const bool inside = at >= 0 && at < x.shape[axis];
      result.set(i, inside ? x.get(line + at * stride) : fill.get(fill.layout.offset));
    }
    return result;
  }

  Array update_slice(const Node& node, Array result) const {
    const Array& values = operand(node, 1);
    copy(operand(node, 0), result, result.cursor());
    StridedLayout to = result.layout;
    to.offset += node.sizes[0].evaluate(sizes_) * to.strides[node.axes[0]];
    copy(values, result, {values.shape, to});
    return result;
  }

  Array scatter(NodeId id, Array result) const {
    const Node& node = graph_[id];
    const Array& indices = operand(node, 1);
    const Array& values = operand(node, 2);
    const int axis = node.axes[0];
    copy(operand(node, 0), result, result.cursor());
    StridedLayout first = result.layout;
    const std::int64_t stride = std::exchange(first.strides[axis], 0);
    Cursor to(indices.shape, first);
    Cursor from_indices = indices.cursor();
    Cursor from_values = values.cursor();
    for (std::int64_t i = 0, count = indices.size(); i < count; ++i) {
      const std::int64_t index = indices.get(from_indices.next()).integer;
      const std::optional<std::int64_t> along = resolve_index(node, index, result.shape[axis]);
      if (!along) raise_index_error(graph_, sizes_, id, i, index);
      const std::int64_t target = to.next() + *along * stride;
      Number value = values.get(from_values.next());
      if (node.adds) {
        value = ir::evaluate(ir::ScalarOp::add, node.dtype, node.dtype,
                             std::array{result.get(target), value});
      }
      result.set(target, value);
    }
    return result;
  }

  Array argsort(const Node& node, Array result) const {
    const Array& x = operand(node, 0);
    const std::int64_t kept = result.shape[node.axes[0]];
    Cursor from = x.cursor_along(node.axes);
    Cursor to = result.cursor_along(node.axes);
    for (std::int64_t left = result.size(); left > 0; left -= kept) {
      std::vector<Number> row(x.shape[node.axes[0]]);
      for (Number& value : row) value = x.get(from.next());
      std::vector<std::int64_t> order(row.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](std::int64_t a, std::int64_t b) {
        return sorts_before(node, x.dtype, row[a], row[b]);
      });
      for (std::int64_t i = 0; i < kept; ++i) result.set(to.next(), {.integer = order[i]});
    }
    return result;
  }

  Array reduce(const Node& node, Array result) const {
    const Array& x = operand(node, 0);
    const std::int64_t rows = result.size();
    const std::int64_t length = rows == 0 ? 0 : x.size() / rows;
    Cursor from = x.cursor_along(node.axes);
    for (std::int64_t row = 0; row < rows; ++row) {
      Accumulator accumulator(node.reduction, node.dtype);
      for (std::int64_t i = 0; i < length; ++i) accumulator.add(x.get(from.next()));
      result.set(row, accumulator.result());
    }
    return result;
  }

  Array scan(const Node& node, Array result) const {
    const Array& x = operand(node, 0);
    const std::int64_t length = x.shape[node.axes[0]];
    Cursor from = x.cursor_along(node.axes);
    Cursor to = result.cursor_along(node.axes);
    for (std::int64_t left = result.size(); left > 0; left -= length) {
      Accumulator accumulator(ir::Reduction::sum, node.dtype);
      for (std::int64_t i = 0; i < length; ++i) {
        accumulator.add(x.get(from.next()));
        result.set(to.next(), accumulator.result());
      }
    }
    return result;
  }

  const ir::Graph& graph_;
  const SizeValues& sizes_;
  std::vector<const Tensor*> ports_;
  std::vector<Array> values_;
};

}  // namespace

void interpret(const ir::Graph& graph, const SizeValues& sizes, std::span<const Tensor> inputs,
               std::span<const Tensor> weights, std::span<const Tensor> outputs) {
  std::vector<NodeId> roots;
  roots.reserve(graph.outputs.size());
  for (const ir::Output& output : graph.outputs) roots.push_back(output.node);
  const std::vector<Array> results = Interpreter(graph, sizes, inputs, weights).run(roots);
  for (std::size_t i = 0; i < results.size(); ++i) write(results[i], outputs[i]);
}

std::vector<Tensor> interpret_nodes(const ir::Graph& graph, const SizeValues& sizes,
                                    std::span<const Tensor> inputs, std::span<const Tensor> weights,
                                    std::span<const NodeId> nodes) {
  std::vector<Tensor> tensors;
  for (const Array& result : Interpreter(graph, sizes, inputs, weights).run(nodes)) {
    tensors.push_back(Tensor::empty(is_float(result.dtype) ? f32 : result.dtype, result.shape));
    write(result, tensors.back());
  }
  return tensors;
}

}  // namespace andon::engine
