// Arithmetic on sizes, which keeps each one in the normal form of size_terms.hpp.
#include "andon/size.hpp"

#include <algorithm>
#include <iterator>

#include "ir/types/size_algebra.hpp"
#include "ir/types/size_terms.hpp"
#include "support/checked.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

using Kind = SizeAtom::Kind;

template <typename T>
int order(const T& a, const T& b) {
  if (a == b) return 0;
  return a < b ? -1 : 1;
}

/// Graded lexicographic order, highest degree first. Multiplying both sides by the same factor
/// preserves it, which polynomial division relies on.
int compare_factors(const SizeFactors& a, const SizeFactors& b) {
  if (a.size() != b.size()) return order(b.size(), a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const int result = compare(*a[i], *b[i]); result != 0) return result;
  }
  return 0;
}

[[noreturn]] void too_complex() {
  fail(ErrorKind::limit, "a size expression is past the limit of ", kMaxSizeTerms, " terms and ",
       kMaxNesting, " levels");
}

std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b == 0) fail(ErrorKind::input, "a size is divided by zero");
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::int64_t evaluate(const SizeAtom& atom, const SizeValues& values) {
  if (atom.kind == Kind::name) {
    const auto found = values.find(atom.name);
    if (found == values.end()) fail(ErrorKind::input, "the size '", atom.name, "' has no value");
    return found->second;
  }
  const std::int64_t left = atom.left.evaluate(values);
  const std::int64_t right = atom.right.evaluate(values);
  switch (atom.kind) {
    case Kind::floor_div: return floor_divide(left, right);
    case Kind::min: return std::min(left, right);
    case Kind::max: return std::max(left, right);
    case Kind::name: break;
  }
  unhandled_enumerator();
}

void collect_names(const Size& size, std::vector<std::string>& names) {
  for (const SizeTerm& term : SizeAccess::terms(size)) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Kind::name) names.push_back(atom->name);
      collect_names(atom->left, names);
      collect_names(atom->right, names);
    }
  }
}

/// a // divisor. Where `a` is p // q + c, the two divisions become one, (p + c * q) // (q *
/// divisor).
Size quotient_atom(const Size& a, std::int64_t divisor) {
  constexpr std::int64_t kLargestMerged = std::int64_t{1} << 60;
  const auto terms = SizeAccess::terms(a);
  if (terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1) {
    const SizeAtom& inner = *terms[0].factors[0];
    if (inner.kind == Kind::floor_div && inner.right.is_constant() &&
        inner.right.value() <= kLargestMerged / divisor) {
      return floor_div(inner.left + inner.right * SizeAccess::constant(a), inner.right * divisor);
    }
  }
  return make_atom(Kind::floor_div, a, divisor);
}

Size extremum(Kind kind, const Size& a, const Size& b) {
  if (provably_le(a, b)) return kind == Kind::min ? a : b;
  if (provably_le(b, a)) return kind == Kind::min ? b : a;
  if (auto flat = flattened_extremum(kind, a, b)) return *std::move(flat);
  return compare(a, b) > 0 ? make_atom(kind, a, b) : make_atom(kind, b, a);
}

}  // namespace

int compare(const SizeAtom& a, const SizeAtom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);  // Any fixed order would do.
  if (a.kind == Kind::name) return order(a.name, b.name);
  const int left = compare(a.left, b.left);
  return left != 0 ? left : compare(a.right, b.right);
}

int compare(const Size& a, const Size& b) {
  const auto left = SizeAccess::terms(a);
  const auto right = SizeAccess::terms(b);
  if (left.size() != right.size()) return order(left.size(), right.size());
  for (std::size_t i = 0; left.data() != right.data() && i < left.size(); ++i) {
    if (const int result = compare_factors(left[i].factors, right[i].factors); result != 0)
      return result;
    if (left[i].coefficient != right[i].coefficient) {
      return order(left[i].coefficient, right[i].coefficient);
    }
  }
  return order(SizeAccess::constant(a), SizeAccess::constant(b));
}

Size SizeAccess::sum(std::vector<SizeTerm> terms, std::int64_t constant) {
  std::ranges::sort(terms, [](const SizeTerm& a, const SizeTerm& b) {
    return compare_factors(a.factors, b.factors) < 0;
  });
  SizeTerms merged;
  for (SizeTerm& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.terms.empty() &&
               compare_factors(merged.terms.back().factors, term.factors) == 0) {
      auto& coefficient = merged.terms.back().coefficient;
      coefficient = checked_add(coefficient, term.coefficient);
    } else {
      merged.terms.push_back(std::move(term));
    }
  }
  std::erase_if(merged.terms, [](const SizeTerm& term) { return term.coefficient == 0; });
  Size size = constant;
  if (merged.terms.empty()) return size;
  if (std::ssize(merged.terms) > kMaxSizeTerms ||
      std::ssize(merged.terms.front().factors) > kMaxNesting) {
    too_complex();
  }
  size.terms_ = std::make_shared<const SizeTerms>(std::move(merged));
  return size;
}

