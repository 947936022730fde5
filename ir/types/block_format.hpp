// The formats of quantised tensors. A row of such a tensor is a sequence of blocks. A block holds a
// small unsigned code for each element, and a few fields that groups of its elements share:
//
//     value = scale * (code - zero) + bias
//
// A format says where those lie in a block, and which fields make up each term. The host's
// conversions and every kernel are derived from that. Each format is one file in formats/.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace andon::ir {

enum class FieldType : std::uint8_t { u8, i8, f16, f32 };
int bytes_of(FieldType type);

struct BlockField {
  std::string_view name;
  FieldType type = FieldType::f16;
  std::int64_t group = 1;  ///< How many consecutive elements share one value. It divides a block.
};

inline constexpr std::size_t kMostBlockFields = 4;

/// Where a format's `unpack` leaves the contents of one block.
struct UnpackedBlock {
  std::uint8_t* codes = nullptr;                         ///< A byte for each element.
  std::array<std::uint8_t*, kMostBlockFields> fields{};  ///< The values of each field, in order.

  /// Takes one f16 or f32 field as it is stored.
  void copy_field(std::size_t field, const std::uint8_t* stored, std::size_t bytes) const {
    std::memcpy(fields[field], stored, bytes);
  }
};

struct BlockFormat {
  std::string name;
  std::int64_t block_size = 0;  ///< In elements.
  std::int64_t block_bytes = 0;
  int code_bits = 0;  ///< From 1 to 8.
  std::vector<BlockField> fields;

  // The terms of a value. Fields are given by their positions, and the arithmetic is in f32.
  std::vector<int> scale;   ///< The product of these fields.
  int zero = 0;             ///< This number,
  int zero_field = -1;      ///< or this u8 field if it is not -1.
  std::vector<int> bias{};  ///< The product of these fields, or no bias if there is none.
  bool subtracts_bias = false;

  void (*unpack)(const BlockFormat& format, const std::uint8_t* block,
                 const UnpackedBlock& to) = nullptr;
  /// Rounds `block_size` finite values to a block. It is null where the format is only read.
  void (*quantize)(const float* values, std::uint8_t* block) = nullptr;
  /// Whether a row may end within a block, whose other codes are then unused.
  bool has_partial_blocks = false;

  std::int64_t row_bytes(std::int64_t elements) const {
    return (elements + block_size - 1) / block_size * block_bytes;
  }
};

using BlockFormatPtr = std::shared_ptr<const BlockFormat>;

/// Makes a format known by its name. Each file of formats/ defines one of these.
struct FormatRegistration {
  explicit FormatRegistration(BlockFormat format);
};

/// A registered format such as "q4_0", or an integer one such as "u4_g32". Null if there is none.
BlockFormatPtr find_block_format(std::string_view name);
/// The registered formats, sorted by name.
const std::vector<BlockFormatPtr>& block_formats();

/// The format "u<bits>_g<group>": unsigned integers of 4 or 8 bits, with a scale and a zero point
/// for each `group` of them. A block is the f32 scale, the zero point in a byte, and then the codes
/// in order, the low half of a byte first. Null for other bits or a group out of range.
BlockFormatPtr integer_format(int bits, std::int64_t group);

/// Unpacks blocks of one format, one after another, into memory of its own.
class BlockReader {
 public:
  /// It has room for a row of `elements`.
  BlockReader(const BlockFormat& format, std::int64_t elements);

  void read_row(const std::uint8_t* blocks);
  /// The row's codes and each field's values. Both are followed by zeros, up to at least the next
  /// multiple of 32 elements.
  const std::uint8_t* codes() const { return codes_.data(); }
  const std::uint8_t* field(std::size_t field) const { return fields_[field].data(); }
  /// The values of the row that was read last.
  void values(std::span<float> to) const;

 private:
  float field_value(int field, std::int64_t element) const;
  float product(const std::vector<int>& fields, std::int64_t element) const;

  const BlockFormat& format_;
  std::int64_t blocks_;
  std::vector<std::uint8_t> codes_;
  std::vector<std::vector<std::uint8_t>> fields_;
};

}  // namespace andon::ir
