// The limits on what Andon accepts, which docs/limits.md lists for users.
#pragma once

#include <cstdint>

namespace andon::inline support {

inline constexpr int kMaxRank = 16;
inline constexpr int kMaxNodes = 4'000'000;
/// How deeply calls in the text format, or the parts of a size expression, may nest.
inline constexpr int kMaxNesting = 200;
inline constexpr int kMaxSizeTerms = 1000;
inline constexpr std::int64_t kMaxTensorBytes = std::int64_t{1} << 44;
/// The length of a graph's text. Large tensors belong in weights, and not in the text.
inline constexpr std::int64_t kMaxTextBytes = std::int64_t{1} << 30;
/// The largest head size that the attention skeleton takes.
inline constexpr int kMaxAttentionDepth = 256;
inline constexpr int kMaxThreads = 1024;

}  // namespace andon::inline support
