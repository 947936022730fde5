// Generates the GLSL that reads a quantised matrix, in the layout of ir/types/packed_blocks.hpp.
#pragma once

#include <string>

#include "codegen/vulkan/emit/glsl_text.hpp"
#include "ir/types/packed_blocks.hpp"

namespace andon::codegen::vulkan {

/// Adds these to `library`, for an aligned run of `lanes` elements, and gives their suffix X.
///
///     struct Run_X                        the run as it is stored, in a few registers
///     Run_X fetch_X(uint64_t matrix, Index row, Index position)
///     Run_X zeros_X(Index position)       a run whose values are all 0
///     void decode_X(Run_X stored, out float run[lanes])
///     void dequantize_X(uint64_t matrix, Index row, Index position, out float run[lanes])
///
/// With one lane, there is `float dequantize_X(matrix, row, position)`. With more, there is
///
///     float dot_X(Run_X stored, int bytes[lanes / 4], float sum)
///
/// which gives the run's dot product with signed bytes, whose sum is `sum`.
std::string define_packed_reader(Library& library, const ir::PackedBlocks& layout, int lanes);

}  // namespace andon::codegen::vulkan
