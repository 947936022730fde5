#include "engine/reference/indexing.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::engine::reference {

using ir::NodeKind;

std::int64_t element_count(const Dims& shape) {
  return std::ranges::count(shape, 0) > 0 ? 0 : checked_product(shape);
}

Dims unflatten(std::int64_t position, const Dims& shape) {
  Dims index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0 && position != 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

std::int64_t dot(const Dims& index, const Dims& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
}

StridedLayout through_view(const ir::Graph& graph, const ir::Node& view,
                           const StridedLayout& operand, const SizeValues& sizes) {
  StridedLayout result = operand;
  for (std::size_t axis = 0; axis < result.strides.size(); ++axis) {
    std::int64_t& stride = result.strides[axis];

    switch (view.kind) {
      case NodeKind::permute: stride = operand.strides[view.axes[axis]]; break;
      case NodeKind::slice:
        result.offset += view.sizes[axis].evaluate(sizes) * stride;
        // With one element the step is never taken, and it may be too large to multiply by.
        if (view.shape[axis].evaluate(sizes) > 1) stride *= view.steps[axis];
        break;
      case NodeKind::broadcast:
        if (graph[view.operands[0]].shape[axis] == 1) stride = 0;
        break;
      case NodeKind::input:
      case NodeKind::weight:
      case NodeKind::constant:
      case NodeKind::size:
      case NodeKind::iota:
      case NodeKind::reshape:
      case NodeKind::map:
      case NodeKind::gather:
      case NodeKind::concat:
      case NodeKind::window:
      case NodeKind::update_slice:
      case NodeKind::scatter:
      case NodeKind::argsort:
      case NodeKind::reduce:
      case NodeKind::scan:
      case NodeKind::contract:
      case NodeKind::guard: ensure(false, ir::primitive_name(view), " is not a strided view");
    }
  }
  return result;
}

Cursor::Cursor(Dims shape, StridedLayout layout)
    : shape_(std::move(shape)), index_(shape_.size()), at_(std::move(layout)) {}

}  // namespace andon::engine::reference
