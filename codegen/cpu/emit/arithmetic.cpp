#include "codegen/cpu/emit/arithmetic.hpp"

#include <llvm-c/Core.h>

#include <cmath>
#include <limits>

#include "ir/kernel/approximations.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

using ir::Reduction;
using ir::ScalarOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_arm(const IrBuilder& b) { return b.target().arch == "aarch64"; }

bool has_feature(const IrBuilder& b, std::string_view feature) {
  return b.target().features.find(feature) != std::string::npos;
}

/// Whether the target has instructions that convert f16. Every x86 processor with FMA has F16C,
/// unless a hypervisor hides it.
bool converts_f16(const IrBuilder& b) {
  return is_arm(b) || (b.target().fma && !has_feature(b, "-f16c"));
}

std::int64_t largest(Kind kind) {
  return kind == Kind::i32 ? std::numeric_limits<std::int32_t>::max()
                           : std::numeric_limits<std::int64_t>::max();
}

bool is_non_nan_constant(const Reg& value) {
  if (LLVMIsAConstantFP(value.ref) == nullptr) return false;
  LLVMBool inexact = 0;
  return !std::isnan(LLVMConstRealGetDouble(value.ref, &inexact));
}

/// The pattern of x86's maxps and minps, which give their second operand when either is NaN. LLVM's
/// own expansion of `llvm.maximum` also orders -0 before +0, and takes twice as long as what is
/// built from this.
Reg x86_max_or_min(bool is_max, const Reg& first, const Reg& second) {
  return select(is_max ? first > second : first < second, first, second);
}

/// The result is NaN when either operand is.
Reg max_or_min(bool is_max, const Reg& x, const Reg& y) {
  IrBuilder& b = *x.builder;
  if (x.type.kind == Kind::i1) return is_max ? x | y : x & y;
  if (!x.type.is_float()) return is_max ? max(x, y) : min(x, y);
  if (is_arm(b)) return b.math(is_max ? "llvm.maximum" : "llvm.minimum", {x, y});
  if (is_non_nan_constant(x)) return x86_max_or_min(is_max, x, y);
  if (is_non_nan_constant(y)) return x86_max_or_min(is_max, y, x);
  // Where either is NaN, setting every bit makes the result a NaN.
  const Reg bits = bitcast(x86_max_or_min(is_max, x, y), Kind::i32);
  return bitcast(bits | sign_extend(unordered(x, y), Kind::i32), Kind::f32);
}

/// The quotient rounded toward -Inf, or its remainder. The divisors 0 and -1 are handled apart,
/// since the hardware traps on 0, and on the lowest integer divided by -1.
Reg floored_division(bool remainder, const Reg& x, const Reg& y) {
  const Reg by_zero = equal(y, 0);
  const Reg by_minus_one = equal(y, -1);
  const Reg divisor = select(by_zero | by_minus_one, 1, y);
  const Reg quotient = signed_quotient(x, divisor);
  const Reg rest = x - quotient * divisor;
  const Reg inexact = !equal(rest, 0);
  const Reg rounded_up = inexact & ((rest ^ divisor) < 0);
  if (remainder) return select(rounded_up, rest + divisor, rest);
  const Reg floored = quotient - convert(rounded_up, x.type.kind);
  return select(by_zero, 0, select(by_minus_one, negate(x), floored));
}

/// From a float to an integer. What is out of range saturates, and NaN gives 0.
Reg saturating_cast(const Reg& x, Kind kind) {
  IrBuilder& b = *x.builder;
  const Reg limit = b.real(std::ldexp(1.0, 8 * bytes_of(kind) - 1));
  const Reg fits = b.math("llvm.fabs", {x}) < limit;
  const Reg high = select(x >= limit, largest(kind), convert(select(fits, x, 0), kind));
  return select(x <= negate(limit), -largest(kind) - 1, high);
}

