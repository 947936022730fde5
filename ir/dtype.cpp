#include "andon/dtype.hpp"

#include <array>

namespace andon {
namespace {
constexpr std::array<std::string_view, 6> kNames{"f32", "f16", "bf16", "i32", "i64", "bool"};
}  // namespace

std::string_view to_string(DType type) {
  const auto index = static_cast<std::size_t>(type);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace andon
