// Running error analysis, for strict guards. Each value carries a bound on how far a correct
// kernel's result may be from it. The bound of a sum grows with its terms and not with its result,
// so cancellation raises no false alarm.
#pragma once

#include <span>

#include "engine/reference/semantics.hpp"

namespace andon::engine::guards {

struct BoundedValue {
  ir::Number number{};
  double error = 0;  ///< Infinite where rounding may have changed the value entirely.
};

/// A bound on the error of rounding `value` to `dtype`. It is a whole unit in the last place, since
/// devices may round toward zero, and it allows for subnormals being flushed.
double rounding_error(DType dtype, double value);

/// The error bound of `result`, which `evaluator` computed from `operands`: what their errors
/// propagate to, plus a relative error of about `epsilon` for the op itself.
double map_error(const ir::Node& map, const reference::MapEvaluator& evaluator,
                 std::span<const BoundedValue> operands, ir::Number result, double epsilon);

/// One term of a matrix product whose operands have type `dtype`.
BoundedValue product(const BoundedValue& a, const BoundedValue& b, DType dtype);

/// A reduction over values with error bounds.
class BoundedAccumulator {
 public:
  BoundedAccumulator(ir::Reduction reduction, DType dtype, double epsilon);
  void add(const BoundedValue& term);
  BoundedValue result() const;

 private:
  reference::Accumulator value_;
  reference::Accumulator lowest_;
  reference::Accumulator highest_;
  double magnitude_ = 0;
  double epsilon_;
  bool sums_;
  bool is_float_;
  bool uncertain_ = false;
};

}  // namespace andon::engine::guards
