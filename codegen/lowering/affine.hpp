// Affine index expressions. They describe which element a chain of views reads, as a function of a
// kernel's loop variables.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "andon/size.hpp"
#include "ir/kernel/expr.hpp"

namespace andon::codegen {

/// offset + the sum of coefficient * variable, over the variables of an IndexSpace.
struct Affine {
  Size offset{};
  std::vector<std::pair<int, Size>> terms{};  ///< Sorted by variable. No coefficient is 0.

  Size coefficient(int variable) const;
  bool operator==(const Affine&) const = default;
};
Affine operator+(const Affine& a, const Affine& b);
Affine operator-(const Affine& a, const Affine& b);
Affine operator*(const Affine& a, const Size& factor);

/// One position for each axis of a value.
using Index = std::vector<Affine>;
/// The offset in memory of `index`: the sum of position * stride.
Affine linear(const Index& index, const Shape& strides);

/// A variable of an affine expression. Its value is never negative.
struct Variable {
  enum class Kind : std::uint8_t {
    loop,  ///< One of the kernel's loop variables.
    /// dividend / divisor. A remainder is written as dividend - quotient * divisor, so the quotient
    /// cancels when a later reshape merges the axes again.
    quotient,
    dynamic,  ///< `value`, which is known only at run time, such as a gather's index.
  };
  Kind kind = Kind::loop;
  std::optional<Size> extent{};  ///< The value is less than this, if a bound is known.
  Affine dividend{};
  Size divisor{};
  ir::ExprId value = ir::kNoExpr;
  bool operator==(const Variable&) const = default;
};

/// The variables of one kernel.
class IndexSpace {
 public:
  /// Returns the variable as an expression. Equal quotients and dynamic values share one variable,
  /// while each loop variable is new.
  Affine add(Variable variable);
  const Variable& operator[](int id) const { return variables_[static_cast<std::size_t>(id)]; }

  bool provably_nonnegative(const Affine& a) const;
  /// `position`, which lies below `extent`, as one new variable if its coefficients have grown far
  /// larger than its value. Each view multiplies them, so a long chain would make them overflow.
  Affine compact(const Affine& position, const Size& extent);
  /// Converts an index in the shape `from` to the index of the same element in the shape `to`.
  Index reshape(const Index& index, const Shape& from, const Shape& to);

 private:
  /// A lower bound of `a` over the variables' ranges, if one can be found.
  std::optional<Size> lower_bound_of(const Affine& a) const;
  /// floor(a / divisor) for a >= 0. It adds a quotient variable only for the part that it cannot
  /// divide exactly.
  Affine divide(const Affine& a, const Size& divisor);
  Affine quotient(const Affine& a, const Size& divisor);

  std::vector<Variable> variables_;
};

}  // namespace andon::codegen
