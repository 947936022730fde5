// What the library does with a quantised tensor's blocks.
#pragma once

#include "andon/tensor.hpp"
#include "ir/types/packed_blocks.hpp"

namespace andon::runtime {

/// What a quantised Tensor has besides its shape and its address.
struct Quantization {
  ir::BlockFormatPtr format;
  /// The blocks lie in a mapping of a file, and were never written. Their pages may then be dropped
  /// once they are repacked, since reading them brings them back.
  bool is_mapped = false;
};

/// As `from_blocks`.
Tensor wrap_blocks(std::span<const std::byte> blocks, Quantization quantization, Dims shape,
                   std::shared_ptr<const void> owner);

/// The f32 values of the rows from `first` up to `end`. All axes but the last number the rows.
Tensor dequantize_rows(const Tensor& quantized, std::int64_t first, std::int64_t end);
Tensor dequantize(const Tensor& quantized);

/// A quantised tensor's layout for kernels that read `tile_rows` rows at once.
ir::PackedBlocksPtr packed_layout(const Tensor& quantized, int tile_rows);
/// The bytes of that layout, in a new vector on the Vulkan device of that number, or on the host if
/// `device` is -1.
Tensor repack(const Tensor& quantized, const ir::PackedBlocks& layout, int device, int threads);

}  // namespace andon::runtime
