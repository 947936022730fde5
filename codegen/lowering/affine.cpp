#include "codegen/lowering/affine.hpp"

#include <algorithm>
#include <cmath>

#include "codegen/fusion/axis_runs.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::codegen {

Size Affine::coefficient(int variable) const {
  const auto found = std::ranges::find(terms, variable, &std::pair<int, Size>::first);
  return found == terms.end() ? Size(0) : found->second;
}

Affine operator+(const Affine& a, const Affine& b) {
  Affine sum{a.offset + b.offset, a.terms};
  for (const auto& [variable, coefficient] : b.terms) {
    const auto at = std::ranges::lower_bound(sum.terms, variable, {}, &std::pair<int, Size>::first);
    if (at == sum.terms.end() || at->first != variable) {
      sum.terms.emplace(at, variable, coefficient);
      continue;
    }
    at->second = at->second + coefficient;
    if (at->second == 0) sum.terms.erase(at);
  }
  return sum;
}

Affine operator-(const Affine& a, const Affine& b) { return a + b * Size(-1); }

Affine operator*(const Affine& a, const Size& factor) {
  if (factor == 0) return {};
  Affine product{a.offset * factor, a.terms};
  for (auto& term : product.terms) term.second = term.second * factor;
  return product;
}

Affine linear(const Index& index, const Shape& strides) {
  Affine sum;
  for (std::size_t i = 0; i < index.size(); ++i) sum = sum + index[i] * strides[i];
  return sum;
}

Affine IndexSpace::add(Variable variable) {
  auto found = variable.kind == Variable::Kind::loop ? variables_.end()
                                                     : std::ranges::find(variables_, variable);
  if (found == variables_.end()) found = variables_.insert(found, std::move(variable));
  return {.terms = {{static_cast<int>(found - variables_.begin()), 1}}};
}

std::optional<Size> IndexSpace::lower_bound_of(const Affine& a) const {
  Size bound = a.offset;
  for (const auto& [variable, coefficient] : a.terms) {
    if (ir::provably_nonnegative(coefficient)) continue;
    const auto& extent = (*this)[variable].extent;
    if (!extent || !ir::provably_nonnegative(-coefficient)) return std::nullopt;
    bound = bound + coefficient * (*extent - 1);
  }
  return bound;
}

bool IndexSpace::provably_nonnegative(const Affine& a) const {
  const auto bound = lower_bound_of(a);
  return bound && ir::provably_nonnegative(*bound);
}

Affine IndexSpace::quotient(const Affine& a, const Size& divisor) {
  if (a.terms.empty()) return {floor_div(a.offset, max(divisor, 1))};
  Variable variable{.kind = Variable::Kind::quotient, .dividend = a, .divisor = divisor};
  if (const auto negated = lower_bound_of(a * Size(-1))) {
    variable.extent = ir::exact_div(Size(1) - *negated, divisor);
    if (!variable.extent && divisor.is_constant()) {
      variable.extent = floor_div(-*negated, divisor) + 1;
    }
  }
  return add(std::move(variable));
}

Affine IndexSpace::divide(const Affine& a, const Size& divisor) {
  if (divisor == 1) return a;
  Affine whole;
  for (const auto& [variable, coefficient] : a.terms) {
    if (const auto part = ir::exact_div(coefficient, divisor)) {
      whole.terms.emplace_back(variable, *part);
    }
  }
  whole.offset = a.offset.is_constant() && divisor.is_constant()
                     ? floor_div(a.offset, divisor)
                     : ir::exact_div(a.offset, divisor).value_or(0);
  const Affine rest = a - whole * divisor;
  if (!provably_nonnegative(rest)) return quotient(a, divisor);
  if (provably_nonnegative(Affine{divisor - 1} - rest)) return whole;
  return whole + quotient(rest, divisor);
}

Affine IndexSpace::compact(const Affine& position, const Size& extent) {
  const double large = std::max(0x1p20, 16 * ir::estimate(extent));
  const bool has_grown = std::ranges::any_of(position.terms, [&](const auto& term) {
    return std::abs(ir::estimate(term.second)) > large;
  });
  if (!has_grown) return position;
  return add(
      {.kind = Variable::Kind::quotient, .extent = extent, .dividend = position, .divisor = 1});
}

Index IndexSpace::reshape(const Index& index, const Shape& from, const Shape& to) {
  if (from == to) return index;
  Index result(to.size());
  for (const AxisRun& run : matching_runs(from, to)) {
    Affine position;
    for (std::size_t i = run.from_begin; i < run.from_end; ++i) {
      position = position * from[i] + index[i];
    }
    position = compact(position, ir::product(std::span(from).subspan(
                                     run.from_begin, run.from_end - run.from_begin)));
    std::size_t first = run.to_begin;
    while (first < run.to_end && to[first] == 1) ++first;
    Affine outer;  // The row-major position over the run's axes before axis j.
    for (std::size_t j = first; j < run.to_end; ++j) {
      if (to[j] == 1) continue;
      const Affine here =
          divide(position, ir::product(std::span(to).subspan(j + 1, run.to_end - j - 1)));
      result[j] = here - outer * to[j];
      outer = here;
    }
  }
  return result;
}

}  // namespace andon::codegen
