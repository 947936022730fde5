// Running error analysis: with each value goes a bound on how far a right kernel may be from it.
// A bound that grows with the terms, and not with the result, lets cancellation pass.
#pragma once

#include <span>

#include "runtime/reference/semantics.hpp"

namespace andon::runtime::guards {

struct Estimate {
  ir::Number number{};
  double error = 0;  ///< Infinite where rounding may have changed the value entirely.
};

/// What rounding `value` to `dtype` may change. Devices may round toward zero, and flush.
double rounding_error(DType dtype, double value);

/// The bound for `result`, which `mapper` gave for `operands`. Each op may add `epsilon`, relative.
double map_error(const ir::Node& map, const reference::Mapper& mapper,
                 std::span<const Estimate> operands, ir::Number result, double epsilon);

/// One term of a contract of operands of `dtype`.
Estimate product(const Estimate& a, const Estimate& b, DType dtype);

/// A reduction of estimates.
class Fold {
 public:
  Fold(ir::Reduction reduction, DType dtype, double epsilon);
  void add(const Estimate& term);
  Estimate result() const;

 private:
  reference::Accumulator value_;
  reference::Accumulator lowest_;
  reference::Accumulator highest_;
  double magnitude_ = 0;
  double epsilon_;
  bool sums_;
  bool floats_;
  bool uncertain_ = false;
};

}  // namespace andon::runtime::guards
