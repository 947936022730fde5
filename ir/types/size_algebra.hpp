// Symbolic reasoning about sizes. The proofs are conservative: false means only "not proved".
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "andon/size.hpp"

namespace andon::ir {

Size product(std::span<const Size> sizes);
/// Row-major strides.
Shape contiguous_strides(std::span<const Size> shape);
bool provably_le(const Size& a, const Size& b);
inline bool provably_nonnegative(const Size& size) { return provably_le(0, size); }
/// The q with a == q * b, if it can be found.
std::optional<Size> exact_div(const Size& a, const Size& b);
/// The largest integer that divides every term, and so every value; 0 for the size 0.
std::int64_t known_multiple(const Size& size);
/// The name and the constant of a size of the form `name + constant`.
std::optional<std::pair<std::string, std::int64_t>> as_shifted_name(const Size& size);
/// The size's value with every name set to a typical length, for cost heuristics.
double estimate(const Size& size);
/// A total order, for use as a key.
int compare(const Size& a, const Size& b);

/// `size`, with each name that `values` holds replaced by its value.
Size substitute(const Size& size, const SizeValues& values);

}  // namespace andon::ir
