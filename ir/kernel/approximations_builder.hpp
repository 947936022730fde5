// Operator overloads that let an approximation's Expr be written as ordinary arithmetic.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>

#include "ir/kernel/expr.hpp"

namespace andon::ir::formula {

/// An instruction of the Expr being written, or a number that takes the type of the term beside it.
struct Term {
  Term(Expr& owner, ExprId instr) : expr(&owner), id(instr) {}
  Term(float value) : number{.real = value}, literal(Type::f32) {}
  template <std::integral T>
  Term(T value) : number{.real = static_cast<double>(value), .integer = value} {}

  Type type() const { return expr != nullptr ? (*expr)[id].type : literal; }

  Expr* expr = nullptr;
  ExprId id = kNoExpr;
  Number number{};
  Type literal = Type::i32;
};

Term argument(Expr& expr, int slot, Type type);
/// A constant of an explicit type, in the same Expr as `beside`.
Term constant(const Term& beside, Type type, const Term& number);
Term apply(ScalarOp op, std::initializer_list<Term> operands);
/// `op` is `cast` or `bitcast`.
Term convert(ScalarOp op, const Term& x, Type type);

inline Term operator+(const Term& a, const Term& b) { return apply(ScalarOp::add, {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return apply(ScalarOp::sub, {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return apply(ScalarOp::mul, {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return apply(ScalarOp::div, {a, b}); }
inline Term operator-(const Term& x) { return apply(ScalarOp::neg, {x}); }
inline Term operator&(const Term& a, const Term& b) { return apply(ScalarOp::bitwise_and, {a, b}); }
inline Term operator|(const Term& a, const Term& b) { return apply(ScalarOp::bitwise_or, {a, b}); }
inline Term operator^(const Term& a, const Term& b) { return apply(ScalarOp::bitwise_xor, {a, b}); }
inline Term operator<<(const Term& a, const Term& b) { return apply(ScalarOp::shift_left, {a, b}); }
inline Term operator>>(const Term& a, const Term& b) {
  return apply(ScalarOp::shift_right, {a, b});
}
inline Term operator<(const Term& a, const Term& b) { return apply(ScalarOp::lt, {a, b}); }
inline Term operator>(const Term& a, const Term& b) { return apply(ScalarOp::gt, {a, b}); }
inline Term eq(const Term& a, const Term& b) { return apply(ScalarOp::eq, {a, b}); }
inline Term ne(const Term& a, const Term& b) { return apply(ScalarOp::ne, {a, b}); }
inline Term both(const Term& a, const Term& b) { return apply(ScalarOp::logical_and, {a, b}); }
inline Term either(const Term& a, const Term& b) { return apply(ScalarOp::logical_or, {a, b}); }
inline Term where(const Term& condition, const Term& a, const Term& b) {
  return apply(ScalarOp::where, {condition, a, b});
}
inline Term fma(const Term& a, const Term& b, const Term& c) {
  return apply(ScalarOp::fma, {a, b, c});
}
inline Term abs(const Term& x) { return apply(ScalarOp::abs, {x}); }
inline Term round(const Term& x) { return apply(ScalarOp::round, {x}); }
inline Term floor(const Term& x) { return apply(ScalarOp::floor, {x}); }
inline Term cast(const Term& x, Type type) { return convert(ScalarOp::cast, x, type); }
inline Term bits(const Term& x) { return convert(ScalarOp::bitcast, x, Type::i32); }
inline Term from_bits(const Term& x) { return convert(ScalarOp::bitcast, x, Type::f32); }

/// These clamp `x` and keep a NaN. Unlike `minimum` and `maximum`, each is one instruction on x86.
inline Term at_most(const Term& x, const Term& limit) { return where(limit < x, limit, x); }
inline Term at_least(const Term& x, const Term& limit) { return where(limit > x, limit, x); }
/// `x`, negated when the sign bit of `sign` is set.
inline Term times_sign(const Term& x, const Term& sign) {
  return from_bits(bits(x) ^ (bits(sign) & INT32_MIN));
}
/// Evaluates by Horner's rule. The coefficients start with the constant term.
Term polynomial(const Term& x, std::initializer_list<float> coefficients);

}  // namespace andon::ir::formula