/// Before AVX-512, x86 converts a float to an i64 one lane at a time. So where every lane fits an
/// i32, the vector is converted to that.
Reg cast_to_i64(const Reg& x) {
  IrBuilder& b = *x.builder;
  if (x.type.lanes == 1 || is_arm(b) || b.target().vector_bytes == 64) {
    return saturating_cast(x, Kind::i64);
  }
  const Variable result(b, b.as(0, {Kind::i64, x.type.lanes}));
  b.if_then(
      any_lane(!(b.math("llvm.fabs", {x}) < b.real(0x1p31))),
      [&] { result.set(saturating_cast(x, Kind::i64)); },
      [&] { result.set(convert(convert(x, Kind::i32), Kind::i64)); });
  return result.get();
}

/// Emits `small`, which holds for arguments below ir::kSmallAngle, and `general` only behind a
/// branch. A lane's result doesn't depend on the other lanes.
Unrolled sine_or_cosine(const ir::Expr& small, const ir::Expr& general, const Unrolled& angles) {
  IrBuilder& b = *angles[0].builder;
  Unrolled values = expand(small, std::span(&angles, 1));
  for (std::size_t copy = 0; copy < values.size(); ++copy) {
    const Variable result(b, values[copy]);
    const Reg is_large = !(b.math("llvm.fabs", {angles[copy]}) < b.real(ir::kSmallAngle));
    b.if_then(is_large.type.lanes == 1 ? is_large : any_lane(is_large), [&] {
      const Unrolled angle{angles[copy]};
      result.set(select(is_large, expand(general, std::span(&angle, 1))[0], values[copy]));
    });
    values[copy] = result.get();
  }
  return values;
}

Reg rounding(std::string_view intrinsic, const Reg& x) {
  return x.type.is_float() ? x.builder->math(intrinsic, {x}) : x;
}

/// Emits an op that has no approximation for this type.
Reg apply_native(ScalarOp op, Kind result, const Regs& operands) {
  const Reg& x = operands[0];
  const Reg& y = operands[operands.size() > 1 ? 1 : 0];
  IrBuilder& b = *x.builder;
  switch (op) {
    case ScalarOp::add: return x + y;
    case ScalarOp::sub: return x - y;
    case ScalarOp::mul: return x * y;
    case ScalarOp::div:
    case ScalarOp::quotient: return x / y;
    case ScalarOp::floor_div: return floored_division(false, x, y);
    case ScalarOp::mod: return floored_division(true, x, y);
    case ScalarOp::maximum: return max_or_min(true, x, y);
    case ScalarOp::minimum: return max_or_min(false, x, y);
    case ScalarOp::neg: return negate(x);
    case ScalarOp::abs: return x.type.is_float() ? b.math("llvm.fabs", {x}) : max(x, negate(x));
    case ScalarOp::floor: return rounding("llvm.floor", x);
    case ScalarOp::ceil: return rounding("llvm.ceil", x);
    case ScalarOp::trunc: return rounding("llvm.trunc", x);
    case ScalarOp::round: return rounding("llvm.roundeven", x);
    case ScalarOp::bitwise_and:
    case ScalarOp::logical_and: return x & y;
    case ScalarOp::bitwise_or:
    case ScalarOp::logical_or: return x | y;
    case ScalarOp::bitwise_xor: return x ^ y;
    case ScalarOp::logical_not: return !x;
    case ScalarOp::sqrt: return b.math("llvm.sqrt", {x});
    case ScalarOp::rsqrt: return 1 / b.math("llvm.sqrt", {x});
    case ScalarOp::eq: return equal(x, y);
    case ScalarOp::ne: return !equal(x, y);
    case ScalarOp::lt: return x < y;
    case ScalarOp::le: return x <= y;
    case ScalarOp::gt: return x > y;
    case ScalarOp::ge: return x >= y;
    case ScalarOp::isnan: return unordered(x, x);
    case ScalarOp::isinf:
      if (!x.type.is_float()) return b.as(0, {Kind::i1});
      return equal(b.math("llvm.fabs", {x}), b.real(kInfinity));
    case ScalarOp::where: return select(x, y, operands[2]);
    case ScalarOp::cast:
      if (x.type.is_float() && result == Kind::i32) return saturating_cast(x, result);
      if (x.type.is_float() && result == Kind::i64) return cast_to_i64(x);
      return convert(x, result);
    case ScalarOp::fma: return multiply_add(x, y, operands[2]);
    case ScalarOp::shift_left: return x << y;
    case ScalarOp::shift_right: return x >> y;
    case ScalarOp::bitcast: return bitcast(x, result);
    // `apply` has replaced these with their approximations.
    case ScalarOp::pow:
    case ScalarOp::exp:
    case ScalarOp::log:
    case ScalarOp::tanh:
    case ScalarOp::erf:
    case ScalarOp::sin:
    case ScalarOp::cos: break;
  }
  fail(ErrorKind::internal, "internal error: no CPU code for ", ir::info(op).name);
}

