// What a plan assumes about the memory of the caller's inputs and outputs. A call whose tensors
// have other layouts gets a plan of its own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "andon/tensor.hpp"

namespace andon::codegen {

/// Strides of 0 and 1 are compiled into the kernels. Any other is passed to them at run time.
enum class StrideClass : std::uint8_t { zero, one, other };

/// The layout of one input or output.
struct Layout {
  /// One for each axis, or empty for a row-major tensor. A stride of class `other` becomes a named
  /// size of the plan, called `stride_name(port, axis)`.
  std::vector<StrideClass> strides{};
  bool aligned = true;  ///< Whether the tensor's address is a multiple of 16.
  /// For a tensor that is dense but not row-major, as a transposed one is: its axes from the
  /// innermost out. Its strides are then products of its sizes, so loops over it can be merged.
  std::vector<int> dense_order{};
  bool operator==(const Layout&) const = default;
};

/// The name of the size that holds a stride. `port` numbers the inputs first, then the outputs.
std::string stride_name(int port, int axis);

/// Sets `order` as Layout::dense_order has it, or empties it if the tensor has gaps or overlaps.
void find_dense_order(const Dims& shape, const Dims& strides, std::vector<int>& order);

/// For each layout, its last axis of stride 1; or -1 if it has none, or is row-major.
std::vector<int> contiguous_axes(const std::vector<Layout>& layouts);

}  // namespace andon::codegen
