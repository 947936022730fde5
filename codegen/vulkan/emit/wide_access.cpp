#include "codegen/vulkan/emit/wide_access.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

constexpr int kWord = 4;

std::string unrolled(int count, std::string_view statement) {
  return fmt::format("[[unroll]] for (int e = 0; e < {}; ++e) {};\n", count, statement);
}

// The GLSL for element `e` of a run, given the array `words` that holds its bytes.
std::string_view unpacked(DType dtype) {
  switch (dtype) {
    case f32: return "uintBitsToFloat(words[e])";
    case f16: return "unpack_f16(words[e / 2])[e % 2]";
    case bf16: return "unpack_bf16(words[e / 2])[e % 2]";
    case i32: return "int(words[e])";
    case i64: return "int64_t(packUint2x32(uvec2(words[2 * e], words[2 * e + 1])))";
    case i8: return "bitfieldExtract(int(words[e / 4]), e % 4 * 8, 8)";
    case u8: return "int(words[e / 4] >> e % 4 * 8 & 0xffu)";
    case boolean: return "(words[e / 4] >> e % 4 * 8 & 0xffu) != 0u";
  }
  unhandled_enumerator();
}

// The GLSL for 32-bit word `e` of those bytes, given the array `run`.
std::string_view packed(DType dtype) {
  switch (dtype) {
    case f32: return "floatBitsToUint(run[e])";
    case f16: return "pack_f16(run[2 * e], run[2 * e + 1])";
    case bf16: return "pack_bf16(run[2 * e], run[2 * e + 1])";
    case i32: return "uint(run[e])";
    case i64: return "uint(run[e / 2] >> e % 2 * 32)";
    case i8:
    case u8: return "pack_bytes(run[4 * e], run[4 * e + 1], run[4 * e + 2], run[4 * e + 3])";
    case boolean:
      return "uint(run[4 * e]) | uint(run[4 * e + 1]) << 8 |\n"
             "    uint(run[4 * e + 2]) << 16 | uint(run[4 * e + 3]) << 24";
  }
  unhandled_enumerator();
}

// The statements that move the run with accesses of `piece_bytes` each.
std::string in_pieces(const WideAccess& access, int piece_bytes) {
  const int size = size_of(access.dtype);
  if (piece_bytes <= size || piece_bytes < kWord) {
    return unrolled(access.lanes, access.writes ? fmt::format("write_{}(address + e * {}, run[e])",
                                                              to_string(access.dtype), size)
                                                : fmt::format("run[e] = read_{}(address + e * {})",
                                                              to_string(access.dtype), size));
  }
  const int words = access.lanes * size / kWord;
  const int width = piece_bytes / kWord;
  const std::string type = width == 1 ? "uint" : cat("uvec", width);
  std::string text = cat("uint words[", words, "];\n");
  if (access.writes) text += unrolled(words, cat("words[e] = ", packed(access.dtype)));
  for (int first = 0; first < words; first += width) {
    const std::string address = first == 0 ? "address" : cat("address + ", first * kWord);
    std::string list;
    for (int i = 0; i < width; ++i) list += cat(i == 0 ? "" : ", ", "words[", first + i, ']');
    if (access.writes) {
      text += cat("WriteWords", width, '(', address, ").value = ", type, '(', list, ");\n");
      continue;
    }
    const std::string piece = cat("piece", first / width);
    text += cat(type, ' ', piece, " = ReadWords", width, '(', address, ").value;\n");
    for (int i = 0; i < width; ++i) {
      text +=
          cat("words[", first + i, "] = ", piece, '.', "xyzw"[i], i + 1 == width ? ";\n" : ", ");
    }
  }
  if (!access.writes) text += unrolled(access.lanes, cat("run[e] = ", unpacked(access.dtype)));
  return text;
}

}  // namespace

std::string define_wide_access(Library& library, const WideAccess& access) {
  const RunAlignment& alignment = access.alignment;
  std::string name = cat(access.writes ? "write_" : "read_", access.dtype, 'x', access.lanes,
                         "_align", alignment.bytes, alignment.may_be_better ? "_or_more" : "");
  if (library.has(name)) return name;
  std::string body = in_pieces(access, alignment.bytes);
  if (alignment.may_be_better) {
    const int widest = std::min(access.lanes * size_of(access.dtype), kWidestAccess);
    body = cat("if (uint(address) % ", widest, "u == 0u) {\n", indented(in_pieces(access, widest)),
               "} else {\n", indented(body), "}\n");
  }
  library.add(name, cat("void ", name, "(uint64_t address, ", access.writes ? "" : "out ",
                        glsl_type(ir::compute_type(access.dtype)), " run[", access.lanes, "]) {\n",
                        indented(body), "}\n"));
  return name;
}

std::string define_unpacker(Library& library, DType dtype, int lanes) {
  std::string name = cat("unpack_", dtype, 'x', lanes);
  if (library.has(name)) return name;
  library.add(name, cat("void ", name, "(uint words[", lanes * size_of(dtype) / kWord, "], out ",
                        glsl_type(ir::compute_type(dtype)), " run[", lanes, "]) {\n",
                        indented(unrolled(lanes, cat("run[e] = ", unpacked(dtype)))), "}\n"));
  return name;
}

}  // namespace andon::codegen::vulkan
