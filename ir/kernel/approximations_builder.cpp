#include "ir/kernel/approximations_builder.hpp"

#include <algorithm>
#include <bit>
#include <iterator>

namespace andon::ir::formula {
namespace {

bool same(const Instr& a, const Instr& b) {
  return a.form == b.form && a.type == b.type && a.op == b.op && a.args == b.args &&
         a.slot == b.slot && a.number.integer == b.number.integer &&
         std::bit_cast<std::uint64_t>(a.number.real) == std::bit_cast<std::uint64_t>(b.number.real);
}

Term intern(Expr& expr, const Instr& instr) {
  for (ExprId id = 0; id < expr.size(); ++id) {
    if (same(expr[id], instr)) return {expr, id};
  }
  expr.instrs.push_back(instr);
  return {expr, expr.size() - 1};
}

}  // namespace

Term argument(Expr& expr, int slot, Type type) {
  return intern(expr, {.form = Form::result, .type = type, .slot = slot});
}

Term constant(const Term& beside, Type type, const Term& number) {
  const Number value = type == Type::f32 ? Number{.real = number.number.real}
                                         : Number{.integer = number.number.integer};
  return intern(*beside.expr, {.form = Form::constant, .type = type, .number = value});
}

Term apply(ScalarOp op, std::initializer_list<Term> operands) {
  const auto is_instr = [](const Term& term) { return term.expr != nullptr; };
  const Term& any = *std::ranges::find_if(operands, is_instr);
  const Term* values = operands.begin() + (op == ScalarOp::where ? 1 : 0);
  const Term* typed = std::find_if(values, operands.end(), is_instr);
  const Type type = (typed != operands.end() ? typed : values)->type();

  Instr instr{.form = Form::scalar, .type = info(op).gives_bool ? Type::boolean : type, .op = op};
  std::ranges::transform(operands, instr.args.begin(), [&](const Term& term) {
    return is_instr(term) ? term.id : constant(any, type, term).id;
  });
  return intern(*any.expr, instr);
}

Term convert(ScalarOp op, const Term& x, Type type) {
  return intern(*x.expr,
                {.form = Form::scalar, .type = type, .op = op, .args = {x.id, kNoExpr, kNoExpr}});
}

Term polynomial(const Term& x, std::initializer_list<float> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  Term sum = *coefficient;
  while (++coefficient != std::rend(coefficients)) sum = fma(sum, x, *coefficient);
  return sum;
}

}  // namespace andon::ir::formula