Reg f16_to_f32(const Reg& stored) {
  IrBuilder& b = *stored.builder;
  if (converts_f16(b)) return convert(bitcast(stored, Kind::f16), Kind::f32);
  const Reg bits = zero_extend(stored, Kind::i32);
  const Reg magnitude = (bits & 0x7fff) << 13;
  // Multiplying by 2^112 changes the exponent's bias from f16's to f32's, and normalises a
  // subnormal.
  const Reg finite = bitcast(bitcast(magnitude, Kind::f32) * b.real(0x1p112), Kind::i32);
  const Reg widened = select(magnitude >= 0x0f800000, magnitude | 0x7f800000, finite);
  return bitcast(widened | ((bits & 0x8000) << 16), Kind::f32);
}

Reg f32_to_f16(const Reg& value) {
  IrBuilder& b = *value.builder;
  if (converts_f16(b)) return bitcast(convert(value, Kind::f16), Kind::i16);
  const Reg bits = bitcast(value, Kind::i32);
  const Reg magnitude = bits & 0x7fffffff;
  // At 0.5, an f32's last place has the same value as an f16 subnormal's, so adding 0.5 rounds a
  // tiny number correctly.
  const Reg tiny = bitcast(bitcast(magnitude, Kind::f32) + b.real(0.5), Kind::i32) - 0x3f000000;
  const Reg odd = (magnitude >> 13) & 1;
  const Reg normal = min((magnitude - (112 << 23) + 0xfff + odd) >> 13, 0x7c00);
  const Reg number = select(magnitude < 0x38800000, tiny, normal);
  const Reg narrowed = select(magnitude > 0x7f800000, 0x7e00, number);
  return convert(narrowed | ((bits >> 16) & 0x8000), Kind::i16);
}

/// Rounds to nearest even, and keeps a NaN a NaN.
Reg f32_to_bf16(const Reg& value) {
  const Reg bits = bitcast(value, Kind::i32);
  const Reg rounded = bits + 0x7fff + ((bits >> 16) & 1);
  const Reg quiet = bits | 0x400000;
  return convert(select(unordered(value, value), quiet, rounded) >> 16, Kind::i16);
}

/// A horizontal step like x86's haddps. Within each group of `group` lanes, it combines
/// neighbouring units of `unit` lanes. In each group of the result, the first half comes from a and
/// the second from b.
Reg combine_neighbours(Reduction reduction, const Reg& a, const Reg& b, int unit, int group) {
  const int lanes = a.type.lanes;
  const int half = group / 2;
  std::vector<int> even;
  std::vector<int> odd;
  for (int lane = 0; lane < lanes; ++lane) {
    const int place = lane % half;
    const int source = (lane % group < half ? 0 : lanes) + lane / group * group;
    even.push_back(source + place / unit * 2 * unit + place % unit);
    odd.push_back(even.back() + unit);
  }
  const Reg first = shuffle_lanes(a, b, even);
  return combine(reduction, first, shuffle_lanes(a, b, odd));
}

}  // namespace

