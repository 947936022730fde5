#include "runtime/reference/indexing.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/checked.hpp"

namespace andon::runtime::reference {

std::int64_t element_count(const Dims& shape) {
  return std::ranges::count(shape, 0) > 0 ? 0 : ir::checked_product(shape);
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

Placement through_view(const ir::Graph& graph, const ir::Node& view, const Placement& operand,
                       const SizeValues& sizes) {
  Placement result = operand;
  for (std::size_t axis = 0; axis < result.strides.size(); ++axis) {
    std::int64_t& stride = result.strides[axis];
    if (view.kind == ir::NodeKind::permute) {
      stride = operand.strides[view.axes[axis]];
    } else if (view.kind == ir::NodeKind::slice) {
      result.offset += view.sizes[axis].evaluate(sizes) * stride;
      // A step that is never taken may be too large to multiply.
      if (view.shape[axis].evaluate(sizes) > 1) stride *= view.steps[axis];
    } else if (graph[view.operands[0]].shape[axis] == 1) {
      stride = 0;
    }
  }
  return result;
}

Cursor::Cursor(Dims shape, Placement placement)
    : shape_(std::move(shape)), index_(shape_.size()), at_(std::move(placement)) {}

}  // namespace andon::runtime::reference
