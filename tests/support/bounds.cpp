#include "tests/support/bounds.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>

#include "codegen/passes/patterns.hpp"
#include "support/strings.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

using ir::NodeId;
using ir::NodeKind;
using ir::Reduction;
using ir::ScalarOp;

std::int64_t product(const Dims& shape, std::size_t from = 0) {
  const std::span rest = std::span(shape).subspan(from);
  return std::accumulate(rest.begin(), rest.end(), std::int64_t{1}, std::multiplies<>());
}

Dims dense_strides(const Dims& shape) {
  Dims strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(product(shape, axis + 1));
  }
  return strides;
}

ir::Number element(const void* data, std::int64_t offset, DType dtype) {
  return ir::load_number(static_cast<const std::byte*>(data) + offset * size_of(dtype), dtype);
}

bool is_computed(const ir::Graph& graph, NodeId id) {
  while (ir::is_view(graph[id].kind)) id = graph[id].operands[0];
  return !ir::is_leaf(graph[id].kind);
}

/// Whether `id` is an `exp`, perhaps divided, zeroed or cast, as attention's probabilities are.
bool may_be_probabilities(const ir::Graph& graph, NodeId id) {
  const ir::Node& node = graph[id];
  using enum ScalarOp;
  if (is_map(node, where)) {
    return may_be_probabilities(graph, node.operands[1]) ||
           may_be_probabilities(graph, node.operands[2]);
  }
  if (ir::is_view(node.kind) || codegen::is_map_of(node, {cast, div, mul})) {
    return may_be_probabilities(graph, node.operands[0]);
  }
  return is_map(node, exp);
}

/// Whether `cast` rounds a product, perhaps scaled, to the type of its operands. Attention's scores
/// go without that rounding; docs/architecture.md.
bool rounds_scaled_product(const ir::Graph& graph, const ir::Node& cast) {
  NodeId id = codegen::behind_views(graph, cast.operands[0]);
  while (codegen::is_map_of(graph[id], {ScalarOp::mul, ScalarOp::div}) &&
         codegen::uniform_value(graph, graph[id].operands[1])) {
    id = codegen::behind_views(graph, graph[id].operands[0]);
  }
  return graph[id].kind == NodeKind::contract && graph[graph[id].operands[0]].dtype == cast.dtype;
}

/// One row of a reduction or a scan.
class Folder {
 public:
  Folder(Reduction reduction, DType dtype) : reduction_(reduction), dtype_(dtype) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (reduction == Reduction::sum) return;
    const bool lowest = reduction == Reduction::max;
    value_ = Range::of(ir::convert({.real = lowest ? -kInfinity : kInfinity}, f32, dtype), dtype);
  }

  void add(const Range& term) {
    if (sums_floats()) {
      sum_.add(term);
    } else {
      value_ = map_ranges(op(), dtype_, dtype_, std::array{value_, term});
    }
  }

  Range result() const { return sums_floats() ? maybe_rounded(sum_.result(), dtype_) : value_; }

 private:
  bool sums_floats() const { return reduction_ == Reduction::sum && is_float(dtype_); }
  ScalarOp op() const {
    switch (reduction_) {
      case Reduction::sum: return ScalarOp::add;
      case Reduction::max: return ScalarOp::maximum;
      case Reduction::min: return ScalarOp::minimum;
    }
    unhandled_enumerator();
  }

  Reduction reduction_;
  DType dtype_;
  Range value_;
  RangeSum sum_;
};

/// Where a dense tensor's lines along one axis lie.
struct Lines {
  Lines(Dims shape, int axis) {
    const Dims strides = dense_strides(shape);
    step = strides[axis];
    length = std::exchange(shape[axis], 1);
    starts = element_offsets(shape, strides);
  }
  std::int64_t at(std::size_t line, std::int64_t i) const { return starts[line] + i * step; }

  std::vector<std::int64_t> starts;
  std::int64_t step = 0;
  std::int64_t length = 0;
};

/// Whether `a` is surely below `b`, with NaN as the largest.
bool is_below(const Range& a, const Range& b, DType dtype) {
  if (!is_float(dtype)) return a.is_known() && b.is_known() && a.integer < b.integer;
  return !a.nan && (b.only_nan() || a.high < b.low);
}

bool is_tied(const Range& a, const Range& b) {
  return a.is_known() && b.is_known() && a.low == b.low && a.integer == b.integer && a.nan == b.nan;
}

}  // namespace