Kind kind_of(ir::Type type, bool wide_offsets) {
  switch (type) {
    case ir::Type::f32: return Kind::f32;
    case ir::Type::i32: return Kind::i32;
    case ir::Type::i64: return Kind::i64;
    case ir::Type::boolean: return Kind::i1;
    case ir::Type::index: break;
  }
  return wide_offsets ? Kind::i64 : Kind::i32;
}

Reg constant(IrBuilder& b, const ir::Instr& instr, bool wide_offsets) {
  if (instr.type == ir::Type::f32) return b.real(instr.number.real);
  return b.as(instr.number.integer, {kind_of(instr.type, wide_offsets)});
}

Unrolled apply(const ir::Instr& instr, ir::Type operand, std::span<const Unrolled> arguments,
               bool wide_offsets) {
  if (const ir::Expr* function = ir::approximation(instr.op, operand)) {
    const ir::Expr* small = ir::of_small_angle(instr.op);
    return small != nullptr ? sine_or_cosine(*small, *function, arguments[0])
                            : expand(*function, arguments);
  }
  Unrolled result;
  for (std::size_t copy = 0; copy < arguments[0].size(); ++copy) {
    Regs operands;
    for (const Unrolled& argument : arguments) operands.push_back(argument[copy]);
    result.push_back(apply_native(instr.op, kind_of(instr.type, wide_offsets), operands));
  }
  return result;
}

Unrolled expand(const ir::Expr& function, std::span<const Unrolled> arguments) {
  IrBuilder& b = *arguments[0][0].builder;
  std::vector<Unrolled> values;
  for (const ir::Instr& instr : function.instrs) {
    if (instr.form == ir::Form::constant) {
      values.emplace_back(arguments[0].size(), constant(b, instr, true));
    } else if (instr.form == ir::Form::result) {
      values.push_back(arguments[instr.slot]);
    } else {
      std::vector<Unrolled> operands;
      ir::Type type{};
      for (const ir::ExprId argument : instr.args) {
        if (argument == ir::kNoExpr) continue;
        operands.push_back(values[argument]);
        type = function[argument].type;
      }
      values.push_back(apply(instr, type, operands, true));
    }
  }
  return values.back();
}

Reg multiply_add(const Reg& a, const Reg& b, const Reg& c) {
  IrBuilder& builder = *a.builder;
  if (a.type.is_float() && builder.target().fma) return builder.math("llvm.fma", {a, b, c});
  return a * b + c;
}

Reg multiply_add_pairs(const Reg& a, const Reg& b, const Reg& c) {
  IrBuilder& builder = *c.builder;
  const Reg wide = builder.as(a, c.type);
  const Regs operands{c, bitcast(wide, Kind::bf16), bitcast(b, Kind::bf16)};
  if (has_feature(builder, "+avx512bf16")) {
    return builder.intrinsic(cat("llvm.x86.avx512bf16.dpbf16ps.", 32 * c.type.lanes), {}, operands,
                             c.type);
  }
  if (is_arm(builder) && has_feature(builder, "+bf16")) {
    return builder.intrinsic("llvm.aarch64.neon.bfdot", {c.type, operands[1].type}, operands,
                             c.type);
  }
  // A Target may set `bf16_dot` without the feature that has the instruction, which is then
  // emulated.
  Reg sum = c;
  for (const int shift : {16, 0}) {
    const auto half = [&](const Reg& pair) {
      return bitcast((bitcast(pair, Kind::i32) << shift) & 0xffff0000, Kind::f32);
    };
    const Reg left = half(wide);
    sum = multiply_add(left, half(b), sum);
  }
  return sum;
}

Kind stored_kind(DType dtype) {
  switch (dtype) {
    case f32: return Kind::f32;
    case f16:
    case bf16: return Kind::i16;
    case i32: return Kind::i32;
    case i64: return Kind::i64;
    case i8:
    case u8:
    case boolean: return Kind::i8;
  }
  unhandled_enumerator();
}