Size make_atom(Kind kind, const Size& left, const Size& right) {
  SizeAtom atom{.kind = kind, .left = left, .right = right};
  for (const Size* side : {&left, &right}) {
    for (const SizeTerm& term : SizeAccess::terms(*side)) {
      for (const auto& factor : term.factors) {
        atom.depth = std::max(atom.depth, factor->depth + 1);
        atom.weight += factor->weight;
      }
    }
  }
  if (atom.depth > kMaxNesting / 4 || atom.weight > kMaxSizeTerms) too_complex();
  return SizeAccess::sum({{1, {std::make_shared<const SizeAtom>(std::move(atom))}}});
}

}  // namespace andon::ir

namespace andon {

using ir::SizeAccess;
using ir::SizeTerm;

Size Size::named(std::string name) {
  if (name.empty()) fail(ErrorKind::input, "a size's name is empty");
  const auto atom = std::make_shared<const ir::SizeAtom>(ir::SizeAtom{.name = std::move(name)});
  return SizeAccess::sum({{1, {atom}}});
}

void Size::refuse_unsigned(std::uint64_t value) {
  fail(ErrorKind::input, "the integer ", std::to_string(value), " is past the range of i64");
}

std::int64_t Size::value() const {
  if (!is_constant()) fail(ErrorKind::input, "the size ", *this, " is not a constant");
  return constant_;
}

std::int64_t Size::evaluate(const SizeValues& values) const {
  std::int64_t total = constant_;
  for (const SizeTerm& term : SizeAccess::terms(*this)) {
    std::int64_t part = term.coefficient;
    for (const auto& atom : term.factors) part = checked_mul(part, ir::evaluate(*atom, values));
    total = checked_add(total, part);
  }
  return total;
}

std::vector<std::string> Size::names() const {
  std::vector<std::string> names;
  ir::collect_names(*this, names);
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

bool operator==(const Size& a, const Size& b) { return ir::compare(a, b) == 0; }

Size operator+(const Size& a, const Size& b) {
  const std::int64_t constant = checked_add(SizeAccess::constant(a), SizeAccess::constant(b));
  if (a.is_constant() && b.is_constant()) return constant;
  if (b == 0) return a;
  if (a == 0) return b;
  std::vector<SizeTerm> terms(SizeAccess::terms(a).begin(), SizeAccess::terms(a).end());
  std::ranges::copy(SizeAccess::terms(b), std::back_inserter(terms));
  return SizeAccess::sum(std::move(terms), constant);
}

Size operator-(const Size& a) { return a * -1; }
Size operator-(const Size& a, const Size& b) { return a + -b; }

Size operator*(const Size& a, const Size& b) {
  const std::int64_t a_constant = SizeAccess::constant(a);
  const std::int64_t b_constant = SizeAccess::constant(b);
  const std::int64_t constant = checked_mul(a_constant, b_constant);
  if (a.is_constant() && b.is_constant()) return constant;
  if (b == 1) return a;
  if (a == 1) return b;
  if (std::ssize(SizeAccess::terms(a)) * std::ssize(SizeAccess::terms(b)) >
      std::int64_t{10} * kMaxSizeTerms) {
    ir::too_complex();
  }
  std::vector<SizeTerm> terms;
  for (const SizeTerm& y : SizeAccess::terms(b)) {
    if (a_constant != 0) terms.push_back({checked_mul(y.coefficient, a_constant), y.factors});
  }
  for (const SizeTerm& x : SizeAccess::terms(a)) {
    if (b_constant != 0) terms.push_back({checked_mul(x.coefficient, b_constant), x.factors});
    for (const SizeTerm& y : SizeAccess::terms(b)) {
      SizeTerm& term = terms.emplace_back(checked_mul(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const auto& p, const auto& q) { return ir::compare(*p, *q) < 0; });
    }
  }
  return SizeAccess::sum(std::move(terms), constant);
}

Size floor_div(const Size& a, const Size& b) {
  if (b == 0 || (a.is_constant() && b.is_constant())) {
    return ir::floor_divide(SizeAccess::constant(a), b.value());
  }
  if (const auto exact = ir::exact_div(a, b)) return *exact;
  if (!b.is_constant()) return ir::make_atom(ir::Kind::floor_div, a, b);
  if (b.value() < 0) return floor_div(-a, -b);

  // Move whole multiples of the divisor out of the division, so that equal quotients have one form.
  std::vector<SizeTerm> whole;
  for (const SizeTerm& term : SizeAccess::terms(a)) {
    if (term.coefficient % b.value() == 0) {
      whole.push_back({term.coefficient / b.value(), term.factors});
    }
  }
  const Size outside =
      SizeAccess::sum(std::move(whole), ir::floor_divide(SizeAccess::constant(a), b.value()));
  const Size rest = a - outside * b;
  return rest.is_constant() ? outside : outside + ir::quotient_atom(rest, b.value());
}

Size min(const Size& a, const Size& b) { return ir::extremum(ir::Kind::min, a, b); }
Size max(const Size& a, const Size& b) { return ir::extremum(ir::Kind::max, a, b); }

}  // namespace andon
