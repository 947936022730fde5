// Facts about, and walks over, strided memory.
#pragma once

#include <cstdint>

#include "andon/tensor.hpp"

namespace andon::runtime {

Dims row_major_strides(const Dims& shape);

/// The elements [low, high) that a view reaches, counted from its first. Empty when it has none.
struct Reach {
  std::int64_t low = 0;
  std::int64_t high = 0;
};
Reach reach(const Dims& shape, const Dims& strides);

/// Whether the two spans of memory meet. Interleaved views count as overlapping.
bool overlap(const Tensor& a, const Tensor& b);
/// False when two indices may name one element.
bool has_distinct_elements(const Tensor& tensor);

/// Copies between host tensors of one shape that don't overlap, converting as `cast` does.
void copy_elements(const Tensor& to, const Tensor& from);

}  // namespace andon::runtime
