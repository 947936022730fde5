// The traits of each element type. Code that treats types alike asks here, and does not list them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "andon/dtype.hpp"

namespace andon::ir {

enum class DTypeClass : std::uint8_t { floating, integer, boolean };

struct DTypeTraits {
  DType dtype = f32;
  std::string_view name{};              ///< In the text format and in messages: "f32".
  std::string_view long_name{};         ///< As NumPy and PyTorch spell it: "float32".
  std::string_view safetensors_name{};  ///< "F32".
  int bytes = 0;
  DTypeClass type_class = DTypeClass::floating;
  bool is_signed = true;
  DType compute = f32;  ///< The type that an element is widened to when a kernel loads it.

  // Only for float types.
  double max_finite = 0;
  double epsilon = 0;  ///< The distance from 1 to the next larger value.
  /// The bits of the smallest positive f32 that becomes infinite when it is rounded to this type.
  std::uint32_t overflow_bits = 0;

  // Only for integer types and bool.
  std::int64_t min_integer = 0;
  std::int64_t max_integer = 0;
};

/// Whether `type` is one of the enumerators. A caller of the public API may pass any byte.
bool is_known(DType type);
/// `type` must be known.
const DTypeTraits& traits(DType type);
std::span<const DType> all_dtypes();

/// Whether kernels compute in a wider type, so that storing a value rounds it: f16 and bf16.
inline bool is_narrow_float(DType type) { return is_float(type) && traits(type).compute != type; }
/// Whether kernels compute in a wider type, so that a result must be wrapped: i8 and u8.
inline bool is_narrow_integer(DType type) {
  return is_integer(type) && traits(type).compute != type;
}

/// The names of all the types, for a message: "f32, f16, ..., i8" + `last_separator` + "u8".
std::string dtype_names(std::string_view last_separator = ", ");

}  // namespace andon::ir
