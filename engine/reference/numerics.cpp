#include "engine/reference/numerics.hpp"

#include "support/strings.hpp"

namespace andon::engine::reference {

Numerics numerics(ir::ScalarOp op) {
  using enum ir::ScalarOp;
  switch (op) {
    case eq:
    case ne:
    case lt:
    case le:
    case gt:
    case ge: return {.discontinuous = true, .singularity = Singularity::equal_operands};
    case floor:
    case ceil:
    case trunc:
    case round:
    case cast: return {.discontinuous = true};
    case div: return {.singularity = Singularity::zero_divisor};
    case floor_div: return {.discontinuous = true, .singularity = Singularity::zero_divisor};
    case mod:
      return {.discontinuous = true,
              .singularity = Singularity::zero_divisor,
              .error = ErrorScale::terms};
    case add: return {.error = ErrorScale::terms};
    case pow: return {.singularity = Singularity::zero_base, .error = ErrorScale::exponential};
    case exp: return {.error = ErrorScale::exponential};
    case log:
    case tanh:
    case erf: return {.error = ErrorScale::absolute_near_zero};
    case sin:
    case cos: return {.singularity = Singularity::period, .error = ErrorScale::argument};
    case sub:
    case mul:
    case maximum:
    case minimum:
    case neg:
    case abs:
    case sqrt:
    case rsqrt:
    case bitwise_and:
    case bitwise_or:
    case bitwise_xor:
    case logical_and:
    case logical_or:
    case logical_not:
    case isnan:
    case isinf:
    case where:
    case fma:
    case quotient:
    case shift_left:
    case shift_right:
    case bitcast: return {};
  }
  unhandled_enumerator();
}

}  // namespace andon::engine::reference
