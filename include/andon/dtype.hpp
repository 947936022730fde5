// The element types of tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace andon {

/// The type of a tensor's elements. f16 and bf16 are storage types: kernels compute in f32.
enum class DType : std::uint8_t { f32, f16, bf16, i32, i64, boolean, i8, u8 };
using enum DType;

constexpr bool is_float(DType type) { return type == f32 || type == f16 || type == bf16; }
constexpr bool is_integer(DType type) {
  return type == i32 || type == i64 || type == i8 || type == u8;
}

/// The size of one element in bytes. A bool takes one byte.
constexpr int size_of(DType type) {
  switch (type) {
    case i64: return 8;
    case f32:
    case i32: return 4;
    case f16:
    case bf16: return 2;
    case i8:
    case u8:
    case boolean: break;
  }
  return 1;
}

/// A type's name in the text format: "f32", ..., "bool".
std::string_view to_string(DType type);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace andon
