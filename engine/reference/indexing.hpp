// Index arithmetic on tensors whose sizes are known, for the interpreter and the diagnosis.
#pragma once

#include <cstddef>
#include <cstdint>

#include "andon/tensor.hpp"
#include "ir/graph/graph.hpp"

namespace andon::engine::reference {

std::int64_t element_count(const Dims& shape);
/// The index of the element that comes `position`-th in row-major order.
Dims unflatten(std::int64_t position, const Dims& shape);
std::int64_t dot(const Dims& index, const Dims& strides);

/// Where the elements of an array lie in memory: index i is at `offset + dot(i, strides)`.
struct StridedLayout {
  Dims strides;
  std::int64_t offset = 0;
};

/// The layout of a permute, a broadcast or a slice, given its operand's layout. A reshape has none
/// in general.
StridedLayout through_view(const ir::Graph& graph, const ir::Node& view,
                           const StridedLayout& operand, const SizeValues& sizes);

/// Visits the offsets of a strided array in row-major order.
class Cursor {
 public:
  Cursor(Dims shape, StridedLayout layout);

  /// Returns the current element's offset and moves to the next one. After the last it starts
  /// again.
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
  StridedLayout at_;
};

}  // namespace andon::engine::reference
