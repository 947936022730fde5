// Each polynomial is a minimax fit that is weighted by its effect on the function's relative error.
// tools/fit_approximations.py prints them. A GPU driver may reassociate (x + c) - c into x. That
// would break the two exps, so Vulkan uses its built-in exp instead. It only costs `pow` some
// digits.
#include "ir/kernel/approximations.hpp"

#include <limits>
#include <numbers>

#include "ir/kernel/approximations_builder.hpp"

namespace andon::ir {
namespace formula {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kSmallestNormal = std::numeric_limits<float>::min();
constexpr float kLn2 = std::numbers::ln2_v<float>;
constexpr float kLog2E = std::numbers::log2e_v<float>;
constexpr int kMantissaBits = 23;
constexpr int kMantissaMask = (1 << kMantissaBits) - 1;
/// Adding this rounds a small float to an integer, and leaves that integer in the sum's low bits.
constexpr float kLowBits = 0x1.8p23F;
/// These also add the exponent bias, for 2^n as one float or as the product of two.
constexpr float kOneFactor = kLowBits + 127;
constexpr float kTwoFactors = kLowBits + 254;

/// x * 2^n for an integer n from -252 to 254, given `biased` = n + kTwoFactors. It multiplies by
/// two factors, since 2^n itself may be out of range.
Term times_power_of_two(const Term& x, const Term& biased) {
  const Term half = bits(biased) >> 1;
  const Term partly = x * from_bits(half << kMantissaBits);
  return partly * from_bits((bits(biased) - half) << kMantissaBits);
}

/// exp(r) for |r| <= ln(2) / 2.
Term exp_near_zero(const Term& r) {
  return polynomial(r, {1, 0.9999997F, 0.49999148F, 0.16667649F, 0.041898157F, 0.00828962F});
}

Term exp(const Term& x) {
  // It has only nine significant bits, so n times it is exact even where fma is not fused.
  constexpr float kLn2High = 0.693359375F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Term clamped = at_least(at_most(x, 89), -104);
  const Term biased = fma(clamped, kLog2E, kTwoFactors);
  const Term n = biased - kTwoFactors;
  return times_power_of_two(exp_near_zero(fma(n, -kLn2Low, fma(n, -kLn2High, clamped))), biased);
}

/// One step of range reduction is enough: its error is no larger than that of the subtraction that
/// produced x.
Term exp_of_nonpositive(const Term& x) {
  // At -88 the biased exponent is 0, which makes `scale`, and so the result, exactly 0.
  const Term clamped = at_least(x, -88);
  const Term biased = fma(clamped, kLog2E, kOneFactor);
  const Term n = biased - kOneFactor;
  const Term scale = from_bits(bits(biased) << kMantissaBits);
  return exp_near_zero(fma(n, -kLn2, clamped)) * scale;
}

/// A positive float as 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
struct Factored {
  Term exponent;
  Term mantissa;
};

Factored factor(const Term& x) {
  constexpr int kRootOfHalf = 0x3f3504f3;
  const Term subnormal = x < kSmallestNormal;
  const Term above = where(subnormal, bits(x * 0x1p24F) - (kRootOfHalf + (24 << kMantissaBits)),
                           bits(x) - kRootOfHalf);
  return {cast(above >> kMantissaBits, Type::f32),
          from_bits((above & kMantissaMask) + kRootOfHalf)};
}

Term log(const Term& x) {
  const auto [exponent, mantissa] = factor(x);
  const Term f = mantissa - 1;
  const Term tail = polynomial(f, {-0.4999999F, 0.33333948F, -0.25001785F, 0.19962157F, -0.1657003F,
                                   0.14916763F, -0.14309868F, 0.087405376F});
  const Term finite = fma(exponent, kLn2, fma(f * f, tail, f));
  const Term positive = where(x < kInf, finite, x);
  return where(x > 0, positive, where(eq(x, 0), -kInf, kNan));
}

/// tanh z = w / (1 + w), where w = v + v^2 / 2 and v = exp(z) - 1. The polynomial for v is poor
/// only where tanh is flat, so there is no range reduction and no second piece.
Term tanh(const Term& x) {
  const Term z = abs(x);
  const Term tail =
      polynomial(z, {0.5000004F, 0.16665885F, 0.041713547F, 0.008206564F, 0.0015663854F,
                     6.136806e-05F, 8.3961444e-05F, -1.0914914e-05F, 1.7040176e-06F});
  const Term v = fma(z * z, tail, z);
  // The limit is a power of two, so that even an approximate division gives exactly 1.
  const Term w = at_most(fma(v * 0.5F, v, v), 0x1p25F);
  return times_sign(w / (w + 1), x);
}

/// The eighth root of erfc is nearly a polynomial. It is held as v = 8 (1 - root), which keeps its
/// relative accuracy near zero, and is squared three times in that form.
Term erf(const Term& x) {
  const Term z = at_most(abs(x), 3.95F);
  const Term tail = polynomial(z, {0.12837917F, 0.5570428F, 0.016713314F, -0.052716535F,
                                   -0.0014890666F, 0.004100918F, -0.0007104457F, 3.8341277e-05F});
  Term v = fma(z, tail, z);
  for (const float step : {-0.0625F, -0.125F, -0.25F}) v = fma(v * step, v, v);
  return times_sign(v, x);
}

/// The fraction of z / 2 pi in units of 2^-64, for z >= 1: the mantissa times the 96 bits of
/// 1 / 2 pi that affect it (Payne and Hanek's method).
Term fraction_of_turn(const Term& z) {
  // The bits of 2^-23 / 2 pi, from the binary point on.
  constexpr std::array<std::uint64_t, 4> kWords{0x000000517cc1b727, 0x220a94fe13abe8fa,
                                                0x9a6ee06db14acc9e, 0x21c820ff28b1d5ef};
  const Term exponent = (bits(z) >> kMantissaBits) - 127;
  const Term shift = cast(exponent & 63, Type::i64);
  const auto word = [&](std::size_t i) {
    return where(exponent < 64, constant(z, Type::i64, static_cast<std::int64_t>(kWords[i])),
                 static_cast<std::int64_t>(kWords[i + 1]));
  };
  const auto window = [&](std::size_t i) {
    const Term next = (word(i + 1) >> 1) & INT64_MAX;
    const Term carried = next >> (63 - shift);
    return (word(i) << shift) | carried;
  };
  const Term mantissa = cast((bits(z) & kMantissaMask) | (1 << kMantissaBits), Type::i64);
  const Term low = (mantissa * ((window(1) >> 32) & UINT32_MAX)) >> 32;
  return mantissa * window(0) + low;
}

/// sin(r + quadrant * pi / 2), for |r| <= 1.
Term sine_in_quadrant(const Term& r, const Term& quadrant) {
  const Term square = r * r;
  const Term tail =
      polynomial(square, {-0.16666667F, 0.008333354F, -0.00019842398F, 2.7264355e-06F});
  const Term sine = fma(r * square, tail, r);
  const Term cosine =
      polynomial(square, {1, -0.49999997F, 0.041666415F, -0.001388211F, 2.4071975e-05F});
  const Term value = where(eq(quadrant & 1, 0), sine, cosine);
  return from_bits(bits(value) ^ ((quadrant & 2) << 30));
}

/// sin(z + quarters * pi / 2), for z >= 0.
Term shifted_sine(const Term& z, int quarters) {
  const Term turn = fraction_of_turn(z);
  const Term reduced = cast(turn << 2, Type::f32) * (std::numbers::pi_v<float> * 0x1p-65F);
  const Term small = z < 1;
  const Term r = where(small, z, reduced);
  const Term nearest = cast((turn + (std::int64_t{1} << 61)) >> 62, Type::i32);
  const Term value = sine_in_quadrant(r, where(small, 0, nearest) + quarters);
  return where(z < kInf, value, kNan);
}

/// The same below kSmallAngle, where subtracting pi / 2 in parts is precise enough (Cody and
/// Waite's method). All but the last have 11 bits, so n times them is exact even where fma is not
/// fused.
Term shifted_sine_of_small(const Term& z, int quarters) {
  const Term n = round(z * (2 * std::numbers::inv_pi_v<float>));
  Term r = z;
  for (const float part : {0x1.92p+0F, 0x1.fb4p-12F, 0x1.444p-24F, 0x1.68cp-39F, 0x1.1a6264p-54F}) {
    r = fma(n, -part, r);
  }
  return sine_in_quadrant(r, bits(n + kLowBits) + quarters);
}

Term sin_of_small(const Term& x) { return times_sign(shifted_sine_of_small(abs(x), 0), x); }
Term cos_of_small(const Term& x) { return shifted_sine_of_small(abs(x), 1); }

Term sin(const Term& x) { return times_sign(shifted_sine(abs(x), 0), x); }
Term cos(const Term& x) { return shifted_sine(abs(x), 1); }

/// The sum of two floats, precise to about 35 bits. `high` has only 12 significant bits, so the
/// product of two `high` parts is exact without an fma.
struct Wide {
  Term high;
  Term low;
};

Term leading_bits(const Term& x) { return from_bits(bits(x) & -(1 << 12)); }

/// a + b + small, where a is either 0 or the largest in magnitude.
Wide wide_sum(const Term& a, const Term& b, const Term& small) {
  const Term high = leading_bits(a + b + small);
  return {high, a - high + b + small};
}

Wide wide_product(const Wide& a, const Wide& b) {
  const Term exact = a.high * b.high;
  const Term small = a.low * b.low;
  const Term rest = fma(a.high, b.low, fma(a.low, b.high, small));
  const Term high = leading_bits(exact + rest);
  return {high, exact - high + rest};
}

/// With s = (m - 1) / (m + 1), log m = 2/3 s (3 + s^2 + 3/5 s^4 + ...).
Wide wide_log2(const Term& x) {
  const auto [exponent, m] = factor(x);
  const Term s = (m - 1) / (m + 1);
  const Term s_high = leading_bits(s);
  const Term sum_high = leading_bits(m + 1);
  const Term sum_low = m - (sum_high - 1);
  const Term s_low = fma(-s_high, sum_low, fma(-s_high, sum_high, m - 1)) / (m + 1);

  const Term square = s * s;
  const Term tail = polynomial(square, {3.F / 5, 3.F / 7, 3.F / 9, 3.F / 11, 3.F / 13});
  const Term tail_and_low = fma(square * square, tail, s_low * (s + s_high));
  const Wide series = wide_sum(3, s_high * s_high, tail_and_low);
  constexpr float kScaleHigh = 0.961669921875F;
  constexpr auto kScaleLow = static_cast<float>(2 / (3 * std::numbers::ln2) - kScaleHigh);
  const Wide fraction =
      wide_product(wide_product({s_high, s_low}, series), {kScaleHigh, kScaleLow});
  return wide_sum(exponent, fraction.high, fraction.low);
}

/// x^y for a finite x > 0.
Term pow_of_positive(const Term& x, const Term& y) {
  // Past this, every base but 1 has overflowed or underflowed.
  const Term clamped = at_least(at_most(y, 0x1p40F), -0x1p40F);
  const Term y_high = leading_bits(clamped);
  const Wide power = wide_product({y_high, clamped - y_high}, wide_log2(x));
  const Term whole = power.high + power.low;
  const Term n = round(whole);
  const Term mantissa = polynomial(
      power.high - n + power.low,
      {1, 0.6931472F, 0.24022648F, 0.055503596F, 0.009618506F, 0.0013391025F, 0.00015326793F});
  const Term in_range = times_power_of_two(mantissa, n + kTwoFactors);
  return where(whole > 129, kInf, where(whole < -151, 0, in_range));
}

Term pow(const Term& x, const Term& y) {
  const Term z = abs(x);
  const Term regular = both(z > 0, z < kInf);
  const Term extreme = where(where(z > 1, y, -y) > 0, kInf, 0.F);
  const Term magnitude = where(regular, pow_of_positive(z, y), extreme);
  const Term whole = eq(floor(y), y);
  const Term odd = both(whole, ne(floor(y * 0.5F), y * 0.5F));
  const Term value = where(odd, times_sign(magnitude, x), magnitude);
  const Term complex = both(both(regular, x < 0), ne(floor(y), y));
  const Term undefined = either(complex, either(ne(x, x), ne(y, y)));
  return where(either(eq(y, 0), eq(x, 1)), 1, where(undefined, kNan, value));
}

/// Exponentiation by squaring. It is unrolled, so a constant exponent folds to a few products.
Term integer_pow(const Term& x, const Term& y) {
  const int magnitude_bits = x.type() == Type::i64 ? 63 : 31;
  Term square = x;
  Term product = where(ne(y & 1, 0), x, 1);
  for (int bit = 1; bit < magnitude_bits; ++bit) {
    square = square * square;
    product = where(ne(y & (std::int64_t{1} << bit), 0), product * square, product);
  }
  return where(both(y < 0, ne(abs(x), 1)), 0, product);
}

/// C's fmod, which is exact: (a's mantissa * 2^gap) modulo b's mantissa, where gap is the
/// difference of their exponents. 2^gap is found by modular squaring in i32. A product may wrap
/// harmlessly: the quotient is estimated in floats, and the remainder that this leaves always fits.
Term truncated_mod(const Term& a, const Term& b) {
  const auto normal = [](const Term& x) {
    const Term subnormal = abs(x) < kSmallestNormal;
    return where(subnormal, bits(abs(x) * 0x1p24F) - (24 << kMantissaBits), bits(abs(x)));
  };
  const auto mantissa = [&](const Term& x) {
    return (normal(x) & kMantissaMask) | (1 << kMantissaBits);
  };
  const Term modulus = mantissa(b);
  const Term inverse = 1 / cast(modulus, Type::f32);
  const auto reduce = [&](const Term& x, const Term& estimate) {
    return x - cast(round(estimate * inverse), Type::i32) * modulus;
  };
  const auto product = [&](const Term& x, const Term& y) {
    const Term rough = reduce(x * y, cast(x, Type::f32) * cast(y, Type::f32));
    return reduce(rough, cast(rough, Type::f32));
  };
  const Term exponent = normal(b) >> kMantissaBits;
  const Term gap = (normal(a) >> kMantissaBits) - exponent;
  Term power = 1 << ((gap >> 4) & 31);
  for (int bit = 3; bit >= 0; --bit) power = product(power, power << ((gap >> bit) & 1));
  const Term centred = product(power, mantissa(a));
  const Term remainder = cast(where(centred < 0, centred + modulus, centred), Type::f32);
  const Term magnitude =
      times_power_of_two(remainder, cast(exponent - 150, Type::f32) + kTwoFactors);

  const Term value = where(abs(a) < abs(b), a, times_sign(magnitude, a));
  return where(both(abs(a) < kInf, abs(b) > 0), value, kNan);
}

/// Whether rounding the quotient down, and not toward zero, changes it.
Term rounds_down(const Term& remainder, const Term& b) {
  return both(ne(remainder, 0), (bits(remainder) ^ bits(b)) < 0);
}

Term mod(const Term& a, const Term& b) {
  const Term remainder = truncated_mod(a, b);
  return times_sign(abs(where(rounds_down(remainder, b), remainder + b, remainder)), b);
}

Term floor_div(const Term& a, const Term& b) {
  const Term remainder = truncated_mod(a, b);
  const Term truncated = (a - remainder) / b;
  const Term nearly = where(rounds_down(remainder, b), truncated - 1, truncated);
  const Term quotient = where(nearly - floor(nearly) > 0.5F, floor(nearly) + 1, floor(nearly));
  const Term with_sign = times_sign(times_sign(abs(quotient), a), b);
  return where(eq(b, 0), a / b, with_sign);
}

Expr define(Term (*function)(const Term&)) {
  Expr expr;
  function(argument(expr, 0, Type::f32));
  return expr;
}

Expr define(Term (*function)(const Term&, const Term&), Type type) {
  Expr expr;
  const Term first = argument(expr, 0, type);
  function(first, argument(expr, 1, type));
  return expr;
}

/// Built on first use, so that a kernel pays only for what it calls.
template <auto kFunction, Type... kType>
const Expr* definition() {
  static const Expr expr = define(kFunction, kType...);
  return &expr;
}

const Expr* find(ScalarOp op, Type type) {
  if (op == ScalarOp::pow && type == Type::i32) return definition<integer_pow, Type::i32>();
  if (op == ScalarOp::pow && type == Type::i64) return definition<integer_pow, Type::i64>();
  if (type != Type::f32) return nullptr;
  switch (op) {
    case ScalarOp::exp: return definition<exp>();
    case ScalarOp::log: return definition<log>();
    case ScalarOp::tanh: return definition<tanh>();
    case ScalarOp::erf: return definition<erf>();
    case ScalarOp::sin: return definition<sin>();
    case ScalarOp::cos: return definition<cos>();
    case ScalarOp::pow: return definition<pow, Type::f32>();
    case ScalarOp::floor_div: return definition<floor_div, Type::f32>();
    case ScalarOp::mod: return definition<mod, Type::f32>();
    default: return nullptr;  // The emitters list every op, so they catch one that is missing.
  }
}

}  // namespace
}  // namespace formula

const Expr* approximation(ScalarOp op, Type type) { return formula::find(op, type); }

const Expr* of_small_angle(ScalarOp op) {
  if (op == ScalarOp::sin) return formula::definition<formula::sin_of_small>();
  return op == ScalarOp::cos ? formula::definition<formula::cos_of_small>() : nullptr;
}

const Expr& exp_of_nonpositive() { return *formula::definition<formula::exp_of_nonpositive>(); }

}  // namespace andon::ir