Reg from_stored(const Reg& stored, DType dtype) {
  switch (dtype) {
    case f16: return f16_to_f32(stored);
    case bf16: return bitcast(zero_extend(stored, Kind::i32) << 16, Kind::f32);
    case i8: return sign_extend(stored, Kind::i32);
    case u8: return zero_extend(stored, Kind::i32);
    case boolean: return convert(stored, Kind::i1);
    case f32:
    case i32:
    case i64: return stored;
  }
  unhandled_enumerator();
}

Reg to_stored(const Reg& value, DType dtype) {
  switch (dtype) {
    case f16: return f32_to_f16(value);
    case bf16: return f32_to_bf16(value);
    case f32:
    case i32:
    case i64:
    case i8:
    case u8:
    case boolean: return convert(value, stored_kind(dtype));
  }
  unhandled_enumerator();
}

Reg identity(IrBuilder& b, Reduction reduction, Type type) {
  switch (reduction) {
    case Reduction::sum: return b.as(0, type);
    case Reduction::max:
      return type.is_float() ? b.real(-kInfinity, type) : b.as(-largest(type.kind) - 1, type);
    case Reduction::min:
      return type.is_float() ? b.real(kInfinity, type) : b.as(largest(type.kind), type);
  }
  unhandled_enumerator();
}

Reg combine(Reduction reduction, const Reg& a, const Reg& b) {
  switch (reduction) {
    case Reduction::sum: return a + b;
    case Reduction::max: return max_or_min(true, a, b);
    case Reduction::min: return max_or_min(false, a, b);
  }
  unhandled_enumerator();
}

Reg combine_all(Reduction reduction, Regs values) {
  for (std::size_t next = 0; next + 1 < values.size(); next += 2) {
    values.push_back(combine(reduction, values[next], values[next + 1]));
  }
  return values.back();
}

Reg accumulate(Reduction reduction, const Reg& running, const Regs& values) {
  const bool is_max_or_min = reduction == Reduction::max || reduction == Reduction::min;
  if (!is_max_or_min || !running.type.is_float() || is_arm(*running.builder)) {
    return combine(reduction, running, combine_all(reduction, values));
  }
  // On x86 it is cheaper to look for NaNs apart from the max or min: one comparison tests two
  // values. A NaN in `running` survives because it is the second operand.
  const bool is_max = reduction == Reduction::max;
  Regs tree = values;
  for (std::size_t next = 0; next + 1 < tree.size(); next += 2) {
    tree.push_back(x86_max_or_min(is_max, tree[next], tree[next + 1]));
  }
  Reg nans = running.builder->as(0, {Kind::i32, running.type.lanes});
  for (std::size_t i = 0; i < values.size(); i += 2) {
    nans = nans |
           sign_extend(unordered(values[i], values[std::min(i + 1, values.size() - 1)]), Kind::i32);
  }
  return bitcast(bitcast(x86_max_or_min(is_max, tree.back(), running), Kind::i32) | nans,
                 Kind::f32);
}

Reg reduce_lanes(Reduction reduction, Reg vector) {
  for (int half = vector.type.lanes / 2; half > 0; half /= 2) {
    const Reg low = extract_lanes(vector, 0, half);
    vector = combine(reduction, low, extract_lanes(vector, half, half));
  }
  return vector;
}

Reg reduce_lanes_of_each(Reduction reduction, Regs vectors) {
  const int lanes = vectors[0].type.lanes;
  // Shuffles within 128 bits are the cheapest, so the first two levels, which have the most
  // vectors, use only those.
  for (int level = 1; level < lanes; level *= 2) {
    Regs merged;
    for (std::size_t i = 0; i < vectors.size(); i += 2) {
      const Reg& other = vectors[std::min(i + 1, vectors.size() - 1)];
      merged.push_back(level < 4 ? combine_neighbours(reduction, vectors[i], other, 1, 4)
                                 : combine_neighbours(reduction, vectors[i], other, 4, lanes));
    }
    vectors = merged;
  }
  return vectors[0];
}

}  // namespace andon::codegen::cpu
