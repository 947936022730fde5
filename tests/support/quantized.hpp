// Quantised tensors for tests.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "andon/quantize.hpp"

namespace andon::test {

/// Every block format, and integer ones whose groups take each way through the kernels.
std::vector<std::string> tested_formats();

/// Random blocks, whose values are at most 1 in magnitude and seldom far below that.
Tensor random_quantized(const std::string& format, const Dims& shape, std::uint64_t seed);

/// Random values that rounding to bytes leaves as they are, whatever the size of its blocks.
Tensor random_byte_multiples(const Dims& shape, std::uint64_t seed);

}  // namespace andon::test
