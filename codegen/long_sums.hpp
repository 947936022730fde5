// When and how the products of both backends block their sums. The rounding error of a running f32
// sum grows with its length, so a long sum is taken in short chains of terms, and the chains are
// added to the total with Kahan's compensation.
#pragma once

#include <cstdint>

namespace andon::codegen {

/// Whether a sum is long enough to be compensated. That costs a second accumulator for each result,
/// which the products of ordinary models are spared.
constexpr bool is_long_sum(std::int64_t terms) { return terms > 16384; }

/// The terms in one chain of a long sum. Even if they all round the same way, the chain is right to
/// about 2e-6.
inline constexpr std::int64_t kChainTerms = 64;

}  // namespace andon::codegen
