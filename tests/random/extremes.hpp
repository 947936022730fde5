// The numbers at which arithmetic most often goes wrong.
#pragma once

#include "ir/types/number.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

/// For an integer type, one at or near the limit of some width, or else random bits. For a float
/// type, a NaN, an infinity, a zero, or one that is very large or small or a tie for rounding.
ir::Number extreme_number(Random& random, DType dtype);

/// Small numbers, of which element i is replaced with an extreme one with the chance `share(i)`.
Tensor tensor_with_extremes(Random& random, DType dtype, const Dims& shape,
                            const std::function<double(std::int64_t)>& share);

}  // namespace andon::test
