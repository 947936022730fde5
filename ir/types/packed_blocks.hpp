// The one layout in which kernels read a quantised matrix, whatever its format. Files arrange bits
// in many ways, few of which suit a vector, so a weight is repacked once. No value changes.
//
// Rows are taken in *tiles*, and a tile is cut into *spans* of consecutive elements. A span holds
// one *plane* after another: the codes' low bits, their higher bits, and then each field. A plane
// is a sequence of *units*, and each unit is there once for every row of the tile, side by side.
//
// A field's unit is one value. The codes' unit is a 32-bit word. Its byte j holds bits of the codes
// whose position is j modulo 4, the earliest lowest. So a shift and a mask give a *quad*: four
// consecutive codes, a byte each, as the integer dot products of every target take them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/types/block_format.hpp"

namespace andon::ir {

struct PackedBlocks {
  /// Spans and rows are padded to a multiple of this many elements.
  static constexpr std::int64_t kStep = 32;

  /// Raised by this much, such steps are unsigned, and two of their products with signed bytes fit
  /// in 16 bits. Quantisers keep to this range when they are asked for 7 bits.
  static constexpr int kSmallStep = 64;

  struct Plane {
    std::int64_t offset = 0;  ///< The bytes that one row has in the span's earlier planes.
    int unit_bytes = 4;
    std::int64_t unit_elements = 1;  ///< How many consecutive elements a unit serves.
    // For codes: it holds this many of their bits, from `first_bit` on.
    int bits = 0;
    int first_bit = 0;
  };

  /// With `tile_rows` of 1, a span is a whole row.
  PackedBlocks(BlockFormatPtr given, std::int64_t rows, std::int64_t length, int tile_rows);

  std::int64_t row_bytes() const { return spans * span_bytes; }
  std::int64_t tiles() const { return (rows + tile_rows - 1) / tile_rows; }
  std::int64_t bytes() const { return tiles() * tile_rows * row_bytes(); }
  double bytes_per_element() const {
    return static_cast<double>(span_bytes) / static_cast<double>(span);
  }
  /// The longest run, up to kStep, such that the elements of each aligned run share all fields.
  std::int64_t shared_run() const;
  /// Whether a row's values are its one scale times the integers `code - zero`, its *steps*.
  bool has_one_group() const;
  /// All that decides the code that reads it: "q4_k[512, 2048] in tiles of 16".
  std::string text() const;

  /// Reads the whole matrix, to set `has_small_steps`.
  void examine(const std::uint8_t* blocks);
  /// Repacks the tiles from `first` up to `end`. Both addresses are those of the whole matrix.
  void pack(const std::uint8_t* blocks, std::int64_t first, std::int64_t end,
            std::uint8_t* packed) const;

  BlockFormatPtr format;
  std::int64_t rows;
  std::int64_t length;  ///< The elements of a row.
  int tile_rows;
  std::int64_t span = 0;  ///< In elements.
  std::int64_t spans = 0;
  std::int64_t span_bytes = 0;  ///< For one row.
  std::vector<Plane> codes;
  std::vector<Plane> fields;  ///< In the format's order.
  /// It has one group, and no step's magnitude is over kSmallStep. Only this depends on the values.
  bool has_small_steps = false;
};

using PackedBlocksPtr = std::shared_ptr<const PackedBlocks>;

/// Whether a product with a quantised weight may hold its other operand as signed bytes, for
/// integer dot products. It is a permission: a schedule may ignore it.
enum class ByteOperand : std::uint8_t {
  none,
  /// Each aligned kStep elements along k, or fewer, may be rounded to multiples of 1/127 of their
  /// largest magnitude. If one of them is not finite, the product is NaN.
  rounded,
  exact,  ///< Its values are integers from -128 to 127 already.
};
/// Blocks whose magnitudes are all below this are rounded to 0, since 127 over it must be finite.
inline constexpr double kSmallestRoundedBlock = 0x1p-120;

}  // namespace andon::ir
