// The scalar ops as tensor ops: type checks, number operands and broadcasting.
#include <algorithm>
#include <cmath>

#include "ir/ops/registry.hpp"

namespace andon {

using ir::NodeKind;
using ir::Op;
using ir::Registration;
using ir::ScalarOp;

namespace {

/// Whether `op` must run in f32 because rounding this number to `type` would make it infinite or 0,
/// and so change the result. It needn't when the op only selects the number, nor when it adds one
/// so large or small that the sum is the same either way. That is how masks such as -1e9 are
/// written.
bool needs_f32(ScalarOp op, const Operand& operand, DType type) {
  const auto* size = std::get_if<Size>(&operand.what);
  const auto* real = std::get_if<double>(&operand.what);
  if (real == nullptr && (size == nullptr || !size->is_constant())) return false;
  const double number = real != nullptr ? *real : static_cast<double>(size->value());
  const double held = ir::round_to(type, number);
  if (held == ir::round_to(f32, number) || (held != 0 && !std::isinf(held))) return false;
  if (op == ScalarOp::add || op == ScalarOp::sub) {
    return type == f16 && std::isinf(held) && std::isfinite(ir::round_to(type, number / 2));
  }
  return op != ScalarOp::where && op != ScalarOp::maximum && op != ScalarOp::minimum;
}

Value in_f32(ScalarOp op, std::span<const Operand> operands, DType type) {
  std::vector<Operand> wide;
  wide.reserve(operands.size());
  for (const Operand& operand : operands) wide.push_back(ir::widened(operand));
  const Value result = ir::elementwise(op, wide);
  return info(op).gives_bool ? result : cast(result, type);
}

}  // namespace

Value ir::elementwise(ScalarOp scalar_op, std::span<const Operand> operands) {
  const ScalarOpInfo& about = info(scalar_op);
  const Op op(about.name, operands);
  const bool selects = scalar_op == ScalarOp::where;
  const DType type = op.common_type(operands.subspan(selects ? 1 : 0));
  if (is_float(type) && accepts(about.domain, type) &&
      std::ranges::any_of(operands,
                          [&](const Operand& x) { return needs_f32(scalar_op, x, type); })) {
    return in_f32(scalar_op, operands, type);
  }

  std::vector<Value> values;
  for (const Operand& operand : operands) {
    values.push_back(op.tensor(operand, selects && values.empty() ? boolean : type));
  }
  if (selects && values[0].dtype() != boolean) {
    op.fail("the condition must be bool, and ", op.show(values[0], "it"));
  }
  if (!accepts(about.domain, type)) {
    op.fail("it takes ", about.domain, ", and ", op.show(values[0]),
            scalar_op == ScalarOp::div ? "; cast it, or use floor_div" : "; cast it first");
  }

  Shape shape;
  std::size_t widest = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Shape next = values[i].shape();
    if (shape.empty()) {
      shape = next;
      widest = i;
    } else if (!next.empty() && next != shape) {
      shape = op.broadcast_shape(
          shape, next, "shapes don't broadcast: " + op.show_pair(values[widest], values[i]));
    }
  }
  for (Value& value : values) value = op.expand(value, shape);
  return op.add({.kind = NodeKind::map,
                 .dtype = about.gives_bool ? boolean : type,
                 .shape = shape,
                 .op = scalar_op},
                values);
}

namespace {

Value map(ScalarOp op, std::initializer_list<Operand> operands) {
  return ir::elementwise(op, std::span(operands.begin(), operands.size()));
}

}  // namespace

Value neg(const Operand& x) { return map(ScalarOp::neg, {x}); }
Value abs(const Operand& x) { return map(ScalarOp::abs, {x}); }
Value floor(const Operand& x) { return map(ScalarOp::floor, {x}); }
Value ceil(const Operand& x) { return map(ScalarOp::ceil, {x}); }
Value trunc(const Operand& x) { return map(ScalarOp::trunc, {x}); }
Value round(const Operand& x) { return map(ScalarOp::round, {x}); }
Value exp(const Operand& x) { return map(ScalarOp::exp, {x}); }
Value log(const Operand& x) { return map(ScalarOp::log, {x}); }
Value sqrt(const Operand& x) { return map(ScalarOp::sqrt, {x}); }
Value rsqrt(const Operand& x) { return map(ScalarOp::rsqrt, {x}); }
Value tanh(const Operand& x) { return map(ScalarOp::tanh, {x}); }
Value erf(const Operand& x) { return map(ScalarOp::erf, {x}); }
Value sin(const Operand& x) { return map(ScalarOp::sin, {x}); }
Value cos(const Operand& x) { return map(ScalarOp::cos, {x}); }
Value logical_not(const Operand& x) { return map(ScalarOp::logical_not, {x}); }
Value isnan(const Operand& x) { return map(ScalarOp::isnan, {x}); }
Value isinf(const Operand& x) { return map(ScalarOp::isinf, {x}); }

