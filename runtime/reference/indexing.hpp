// Positions of elements at concrete sizes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "andon/tensor.hpp"
#include "ir/graph.hpp"

namespace andon::runtime::reference {

std::int64_t element_count(const Dims& shape);
/// The index of the element that comes `position`-th in row-major order.
Dims unflatten(std::int64_t position, const Dims& shape);
std::int64_t dot(const Dims& index, const Dims& strides);

/// Element i is at `offset + dot(i, strides)`.
struct Placement {
  Dims strides;
  std::int64_t offset = 0;
};

/// Where the elements of a permute, a broadcast or a slice lie, given where its operand's do.
Placement through_view(const ir::Graph& graph, const ir::Node& view, const Placement& operand,
                       const SizeValues& sizes);

/// Visits the offsets of a strided array in row-major order.
class Cursor {
 public:
  Cursor(Dims shape, Placement placement);

  /// The current element's offset. Moves on to the next, and from the last to the first.
  std::int64_t next() {
    const std::int64_t current = at_.offset;
    for (std::size_t axis = shape_.size(); axis-- > 0;) {
      if (++index_[axis] < shape_[axis]) {
        at_.offset += at_.strides[axis];
        break;
      }
      at_.offset -= (shape_[axis] - 1) * at_.strides[axis];
      index_[axis] = 0;
    }
    return current;
  }

 private:
  Dims shape_;
  Dims index_;
  Placement at_;
};

}  // namespace andon::runtime::reference
