// Index algebra: what a chain of views does to a kernel's coordinates.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "andon/size.hpp"
#include "ir/expr.hpp"

namespace andon::planner {

/// offset + the sum of coefficient * variable.
struct Affine {
  Size offset{};
  std::vector<std::pair<int, Size>> terms{};  ///< By variable; no coefficient is 0.

  Size coefficient(int variable) const;
  bool operator==(const Affine&) const = default;
};
Affine operator+(const Affine& a, const Affine& b);
Affine operator-(const Affine& a, const Affine& b);
Affine operator*(const Affine& a, const Size& factor);

/// One position for each axis of a value.
using Index = std::vector<Affine>;
/// The sum of position * stride.
Affine linear(const Index& index, const Shape& strides);

/// Runs of axes of two shapes with equal products, as [begin, end) in each. A reshape moves no
/// element out of its run.
struct AxisRun {
  std::size_t from_begin, from_end, to_begin, to_end;
};
std::vector<AxisRun> matching_runs(const Shape& from, const Shape& to);

/// A value that is never negative.
struct Variable {
  enum class Kind : std::uint8_t {
    digit,     ///< Part of one of the kernel's coordinates.
    quotient,  ///< dividend / divisor. A remainder is written with it, and so cancels again.
    dynamic,   ///< `value`, which comes from memory.
  };
  Kind kind = Kind::digit;
  std::optional<Size> extent{};
  Affine dividend{};
  Size divisor{};
  ir::ExprId value = ir::kNoExpr;
  bool operator==(const Variable&) const = default;
};

/// The variables of one kernel.
class IndexSpace {
 public:
  /// Equal variables are one, but for digits.
  Affine add(Variable variable);
  const Variable& operator[](int id) const { return variables_[static_cast<std::size_t>(id)]; }

  bool provably_nonnegative(const Affine& a) const;
  /// The same element in another shape.
  Index reshape(const Index& index, const Shape& from, const Shape& to);

 private:
  std::optional<Size> lowest(const Affine& a) const;
  /// For a >= 0.
  Affine divide(const Affine& a, const Size& divisor);
  Affine quotient(const Affine& a, const Size& divisor);

  std::vector<Variable> variables_;
};

}  // namespace andon::planner
