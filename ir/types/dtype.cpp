#include "ir/types/dtype.hpp"

#include <algorithm>
#include <array>

#include "ir/types/enum_table.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

using ir::DTypeClass;
using ir::DTypeTraits;

constexpr DTypeTraits row(DType type) {
  using enum DTypeClass;
  // clang-format off
  switch (type) {
    // Floats end with their largest value, epsilon and overflow bits; the others with their range.
    case f32:  return {type, "f32",  "float32",  "F32",  4, floating, true, f32, 0x1.fffffep127, 0x1p-23, 0x7f800000};
    case f16:  return {type, "f16",  "float16",  "F16",  2, floating, true, f32, 0x1.ffcp15,     0x1p-10, 0x477ff000};
    case bf16: return {type, "bf16", "bfloat16", "BF16", 2, floating, true, f32, 0x1.fep127,     0x1p-7,  0x7f7f8000};
    case i32:  return {type, "i32",  "int32",    "I32",  4, integer,  true, i32, {}, {}, {}, INT32_MIN, INT32_MAX};
    case i64:  return {type, "i64",  "int64",    "I64",  8, integer,  true, i64, {}, {}, {}, INT64_MIN, INT64_MAX};
    case DType::boolean:
      return {type, "bool", "bool", "BOOL", 1, DTypeClass::boolean, false, type, {}, {}, {}, 0, 1};
    case i8:   return {type, "i8",   "int8",     "I8",   1, integer,  true, i32, {}, {}, {}, INT8_MIN, INT8_MAX};
    case u8:   return {type, "u8",   "uint8",    "U8",   1, integer, false, i32, {}, {}, {}, 0, UINT8_MAX};
  }
  // clang-format on
  return {};
}

constexpr auto kTraits = ir::enum_table<DType, row>();

constexpr auto kDTypes = [] {
  std::array<DType, kTraits.size()> all{};
  std::ranges::transform(kTraits, all.begin(), &DTypeTraits::dtype);
  return all;
}();

// The public header can't include this table, so it repeats three facts as constexpr functions.
static_assert(std::ranges::all_of(kTraits, [](const DTypeTraits& type) {
  return size_of(type.dtype) == type.bytes &&
         is_float(type.dtype) == (type.type_class == DTypeClass::floating) &&
         is_integer(type.dtype) == (type.type_class == DTypeClass::integer);
}));

}  // namespace

bool ir::is_known(DType type) { return static_cast<std::size_t>(type) < kTraits.size(); }

const DTypeTraits& ir::traits(DType type) {
  if (!is_known(type)) fail(ErrorKind::input, "the type is unknown");
  return kTraits[static_cast<std::size_t>(type)];
}

std::span<const DType> ir::all_dtypes() { return kDTypes; }

std::string ir::dtype_names(std::string_view last_separator) {
  std::string text;
  for (const DTypeTraits& type : kTraits) {
    if (!text.empty()) text += &type == &kTraits.back() ? last_separator : ", ";
    text += type.name;
  }
  return text;
}

std::string_view to_string(DType type) {
  return ir::is_known(type) ? ir::traits(type).name : "unknown";
}

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kTraits, name, &DTypeTraits::name);
  return found != kTraits.end() ? std::optional(found->dtype) : std::nullopt;
}

}  // namespace andon