Dims Bounds::shape(NodeId id) const {
  Dims dims;
  for (const Size& size : graph_[id].shape) dims.push_back(size.evaluate(options_.sizes));
  return dims;
}

const Bounds::Ranges& Bounds::of(NodeId id) {
  if (const auto found = ranges_.find(id); found != ranges_.end()) return found->second;
  Ranges ranges = compute(id);
  for (Range& range : ranges) {
    if (range.identity == 0) range.identity = ++identities_;
  }
  return ranges_[id] = std::move(ranges);
}

bool Bounds::all_finite() const {
  return std::ranges::all_of(ranges_, [](const auto& node) {
    return std::ranges::all_of(node.second, &Range::is_finite);
  });
}

testing::AssertionResult Bounds::hold(NodeId id, const Tensor& tensor) {
  const Ranges& ranges = of(id);
  const std::vector<std::int64_t> offsets = element_offsets(tensor.shape(), tensor.strides());
  const DType dtype = tensor.dtype();
  std::int64_t wrong = 0;
  std::string shown;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const ir::Number value = element(tensor.data(), offsets[i], dtype);
    if (ranges.at(i).holds(value, dtype) || ++wrong > 4) continue;
    shown += cat("\n  element ", i, " is ", Range::of(value, dtype).to_string(dtype),
                 ", and should be ", ranges[i].to_string(dtype));
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << cat(wrong, " of ", tensor.shape(), " are wrong", shown);
}

Bounds::Ranges Bounds::compute(NodeId id) {
  const ir::Node& node = graph_[id];
  switch (node.kind) {
    case NodeKind::guard:
    case NodeKind::reshape: return of(node.operands[0]);
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice: return view(id);
    case NodeKind::map: return map(node);
    case NodeKind::gather: return gather(id);
    case NodeKind::concat: return concat(id);
    case NodeKind::window: return window(id);
    case NodeKind::update_slice: return update_slice(id);
    case NodeKind::scatter: return scatter(id);
    case NodeKind::argsort: return argsort(id);
    case NodeKind::reduce:
    case NodeKind::scan: return fold(id);
    case NodeKind::contract: return contract(id);
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota: return leaf(id);
  }
  unhandled_enumerator();
}

Bounds::Ranges Bounds::leaf(NodeId id) const {
  const ir::Node& node = graph_[id];
  Ranges ranges;
  if (node.kind == NodeKind::size || node.kind == NodeKind::iota) {
    for (std::int64_t i = 0, count = product(shape(id)); i < count; ++i) {
      const std::int64_t n =
          node.kind == NodeKind::iota ? i : node.sizes[0].evaluate(options_.sizes);
      const ir::Number number = is_float(node.dtype) ? ir::Number{.real = static_cast<double>(n)}
                                                     : ir::convert({.integer = n}, i64, node.dtype);
      const Range exact = Range::of(number, node.dtype);
      ranges.push_back(maybe_rounded(exact, node.dtype));
    }
    return ranges;
  }
  Tensor tensor =
      node.kind == NodeKind::constant
          ? Tensor::wrap(node.data->data(), node.dtype, shape(id))
          : (node.kind == NodeKind::input ? inputs_ : graph_.weight_values).at(node.name);
  if (!tensor.quantization().empty()) tensor = tensor.astype(node.dtype);
  for (const std::int64_t offset : element_offsets(tensor.shape(), tensor.strides())) {
    ranges.push_back(Range::of(element(tensor.data(), offset, node.dtype), node.dtype));
  }
  return ranges;
}

Bounds::Ranges Bounds::view(NodeId id) {
  const ir::Node& node = graph_[id];
  const Dims from = shape(node.operands[0]);
  const Dims dense = dense_strides(from);
  Dims strides = dense;
  std::int64_t start = 0;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (node.kind == NodeKind::permute) {
      strides[axis] = dense[node.axes[axis]];
    } else if (node.kind == NodeKind::slice) {
      start += node.sizes[axis].evaluate(options_.sizes) * dense[axis];
      strides[axis] *= node.steps[axis];
    } else if (from[axis] == 1) {
      strides[axis] = 0;
    }
  }
  const Ranges& x = of(node.operands[0]);
  Ranges ranges;
  for (const std::int64_t offset : element_offsets(shape(id), strides)) {
    ranges.push_back(x.at(start + offset));
  }
  return ranges;
}

