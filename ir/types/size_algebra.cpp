#include "ir/types/size_algebra.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "andon/error.hpp"
#include "ir/types/size_terms.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

using Kind = SizeAtom::Kind;

/// Proves `size >= 0` by cases, within a budget of steps.
class Prover {
 public:
  bool nonnegative(const Size& size) {
    if (size.is_constant()) return size.value() >= 0;
    if (--budget_ < 0) return false;
    const auto terms = SizeAccess::terms(size);
    if (SizeAccess::constant(size) >= 0 &&
        std::ranges::all_of(terms, [&](const SizeTerm& term) { return nonnegative(term); })) {
      return true;
    }
    const auto lone = std::ranges::find_if(terms, [](const SizeTerm& term) {
      return term.factors.size() == 1 && term.factors[0]->kind != Kind::name;
    });
    return lone != terms.end() &&
           by_cases(size - SizeAccess::sum({*lone}), lone->coefficient, *lone->factors[0]);
  }

 private:
  bool nonnegative(const SizeTerm& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, [&](const auto& atom) {
             if (atom->kind == Kind::name) return true;
             return atom->kind == Kind::max ? nonnegative(atom->left) || nonnegative(atom->right)
                                            : nonnegative(atom->left) && nonnegative(atom->right);
           });
  }

  /// Whether `rest + coefficient * atom >= 0`.
  bool by_cases(const Size& rest, std::int64_t coefficient, const SizeAtom& atom) {
    if (atom.kind == Kind::floor_div) {
      if (!atom.right.is_constant()) return false;
      // (left - right + 1) / right <= atom <= left / right, and the total is an integer.
      const Size bound = coefficient > 0 ? atom.left - atom.right + 1 : atom.left;
      return nonnegative(rest * atom.right + bound * coefficient + atom.right - 1);
    }
    const bool either_is_enough = (atom.kind == Kind::max) == (coefficient > 0);
    const bool left = nonnegative(rest + atom.left * coefficient);
    return left == either_is_enough ? left : nonnegative(rest + atom.right * coefficient);
  }

  int budget_ = 64;
};

SizeTerm leading_term(const Size& size) {
  return size.is_constant() ? SizeTerm{size.value(), {}} : SizeAccess::terms(size).front();
}

std::optional<SizeTerm> divide(SizeTerm a, const SizeTerm& b) {
  if (a.coefficient == std::numeric_limits<std::int64_t>::min()) return std::nullopt;
  if (a.coefficient % b.coefficient != 0) return std::nullopt;
  a.coefficient /= b.coefficient;
  for (const auto& factor : b.factors) {
    const auto found = std::ranges::find_if(
        a.factors, [&](const auto& other) { return compare(*other, *factor) == 0; });
    if (found == a.factors.end()) return std::nullopt;
    a.factors.erase(found);
  }
  return a;
}

}  // namespace

Size product(std::span<const Size> sizes) {
  if (std::ranges::find(sizes, Size(0)) != sizes.end()) return 0;
  Size total = 1;
  for (const Size& size : sizes) total = total * size;
  return total;
}

Shape contiguous_strides(std::span<const Size> shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

bool provably_le(const Size& a, const Size& b) {
  try {
    return Prover().nonnegative(b - a);
  } catch (const Error&) {
    return false;  // The proof's own arithmetic may overflow even though the sizes don't.
  }
}

std::optional<Size> exact_div(const Size& a, const Size& b) {
  if (b == 0) return std::nullopt;
  if (b == 1) return a;
  const SizeTerm divisor = leading_term(b);
  Size quotient = 0;
  Size rest = a;
  for (int step = 0; rest != 0; ++step) {
    const auto term = divide(leading_term(rest), divisor);
    if (!term || step > kMaxSizeTerms) return std::nullopt;
    const Size part = SizeAccess::sum({*term});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

std::int64_t known_multiple(const Size& size) {
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  std::int64_t multiple = SizeAccess::constant(size);
  for (const SizeTerm& term : SizeAccess::terms(size)) {
    if (multiple == kLowest || term.coefficient == kLowest) return 1;
    multiple = std::gcd(multiple, term.coefficient);
  }
  return multiple;
}

std::optional<std::pair<std::string, std::int64_t>> as_shifted_name(const Size& size) {
  const auto terms = SizeAccess::terms(size);
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].factors.size() != 1 ||
      terms[0].factors[0]->kind != Kind::name) {
    return std::nullopt;
  }
  return std::pair(terms[0].factors[0]->name, SizeAccess::constant(size));
}

Size substitute(const Size& size, const SizeValues& values) {
  const auto of_atom = [&](const SizeAtom& atom) {
    const Size left = substitute(atom.left, values);
    const Size right = substitute(atom.right, values);
    switch (atom.kind) {
      case Kind::name:
        return values.contains(atom.name) ? Size(values.at(atom.name)) : Size::named(atom.name);
      case Kind::floor_div: return floor_div(left, right);
      case Kind::min: return min(left, right);
      case Kind::max: return max(left, right);
    }
    unhandled_enumerator();
  };
  Size total = SizeAccess::constant(size);
  for (const SizeTerm& term : SizeAccess::terms(size)) {
    Size part = term.coefficient;
    for (const auto& atom : term.factors) part = part * of_atom(*atom);
    total = total + part;
  }
  return total;
}

double estimate(const Size& size) {
  constexpr double kTypicalLength = 128;
  auto total = static_cast<double>(SizeAccess::constant(size));
  for (const SizeTerm& term : SizeAccess::terms(size)) {
    auto part = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors) {
      const double left = estimate(atom->left);
      const double right = estimate(atom->right);
      switch (atom->kind) {
        case Kind::name: part *= kTypicalLength; break;
        case Kind::floor_div: part *= left / std::max(right, 1.0); break;
        case Kind::min: part *= std::min(left, right); break;
        case Kind::max: part *= std::max(left, right); break;
      }
    }
    total += part;
  }
  return total;
}

}  // namespace andon::ir
