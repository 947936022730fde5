// Single elements of a quantised weight, and the error of rounding a product's other operand.
#pragma once

#include <span>
#include <vector>

#include "engine/guards/elements/error_bounds.hpp"
#include "engine/guards/elements/sized_graph.hpp"

namespace andon::engine::guards {

/// The elements of `range` in a weight of type `dtype`. Only the blocks that hold them are read.
std::vector<BoundedValue> quantized_values(const Tensor& weight, DType dtype,
                                           const ElementRange& range);

/// `operand`, which starts a block, with the error of ir::ByteOperand::rounded added.
std::vector<BoundedValue> rounded_to_bytes(std::span<const BoundedValue> operand);

}  // namespace andon::engine::guards
