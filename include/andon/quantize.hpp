// Quantised tensors. Any float weight can be bound to one of its shape; see docs/quantisation.md.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "andon/tensor.hpp"

namespace andon {

/// Rounds finite floats to "q8_0" or "q4_0", by blocks of 32 along the last axis.
Tensor quantize(const Tensor& values, std::string_view format);

/// The tensor `scales * (codes - zero_points)`, where each `group` of consecutive elements along
/// the last axis shares a scale and a zero point. A `group` of 0 is that whole axis.
///
/// `codes` and `zero_points` are both i8 or both u8, with values that fit `bits`, which is 4 or 8.
/// `scales` and `zero_points` broadcast to the shape of `codes` with one entry for each group along
/// the last axis. If `zero_points` is not defined, they are 0.
Tensor from_codes(const Tensor& codes, const Tensor& scales, const Tensor& zero_points = {},
                  int bits = 8, std::int64_t group = 0);

/// Views the caller's blocks, which lie row after row as in a GGUF file. `shape` counts elements.
/// `owner` is held as long as any copy of the tensor lives.
Tensor from_blocks(std::span<const std::byte> blocks, std::string_view format, Dims shape,
                   std::shared_ptr<const void> owner = {});
/// A quantised tensor's blocks, as `from_blocks` takes them.
std::span<const std::byte> blocks_of(const Tensor& quantized);

/// The names of the block formats: "q4_0", "q4_k" and so on.
std::vector<std::string> quantization_formats();

}  // namespace andon
