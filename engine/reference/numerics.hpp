// How each scalar op responds to rounding errors. The interpreter uses this to take the same side
// of a jump as a device does, and strict guards use it to bound a kernel's error.
#pragma once

#include <cstdint>

#include "ir/graph/scalar_op.hpp"

namespace andon::engine::reference {

/// Where an op's result can change by more than its values at the ends of its operands' error
/// intervals show.
enum class Singularity : std::uint8_t {
  none,
  equal_operands,  ///< A comparison flips where its operands meet.
  zero_divisor,
  zero_base,  ///< A power has a pole there if its exponent is negative.
  period,     ///< A periodic function may turn within a wide interval.
};

/// What the error that a kernel makes in the op itself is proportional to.
enum class ErrorScale : std::uint8_t {
  result,
  /// The result, times a factor that grows with its logarithm. The op computes a power of two, and
  /// an absolute error in that exponent is a relative error in the result.
  exponential,
  absolute_near_zero,  ///< The result, but with a floor, for the op's zeros.
  argument,            ///< The argument, since range reduction loses its low bits.
  terms,               ///< Both operands, since a kernel may reassociate and terms may cancel.
};

struct Numerics {
  /// Whether the last bit of an operand can change the result by a whole step. For example,
  /// 0.7f * 10 is 7 in f32 but 6.9999999 in double, and so has another floor.
  bool discontinuous = false;
  Singularity singularity = Singularity::none;
  ErrorScale error = ErrorScale::result;
};

Numerics numerics(ir::ScalarOp op);

}  // namespace andon::engine::reference
