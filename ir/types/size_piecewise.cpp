// Minima and maxima within one another, as repeated slicing makes them, would double a size's text
// at each step. Most are a piecewise linear function of one quantity t, and such a function of an
// integer has just one form a + b * t + the sum of c * max(t - k, 0). This file finds that form.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "andon/error.hpp"
#include "ir/types/size_algebra.hpp"
#include "ir/types/size_terms.hpp"
#include "support/checked.hpp"

namespace andon::ir {
namespace {

/// The term's minimum or maximum, if it is just a multiple of one.
const SizeAtom* lone_extremum(const SizeTerm& term) {
  if (term.factors.size() != 1) return nullptr;
  const SizeAtom& atom = *term.factors[0];
  return atom.kind == SizeAtom::Kind::min || atom.kind == SizeAtom::Kind::max ? &atom : nullptr;
}

/// smooth + the sum of c * max(t - k, 0) over `hinges`, which maps each k to its c.
struct Piecewise {
  Size smooth;
  std::map<std::int64_t, std::int64_t> hinges{};

  void add(const Piecewise& other, std::int64_t factor) {
    smooth = smooth + other.smooth * factor;
    for (const auto& [k, c] : other.hinges) {
      hinges[k] = checked_add(hinges[k], checked_mul(c, factor));
    }
  }
};

class PiecewiseForm {
 public:
  /// Nothing when the minima and maxima don't all turn on one quantity.
  std::optional<Piecewise> of_extremum(SizeAtom::Kind kind, const Size& left, const Size& right) {
    // max(l, r) = r + max(l - r, 0), and min(l, r) = l - max(l - r, 0).
    const bool is_max = kind == SizeAtom::Kind::max;
    std::optional<Piecewise> excess = of(left - right);
    if (excess) excess = positive_part(*excess);
    std::optional<Piecewise> result = excess ? of(is_max ? right : left) : std::nullopt;
    if (result) result->add(*excess, is_max ? 1 : -1);
    return result;
  }

  Size to_size(const Piecewise& function) const {
    Size size = function.smooth;
    for (const auto& [k, c] : function.hinges) {
      if (c != 0) size = size + max(t_ - k, 0) * c;
    }
    return size;
  }

 private:
  std::optional<Piecewise> of(const Size& size) {
    Piecewise sum{SizeAccess::constant(size)};
    for (const SizeTerm& term : SizeAccess::terms(size)) {
      const SizeAtom* atom = lone_extremum(term);
      if (atom == nullptr) {
        sum.smooth = sum.smooth + SizeAccess::sum({term});
        continue;
      }
      const std::optional<Piecewise> part = of_extremum(atom->kind, atom->left, atom->right);
      if (!part) return std::nullopt;
      sum.add(*part, term.coefficient);
    }
    return sum;
  }

  /// How many times `varying` holds t. The first one that is not 0 decides what t is.
  std::optional<std::int64_t> multiple_of_t(const Size& varying) {
    if (varying == 0) return 0;
    if (t_ == 0) {
      const std::int64_t sign = SizeAccess::terms(varying).front().coefficient > 0 ? 1 : -1;
      t_ = exact_div(varying, sign * known_multiple(varying)).value_or(varying);
    }
    const std::optional<Size> multiple = exact_div(varying, t_);
    return multiple && multiple->is_constant() ? std::optional(multiple->value()) : std::nullopt;
  }

  /// max(function, 0).
  std::optional<Piecewise> positive_part(const Piecewise& function) {
    const std::int64_t constant = SizeAccess::constant(function.smooth);
    const std::optional<std::int64_t> slope = multiple_of_t(function.smooth - constant);
    if (!slope) return std::nullopt;
    const auto at = [&](std::int64_t t) {
      Size value = Size(*slope) * t + constant;
      for (const auto& [k, c] : function.hinges) value = value + max(Size(t) - k, 0) * c;
      return max(value, 0);
    };
    // The result can bend only at the function's own hinges, and next to where a piece is 0.
    std::set<std::int64_t> bends{0};
    Size piece_constant = constant;
    Size piece_slope = *slope;
    const auto note_zero = [&] {
      if (piece_slope == 0) return;
      const std::int64_t before = floor_div(-piece_constant, piece_slope).value();
      bends.insert({before, checked_add(before, 1)});
    };
    note_zero();
    for (const auto& [k, c] : function.hinges) {
      bends.insert(k);
      piece_constant = piece_constant - Size(k) * c;
      piece_slope = piece_slope + c;
      note_zero();
    }

    const std::int64_t first = *bends.begin();
    const Size first_slope = at(first) - at(checked_add(first, -1));
    Piecewise result{at(first) + (t_ - first) * first_slope};
    for (const std::int64_t k : bends) {
      const Size change = at(checked_add(k, 1)) - at(k) * 2 + at(checked_add(k, -1));
      if (change != 0) result.hinges[k] = change.value();
    }
    return result;
  }

  Size t_ = 0;
};

/// Uses max(c + max(p, q), r) = max(c + p, r) where c + q <= r, and likewise for minima.
std::optional<Size> without_dominated(SizeAtom::Kind kind, const Size& nested, const Size& other) {
  const bool is_max = kind == SizeAtom::Kind::max;
  for (const SizeTerm& term : SizeAccess::terms(nested)) {
    const SizeAtom* atom = lone_extremum(term);
    if (atom == nullptr || (atom->kind == kind) != (term.coefficient > 0)) continue;
    const Size rest = nested - SizeAccess::sum({term});
    const std::array sides{rest + atom->left * term.coefficient,
                           rest + atom->right * term.coefficient};
    for (const int i : {0, 1}) {
      if (is_max && provably_le(sides[i], other)) return max(sides[1 - i], other);
      if (!is_max && provably_le(other, sides[i])) return min(sides[1 - i], other);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Size> flattened_extremum(SizeAtom::Kind kind, const Size& a, const Size& b) {
  const auto is_flat = [](const Size& size) {
    return std::ranges::none_of(SizeAccess::terms(size), lone_extremum);
  };
  if (is_flat(a) && is_flat(b)) return std::nullopt;
  try {
    PiecewiseForm form;
    if (const auto function = form.of_extremum(kind, a, b)) return form.to_size(*function);
    if (auto simpler = without_dominated(kind, a, b)) return simpler;
    return without_dominated(kind, b, a);
  } catch (const Error&) {
    return std::nullopt;  // The search may pass a limit that the sizes themselves don't.
  }
}

}  // namespace andon::ir
