// Interval arithmetic on single elements: all that a correct kernel could compute for one.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ir/graph/scalar_op.hpp"
#include "ir/types/number.hpp"

namespace andon::test {

/// The numbers from `low` to `high`, if any, and maybe NaN. The sign of a zero is never known. An
/// integer or a bool is either known, and then is `integer`, or could be anything.
struct Range {
  double low = 0;
  double high = 0;
  std::int64_t integer = 0;
  /// When not 0, elements that share it are copies of one value, whatever that is.
  std::uint32_t identity = 0;
  bool nan = false;

  static Range of(ir::Number value, DType dtype);
  static Range anything(DType dtype);
  bool only_nan() const { return low > high; }
  bool is_known() const { return only_nan() || (low == high && !nan); }
  bool is_finite() const;
  /// Whether it is narrow enough that a wrong result would be noticed.
  bool is_sharp() const;
  bool holds(ir::Number value, DType dtype) const;
  std::string to_string(DType dtype) const;
};

Range either(const Range& a, const Range& b, DType dtype);
/// `x`, or `x` rounded to `dtype`: a value may or may not be stored between kernels.
Range maybe_rounded(const Range& x, DType dtype);
/// `x` with room for one rounding to `dtype`, even if it is a value of that type already.
Range with_rounding_error(const Range& x, DType dtype);
/// One scalar op, with the error that a device may make in it.
Range map_ranges(ir::ScalarOp op, DType operand, DType result, std::span<const Range> operands);

/// A sum of floats in any order. Its error is bounded by the sum of the terms' magnitudes.
class RangeSum {
 public:
  void add(const Range& term);
  void add_product(const Range& a, const Range& b);
  Range result() const;

 private:
  double low_ = 0;
  double high_ = 0;
  double magnitude_ = 0;
  double rises_ = 0;  // The sum of the positive terms.
  double falls_ = 0;  // That of the negative terms' magnitudes.
  std::int64_t terms_ = 0;
  bool whole_ = true;
  bool nonnegative_ = true;
  Range special_{};  // The sum of the terms that may not be finite.
};

}  // namespace andon::test
