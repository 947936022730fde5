// Stated limits, far above real use. docs/limits.md lists them.
#pragma once

#include <cstdint>

namespace andon::ir {

inline constexpr int kMaxRank = 16;
inline constexpr int kMaxNodes = 4'000'000;
/// Of calls in the text format, and of a size expression.
inline constexpr int kMaxNesting = 200;
inline constexpr int kMaxSizeTerms = 1000;
inline constexpr std::int64_t kMaxTensorBytes = std::int64_t{1} << 44;
/// Of a graph's text. Large tensors belong in weights.
inline constexpr std::int64_t kMaxTextBytes = std::int64_t{1} << 30;
inline constexpr int kMaxAttentionDepth = 256;
inline constexpr int kMaxThreads = 1024;

}  // namespace andon::ir
