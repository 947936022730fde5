#pragma once

#include <cstdint>

namespace andon::ir {

/// Of a graph's text. Large tensors belong in weights.
inline constexpr std::int64_t kMaxTextBytes = std::int64_t{1} << 30;

}  // namespace andon::ir
