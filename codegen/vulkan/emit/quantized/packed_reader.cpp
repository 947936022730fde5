#include "codegen/vulkan/emit/quantized/packed_reader.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/embedded.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

using Plane = ir::PackedBlocks::Plane;

/// The parts of shaders/common/packed.glsl that depend on the format.
class PackedText {
 public:
  PackedText(const ir::PackedBlocks& layout, int lanes)
      : layout_(layout), format_(*layout.format), lanes_(lanes) {
    ensure(layout.tile_rows == 1 && lanes <= layout.shared_run(), "can't read ", layout.text(),
           " by ", lanes);
    for (const Plane& plane : layout.codes) add_plane(plane);
    for (std::size_t i = 0; i < layout.fields.size(); ++i) add_field(i);
  }

  std::string glsl(const std::string& suffix) const {
    const std::string zero =
        format_.zero_field >= 0 ? field(format_.zero_field) : cat(format_.zero, ".0");
    const std::string text =
        substitute(embedded_file("shaders/common/packed.glsl"),
                   {{"X", suffix},
                    {"Lanes", cat(lanes_)},
                    {"Words", cat(words_)},
                    {"RowBytes", cat(layout_.row_bytes(), "ul")},
                    {"Row", layout_.rows <= UINT32_MAX ? "uint(row)" : "row"},
                    {"Loads", loads_},
                    {"Quad", quad_},
                    {"Scale", product(format_.scale)},
                    {"Zero", zero},
                    {"Bias", format_.bias.empty()
                                 ? "0.0"
                                 : cat(format_.subtracts_bias ? "-" : "", product(format_.bias))}});
    return resolve_conditionals(text,
                                {{"ONE_LANE", lanes_ == 1 ? 1 : 0},
                                 {"HAS_ZERO", format_.zero != 0 || format_.zero_field >= 0 ? 1 : 0},
                                 {"HAS_BIAS", format_.bias.empty() ? 0 : 1}});
  }

 private:
  /// The address of the unit that serves `position`, moved by `more` bytes.
  std::string address(const Plane& plane, int more = 0) const {
    const std::string unit = plane.unit_elements == layout_.span
                                 ? "matrix"
                                 : cat("element(matrix, quotient(position, Index(",
                                       plane.unit_elements, ")), ", plane.unit_bytes, ')');
    return cat(unit, " + row_start + ", plane.offset + more, "ul");
  }

  void add_plane(const Plane& plane) {
    const int in_word = 8 / plane.bits;
    const int count = std::max(lanes_ / 4 / in_word, 1);
    const int width = std::min(count, 4);
    for (int first = 0; first < count; first += width) {
      const std::string read = cat("ReadWords", width, '(', address(plane, 4 * first), ").value");
      if (width == 1) {
        loads_ += cat("\n  stored.words[", words_, "] = ", read, ';');
        continue;
      }
      const std::string piece = cat("piece", words_ + first);
      loads_ +=
          cat("\n  uvec", width, ' ', piece, " = ", read, ";\n  [[unroll]] for (int e = 0; e < ",
              width, "; ++e) stored.words[", words_ + first, " + e] = ", piece, "[e];");
    }
    // A run that is shorter than a word may start anywhere in it.
    const std::string within = lanes_ >= plane.unit_elements
                                   ? cat("i % ", in_word)
                                   : cat("(stored.first / 4u % ", in_word, "u + i)");
    const std::string word =
        cat("stored.words[", words_, count > 1 ? cat(" + i / ", in_word) : "", ']');
    const std::string bits = fmt::format("({} >> {} * {} & {:#010x}u)", word, within, plane.bits,
                                         0x01010101U * ((1U << plane.bits) - 1));
    if (!quad_.empty()) quad_ += " |\n         ";
    quad_ += plane.bits == 8        ? word
             : plane.first_bit == 0 ? bits
                                    : cat(bits, " << ", plane.first_bit);
    words_ += count;
  }

  void add_field(std::size_t number) {
    const Plane& plane = layout_.fields[number];
    const std::string type = plane.unit_bytes == 4 ? "Words1" : cat('U', 8 * plane.unit_bytes);
    loads_ += cat("\n  stored.words[", words_++, "] = uint(Read", type, '(', address(plane),
                  ").value);  // ", format_.fields[number].name);
  }

  std::string field(int number) const {
    const std::string word =
        cat("stored.words[", words_ - std::ssize(format_.fields) + number, ']');
    switch (format_.fields[number].type) {
      case ir::FieldType::u8: return cat("byte_value(", word, ", 0, 0.0)");
      case ir::FieldType::i8: return cat("byte_value(", word, " ^ 0x80u, 0, 128.0)");
      case ir::FieldType::f16: return cat("unpack_f16(", word, ").x");
      case ir::FieldType::f32: return cat("uintBitsToFloat(", word, ')');
    }
    unhandled_enumerator();
  }

  std::string product(const std::vector<int>& fields) const {
    std::string text;
    for (const int number : fields) text += cat(text.empty() ? "" : " * ", field(number));
    return text;
  }

  const ir::PackedBlocks& layout_;
  const ir::BlockFormat& format_;
  int lanes_;
  int words_ = 0;  // The codes' and then the fields'.
  std::string loads_;
  std::string quad_;
};

}  // namespace

std::string define_packed_reader(Library& library, const ir::PackedBlocks& layout, int lanes) {
  std::string suffix = cat(layout.format->name, '_', layout.length, 'x', lanes);
  if (!library.has("fetch_" + suffix))
    library.add_paragraphs(PackedText(layout, lanes).glsl(suffix));
  return suffix;
}

}  // namespace andon::codegen::vulkan
