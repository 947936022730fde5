// Strided tensors: which memory they cover, whether they overlap, and copies between them.
#pragma once

#include <cstdint>

#include "andon/tensor.hpp"

namespace andon::runtime {

Dims row_major_strides(const Dims& shape);
/// The index of the element that comes at `position` in row-major order.
Dims index_at(const Tensor& tensor, std::int64_t position);

/// The range [low, high) of element offsets that a view spans, relative to its element [0, ..., 0].
/// Negative strides make `low` negative. The range is empty if the view has no elements.
struct Reach {
  std::int64_t low = 0;
  std::int64_t high = 0;
};
Reach reach(const Dims& shape, const Dims& strides);

/// The bytes that a tensor spans, as addresses on the host or as offsets in its device allocation.
Reach byte_span(const Tensor& tensor);
/// Whether the two spans of memory meet. Interleaved views count as overlapping.
bool overlap(const Tensor& a, const Tensor& b);
/// Whether some byte belongs to an element of each. Interleaved views need not share any.
bool share_bytes(const Tensor& a, const Tensor& b);
/// Whether every index names a different element in memory.
bool has_distinct_elements(const Tensor& tensor);

/// Copies between host tensors of one shape that don't overlap, converting as `cast` does.
void copy_elements(const Tensor& to, const Tensor& from);

}  // namespace andon::runtime