Value add(const Operand& a, const Operand& b) { return map(ScalarOp::add, {a, b}); }
Value sub(const Operand& a, const Operand& b) { return map(ScalarOp::sub, {a, b}); }
Value mul(const Operand& a, const Operand& b) { return map(ScalarOp::mul, {a, b}); }
Value div(const Operand& a, const Operand& b) { return map(ScalarOp::div, {a, b}); }
Value floor_div(const Operand& a, const Operand& b) { return map(ScalarOp::floor_div, {a, b}); }
Value mod(const Operand& a, const Operand& b) { return map(ScalarOp::mod, {a, b}); }
Value pow(const Operand& a, const Operand& b) { return map(ScalarOp::pow, {a, b}); }
Value maximum(const Operand& a, const Operand& b) { return map(ScalarOp::maximum, {a, b}); }
Value minimum(const Operand& a, const Operand& b) { return map(ScalarOp::minimum, {a, b}); }
Value bitwise_and(const Operand& a, const Operand& b) { return map(ScalarOp::bitwise_and, {a, b}); }
Value bitwise_or(const Operand& a, const Operand& b) { return map(ScalarOp::bitwise_or, {a, b}); }
Value shift_left(const Operand& a, const Operand& b) { return map(ScalarOp::shift_left, {a, b}); }
Value shift_right(const Operand& a, const Operand& b) { return map(ScalarOp::shift_right, {a, b}); }
Value bitwise_xor(const Operand& a, const Operand& b) { return map(ScalarOp::bitwise_xor, {a, b}); }
Value eq(const Operand& a, const Operand& b) { return map(ScalarOp::eq, {a, b}); }
Value ne(const Operand& a, const Operand& b) { return map(ScalarOp::ne, {a, b}); }
Value lt(const Operand& a, const Operand& b) { return map(ScalarOp::lt, {a, b}); }
Value le(const Operand& a, const Operand& b) { return map(ScalarOp::le, {a, b}); }
Value gt(const Operand& a, const Operand& b) { return map(ScalarOp::gt, {a, b}); }
Value ge(const Operand& a, const Operand& b) { return map(ScalarOp::ge, {a, b}); }
Value logical_and(const Operand& a, const Operand& b) { return map(ScalarOp::logical_and, {a, b}); }
Value logical_or(const Operand& a, const Operand& b) { return map(ScalarOp::logical_or, {a, b}); }

Value where(const Operand& condition, const Operand& a, const Operand& b) {
  return map(ScalarOp::where, {condition, a, b});
}

Value cast(const Operand& x, DType dtype) {
  const Op op("cast", {x});
  Value value = op.tensor(x);
  // Kernels hold an f16 or bf16 value as f32, so a cast to its own type still rounds it.
  if (value.dtype() == dtype && !ir::is_narrow_float(dtype)) return value;
  return op.add(
      {.kind = NodeKind::map, .dtype = dtype, .shape = value.shape(), .op = ScalarOp::cast},
      {value});
}
const Registration kCast(
    cast, "cast(x: Value, dtype: DType)",
    "Converts to `dtype`. A float becomes an integer by truncation. It saturates, and NaN becomes "
    "0.");

Value guard(const Operand& x) {
  const Op op("guard", {x});
  Value value = op.tensor(x);
  if (!is_float(value.dtype())) return value;
  return op.add({.kind = NodeKind::guard, .dtype = value.dtype(), .shape = value.shape()}, {value});
}
const Registration kGuard(guard, "guard(x: Value, /)",
                          "Gives `x`, and checks it for NaN and both infinities.");

}  // namespace andon
