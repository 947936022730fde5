#include "ir/graph/scalar_op.hpp"

#include <algorithm>
#include <array>

#include "ir/types/enum_table.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

constexpr ScalarOpInfo row(ScalarOp op) {
  using enum ScalarOp;
  using enum Domain;
  using enum ScalarOpClass;
  constexpr bool kOnlyInExpr = false;
  // The columns are the name, arity, domain, class, cost and doc.
  switch (op) {
    case add: return {op, "add", 2, numbers, arithmetic, 1, "a + b. Integers wrap."};
    case sub: return {op, "sub", 2, numbers, arithmetic, 1, "a - b. Integers wrap."};
    case mul: return {op, "mul", 2, numbers, arithmetic, 1, "a * b. Integers wrap."};
    case div: return {op, "div", 2, floats, arithmetic, 4, "a / b."};
    case floor_div:
      return {op,
              "floor_div",
              2,
              numbers,
              arithmetic,
              20,
              "a / b, rounded toward -Inf. An integer divisor of 0 gives 0."};
    case mod:
      return {op,
              "mod",
              2,
              numbers,
              arithmetic,
              20,
              "The remainder of `floor_div`. An integer divisor of 0 gives 0."};
    case pow: return {op, "pow", 2, numbers, arithmetic, 50, "a to the power b. Integers wrap."};
    case maximum:
      return {op, "maximum", 2, numbers, arithmetic, 2, "The larger operand. NaN propagates."};
    case minimum:
      return {op, "minimum", 2, numbers, arithmetic, 2, "The smaller operand. NaN propagates."};
    case neg: return {op, "neg", 1, numbers, arithmetic, 1, "-x."};
    case abs: return {op, "abs", 1, numbers, arithmetic, 1, "The magnitude of x."};
    case floor: return {op, "floor", 1, floats, arithmetic, 1, "Rounds toward -Inf."};
    case ceil: return {op, "ceil", 1, floats, arithmetic, 1, "Rounds toward +Inf."};
    case trunc: return {op, "trunc", 1, floats, arithmetic, 1, "Rounds toward 0."};
    case round:
      return {
          op, "round", 1, floats, arithmetic, 1, "Rounds to the nearest integer, halves to even."};
    case bitwise_and: return {op, "bitwise_and", 2, integers, arithmetic, 1, "a & b."};
    case bitwise_or: return {op, "bitwise_or", 2, integers, arithmetic, 1, "a | b."};
    case bitwise_xor: return {op, "bitwise_xor", 2, integers, arithmetic, 1, "a ^ b."};
    case exp: return {op, "exp", 1, floats, arithmetic, 14, "e to the power x."};
    case log: return {op, "log", 1, floats, arithmetic, 20, "The natural logarithm."};
    case sqrt: return {op, "sqrt", 1, floats, arithmetic, 6, "The square root."};
    case rsqrt: return {op, "rsqrt", 1, floats, arithmetic, 10, "1 / sqrt(x)."};
    case tanh: return {op, "tanh", 1, floats, arithmetic, 20, "The hyperbolic tangent."};
    case erf: return {op, "erf", 1, floats, arithmetic, 24, "The error function."};
    case sin: return {op, "sin", 1, floats, arithmetic, 40, "The sine of x radians."};
    case cos: return {op, "cos", 1, floats, arithmetic, 40, "The cosine of x radians."};
    case eq: return {op, "eq", 2, any, equality, 1, "a == b, as bool."};
    case ne: return {op, "ne", 2, any, equality, 1, "a != b, as bool."};
    case lt: return {op, "lt", 2, numbers, ordering, 1, "a < b, as bool."};
    case le: return {op, "le", 2, numbers, ordering, 1, "a <= b, as bool."};
    case gt: return {op, "gt", 2, numbers, ordering, 1, "a > b, as bool."};
    case ge: return {op, "ge", 2, numbers, ordering, 1, "a >= b, as bool."};
    case logical_and: return {op, "logical_and", 2, booleans, predicate, 1, "a and b."};
    case logical_or: return {op, "logical_or", 2, booleans, predicate, 1, "a or b."};
    case logical_not: return {op, "logical_not", 1, booleans, predicate, 1, "not x."};
    case isnan: return {op, "isnan", 1, floats, predicate, 1, "Whether x is NaN, as bool."};
    case isinf:
      return {op, "isinf", 1, floats, predicate, 1, "Whether x is +Inf or -Inf, as bool."};
    case where:
      return {op, "where", 3, any, select, 1, "a where `condition` is true, and b elsewhere."};
    case cast: return {op, "cast", 1, any, conversion, 1};
    case fma: return {op, "fma", 3, floats, arithmetic, 1, "", kOnlyInExpr};
    case quotient: return {op, "quotient", 2, integers, arithmetic, 4, "", kOnlyInExpr};
    case shift_left:
      return {op,
              "shift_left",
              2,
              integers,
              arithmetic,
              1,
              "a << b. A count that is negative or too large gives 0."};
    case shift_right:
      return {op,
              "shift_right",
              2,
              integers,
              arithmetic,
              1,
              "a >> b, keeping the sign if the type has one. A count that is negative or too large "
              "leaves only that."};
    case bitcast: return {op, "bitcast", 1, numbers, conversion, 0};
  }
  return {};
}

constexpr bool gives_bool(ScalarOpClass op_class) {
  switch (op_class) {
    case ScalarOpClass::equality:
    case ScalarOpClass::ordering:
    case ScalarOpClass::predicate: return true;
    case ScalarOpClass::arithmetic:
    case ScalarOpClass::select:
    case ScalarOpClass::conversion: break;
  }
  return false;
}

constexpr auto kOps = [] {
  auto ops = enum_table<ScalarOp, row>();
  for (ScalarOpInfo& op : ops) op.gives_bool = gives_bool(op.op_class);
  return ops;
}();

constexpr auto kGraphOps = [] {
  std::array<ScalarOpInfo, std::ranges::count_if(kOps, &ScalarOpInfo::in_graph)> ops{};
  std::ranges::copy_if(kOps, ops.begin(), &ScalarOpInfo::in_graph);
  return ops;
}();

}  // namespace

const ScalarOpInfo& info(ScalarOp op) { return kOps[static_cast<std::size_t>(op)]; }

std::span<const ScalarOpInfo> graph_scalar_ops() { return kGraphOps; }

bool accepts(Domain domain, DType type) {
  switch (domain) {
    case Domain::floats: return is_float(type);
    case Domain::integers: return is_integer(type);
    case Domain::numbers: return type != boolean;
    case Domain::booleans: return type == boolean;
    case Domain::any: return true;
  }
  unhandled_enumerator();
}

std::string_view to_string(Domain domain) {
  switch (domain) {
    case Domain::floats: return "floats";
    case Domain::integers: return "integers";
    case Domain::numbers: return "numbers";
    case Domain::booleans: return "bools";
    case Domain::any: return "any type";
  }
  unhandled_enumerator();
}

std::string_view to_string(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return "sum";
    case Reduction::max: return "max";
    case Reduction::min: return "min";
  }
  unhandled_enumerator();
}

ScalarOp combining_op(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return ScalarOp::add;
    case Reduction::max: return ScalarOp::maximum;
    case Reduction::min: return ScalarOp::minimum;
  }
  unhandled_enumerator();
}

}  // namespace andon::ir
