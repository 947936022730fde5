#include "ir/types/packed_blocks.hpp"

#include <algorithm>
#include <numeric>

#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

/// Writes `count` words of a plane of `kBits`, `stride` bytes apart, from a byte for each code.
template <int kBits>
void pack_words(const std::uint8_t* codes, int first_bit, std::int64_t count, std::uint8_t* to,
                std::int64_t stride) {
  constexpr std::uint32_t kMask = 0x01010101U * ((1U << kBits) - 1);
  for (std::int64_t i = 0; i < count; ++i, to += stride) {
    std::uint32_t word = 0;
#pragma GCC unroll 8
    for (int shift = 0; shift < 8; shift += kBits, codes += 4) {
      std::uint32_t quad = 0;
      std::memcpy(&quad, codes, 4);
      word |= (quad >> first_bit & kMask) << shift;
    }
    std::memcpy(to, &word, 4);
  }
}

auto word_packer(int bits) {
  if (bits == 8) return pack_words<8>;
  if (bits == 4) return pack_words<4>;
  return bits == 2 ? pack_words<2> : pack_words<1>;
}

}  // namespace

PackedBlocks::PackedBlocks(BlockFormatPtr given, std::int64_t rows, std::int64_t length,
                           int tile_rows)
    : format(std::move(given)), rows(rows), length(length), tile_rows(tile_rows) {
  const std::int64_t padded = round_up(std::max<std::int64_t>(length, 1), kStep);
  // A CPU reads a tile as one stream, so its spans are as short as whole blocks allow.
  span = std::lcm(format->block_size, kStep);
  if (tile_rows == 1 || padded % span != 0) span = padded;
  spans = padded / span;

  int first_bit = 0;
  for (const int bits : {8, 4, 2, 1}) {
    if ((format->code_bits & bits) == 0) continue;
    codes.push_back({span_bytes, 4, kStep / bits, bits, first_bit});
    span_bytes += span * bits / 8;
    first_bit += bits;
  }
  // The widest fields come first, so that each is aligned.
  fields.resize(format->fields.size());
  for (const int bytes : {4, 2, 1}) {
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const BlockField& field = format->fields[i];
      if (bytes_of(field.type) != bytes) continue;
      // A group that covers the row covers its padding too.
      fields[i] = {span_bytes, bytes, field.group >= length ? span : field.group};
      span_bytes += ceil_div(span, fields[i].unit_elements) * bytes;
    }
  }
  constexpr std::int64_t kWidestLoad = 16;
  span_bytes = round_up(span_bytes, std::max<std::int64_t>(kWidestLoad / tile_rows, 1));
}

std::int64_t PackedBlocks::shared_run() const {
  std::int64_t run = kStep;
  for (const Plane& field : fields) run = std::gcd(run, field.unit_elements);
  return run;
}

bool PackedBlocks::has_one_group() const {
  const auto covers_row = [&](const BlockField& field) { return field.group >= length; };
  return length > 0 && format->zero_field >= 0 && format->bias.empty() &&
         std::ranges::all_of(format->fields, covers_row);
}

std::string PackedBlocks::text() const {
  return cat(format->name, '[', rows, ", ", length, "] in tiles of ", tile_rows,
             has_small_steps ? " with small steps" : "");
}

void PackedBlocks::examine(const std::uint8_t* blocks) {
  has_small_steps = has_one_group();
  if (!has_small_steps) return;
  BlockReader reader(*format, length);
  for (std::int64_t row = 0; row < rows && has_small_steps; ++row) {
    reader.read_row(blocks + row * format->row_bytes(length));
    const int zero = *reader.field(format->zero_field);
    std::uint8_t least = UINT8_MAX;
    std::uint8_t most = 0;
    for (const std::uint8_t code : std::span(reader.codes(), length)) {
      least = std::min(least, code);
      most = std::max(most, code);
    }
    has_small_steps = zero - least <= kSmallStep && most - zero <= kSmallStep;
  }
}

void PackedBlocks::pack(const std::uint8_t* blocks, std::int64_t first, std::int64_t end,
                        std::uint8_t* packed) const {
  if (length == 0) return;
  BlockReader reader(*format, length);
  const std::int64_t tile_bytes = tile_rows * row_bytes();
  std::memset(packed + first * tile_bytes, 0, (end - first) * tile_bytes);
  for (std::int64_t row = first * tile_rows; row < std::min(end * tile_rows, rows); ++row) {
    reader.read_row(blocks + row * format->row_bytes(length));
    const std::int64_t lane = row % tile_rows;
    const auto first_unit = [&](const Plane& plane, std::int64_t number) {
      return packed + row / tile_rows * tile_bytes +
             (number * span_bytes + plane.offset) * tile_rows + lane * plane.unit_bytes;
    };
    for (const Plane& plane : codes) {
      const auto pack_plane = word_packer(plane.bits);
      const std::int64_t words = span / plane.unit_elements;
      for (std::int64_t i = 0; i < spans; ++i) {
        pack_plane(reader.codes() + i * span, plane.first_bit, words, first_unit(plane, i),
                   std::int64_t{4} * tile_rows);
      }
    }
    for (std::size_t field = 0; field < fields.size(); ++field) {
      const Plane& plane = fields[field];
      const std::int64_t units = ceil_div(span, plane.unit_elements);
      const std::uint8_t* from = reader.field(field);
      for (std::int64_t i = 0; i < spans; ++i) {
        std::uint8_t* to = first_unit(plane, i);
        for (std::int64_t unit = 0; unit < units; ++unit) {
          for (int byte = 0; byte < plane.unit_bytes; ++byte) to[byte] = *from++;
          to += std::int64_t{plane.unit_bytes} * tile_rows;
        }
      }
    }
  }
}

}  // namespace andon::ir