Bounds::Ranges Bounds::map(const ir::Node& node) {
  std::vector<const Ranges*> operands;
  operands.reserve(node.operands.size());
  for (const NodeId operand : node.operands) operands.push_back(&of(operand));
  const DType operand_type = graph_[node.operands.back()].dtype;
  // A product may read a quantised weight's values without rounding them; docs/quantisation.md.
  const ir::Node& first = graph_[node.operands[0]];
  const bool is_quantized =
      first.kind == NodeKind::weight && !graph_.weight_values.at(first.name).quantization().empty();
  const bool may_stay_exact = node.op == ScalarOp::cast && is_float(node.dtype) &&
                              (is_quantized || rounds_scaled_product(graph_, node));
  Ranges ranges(operands[0]->size());
  Ranges elements(operands.size());
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    for (std::size_t j = 0; j < operands.size(); ++j) elements[j] = (*operands[j])[i];
    ranges[i] = may_stay_exact ? maybe_rounded(elements[0], node.dtype)
                               : map_ranges(node.op, operand_type, node.dtype, elements);
  }
  return ranges;
}

Bounds::Ranges Bounds::gather(NodeId id) {
  const ir::Node& node = graph_[id];
  const Ranges& x = of(node.operands[0]);
  const Ranges& indices = of(node.operands[1]);
  const Dims from = shape(node.operands[0]);
  const std::int64_t length = from[node.axes[0]];
  Dims strides = dense_strides(from);
  const std::int64_t stride = std::exchange(strides[node.axes[0]], 0);
  Ranges ranges;
  for (const std::int64_t offset : element_offsets(shape(id), strides)) {
    const Range& index = indices[ranges.size()];
    ranges.push_back(index.is_known() ? x.at(offset + (index.integer + length) % length * stride)
                                      : Range::anything(node.dtype));
  }
  return ranges;
}

Bounds::Ranges Bounds::window(NodeId id) {
  const ir::Node& node = graph_[id];
  const Ranges& x = of(node.operands[0]);
  const Range fill = of(node.operands[1]).at(0);
  const Dims whole = shape(id);
  const auto axis = static_cast<std::size_t>(node.axes[0]);
  const std::int64_t length = shape(node.operands[0])[axis];
  const std::int64_t inner = product(whole, axis + 2);
  const std::int64_t start = node.sizes[0].evaluate(options_.sizes);
  Ranges ranges;
  for (std::int64_t i = 0, count = product(whole); i < count; ++i) {
    const std::int64_t tap = i / inner % whole[axis + 1];
    const std::int64_t place = i / inner / whole[axis + 1];
    const std::int64_t at = start + place % whole[axis] * node.steps[0] + tap * node.steps[1];
    const bool inside = at >= 0 && at < length;
    ranges.push_back(inside ? x.at((place / whole[axis] * length + at) * inner + i % inner) : fill);
  }
  return ranges;
}

Bounds::Ranges Bounds::concat(NodeId id) {
  const ir::Node& node = graph_[id];
  const Dims whole = shape(id);
  const Dims strides = dense_strides(whole);
  Ranges ranges(product(whole));
  std::int64_t start = 0;
  for (const NodeId part : node.operands) {
    auto next = of(part).begin();
    for (const std::int64_t offset : element_offsets(shape(part), strides)) {
      ranges.at(start + offset) = *next++;
    }
    start += shape(part)[node.axes[0]] * strides[node.axes[0]];
  }
  return ranges;
}

Bounds::Ranges Bounds::update_slice(NodeId id) {
  const ir::Node& node = graph_[id];
  const Dims strides = dense_strides(shape(id));
  const std::int64_t start = node.sizes[0].evaluate(options_.sizes) * strides[node.axes[0]];
  Ranges ranges = of(node.operands[0]);
  auto next = of(node.operands[1]).begin();
  for (const std::int64_t offset : element_offsets(shape(node.operands[1]), strides)) {
    ranges.at(start + offset) = *next++;
  }
  return ranges;
}

Bounds::Ranges Bounds::scatter(NodeId id) {
  const ir::Node& node = graph_[id];
  Ranges ranges = of(node.operands[0]);
  const Ranges& indices = of(node.operands[1]);
  const Ranges& values = of(node.operands[2]);
  const Lines targets(shape(id), node.axes[0]);
  const Lines sources(shape(node.operands[1]), node.axes[0]);
  for (std::size_t line = 0; line < sources.starts.size(); ++line) {
    for (std::int64_t i = 0; i < sources.length; ++i) {
      const Range& index = indices[sources.at(line, i)];
      if (!index.is_known()) {
        for (std::int64_t j = 0; j < targets.length; ++j) {
          ranges[targets.at(line, j)] = Range::anything(node.dtype);
        }
        continue;
      }
      Range& target =
          ranges.at(targets.at(line, (index.integer + targets.length) % targets.length));
      const Range& value = values[sources.at(line, i)];
      target = node.adds
                   ? map_ranges(ScalarOp::add, node.dtype, node.dtype, std::array{target, value})
                   : value;
    }
  }
  return ranges;
}

// A position's rank is known if its key surely comes before or after each of the others.
Bounds::Ranges Bounds::argsort(NodeId id) {
  const ir::Node& node = graph_[id];
  const DType dtype = graph_[node.operands[0]].dtype;
  const Ranges& keys = of(node.operands[0]);
  const Lines sources(shape(node.operands[0]), node.axes[0]);
  const Lines ranks(shape(id), node.axes[0]);
  Ranges ranges(product(shape(id)), Range::anything(i64));
  for (std::size_t line = 0; line < sources.starts.size(); ++line) {
    const auto precedes = [&](std::int64_t i, std::int64_t j) {
      const Range& a = keys[sources.at(line, i)];
      const Range& b = keys[sources.at(line, j)];
      if (is_tied(a, b)) return i < j;
      return node.descending ? is_below(b, a, dtype) : is_below(a, b, dtype);
    };
    for (std::int64_t i = 0; i < sources.length; ++i) {
      std::int64_t before = 0;
      std::int64_t after = 0;
      for (std::int64_t j = 0; j < sources.length; ++j) {
        before += precedes(j, i) ? 1 : 0;
        after += precedes(i, j) ? 1 : 0;
      }
      if (before + after + 1 < sources.length || before >= ranks.length) continue;
      ranges[ranks.at(line, before)] = Range::of({.integer = i}, i64);
    }
  }
  return ranges;
}

Bounds::Ranges Bounds::fold(NodeId id) {
  const ir::Node& node = graph_[id];
  const bool scans = node.kind == NodeKind::scan;
  const Ranges& x = of(node.operands[0]);
  Dims across = shape(node.operands[0]);
  const Dims strides = dense_strides(across);
  Dims along(across.size(), 1);
  for (const int axis : node.axes) std::swap(along[axis], across[axis]);
  const std::vector<std::int64_t> row = element_offsets(along, strides);

  Ranges ranges(scans ? x.size() : 0);
  for (const std::int64_t start : element_offsets(across, strides)) {
    Folder folder(scans ? Reduction::sum : node.reduction, node.dtype);
    for (const std::int64_t offset : row) {
      folder.add(x[start + offset]);
      if (scans) ranges[start + offset] = folder.result();
    }
    if (!scans) ranges.push_back(folder.result());
  }
  return ranges;
}

Bounds::Ranges Bounds::contract(NodeId id) {
  const ir::Node& node = graph_[id];
  DType unit = graph_[node.operands[0]].dtype;
  if (unit == f32 && options_.precision != Precision::exact) {
    unit = options_.precision == Precision::f16 ? f16 : bf16;
  }
  const auto operand = [&](std::size_t i) {
    Ranges ranges = of(node.operands[i]);
    // Attention rounds its probabilities before it divides them, and not where the graph does.
    const bool may_move = i == 0 ? is_computed(graph_, node.operands[0])
                                 : may_be_probabilities(graph_, node.operands[1]);
    for (Range& range : ranges) {
      range = may_move ? with_rounding_error(range, unit) : maybe_rounded(range, unit);
      // Among f16's subnormals, the error of that rounding no longer shrinks with the value.
      if (may_move && unit == f16 && !range.only_nan()) {
        if (std::abs(range.low) < 0x1p-14) range.low -= 0x1p-25;
        if (std::abs(range.high) < 0x1p-14) range.high += 0x1p-25;
      }
    }
    return ranges;
  };
  const Ranges a = operand(0);
  const Ranges b = operand(1);
  const Dims result = shape(id);
  const std::int64_t m = result[result.size() - 2];
  const std::int64_t n = result.back();
  const std::int64_t depth = shape(node.operands[0]).back();
  Ranges ranges;
  for (std::int64_t i = 0, count = product(result); i < count; ++i) {
    const std::int64_t row = i / n;
    RangeSum sum;
    for (std::int64_t k = 0; k < depth; ++k) {
      sum.add_product(a[row * depth + k], b[(row / m * depth + k) * n + i % n]);
    }
    ranges.push_back(maybe_rounded(sum.result(), node.dtype));
  }
  return ranges;
}

}  // namespace andon::test
