#include "codegen/planner/domain.hpp"

#include <algorithm>
#include <cmath>

#include "ir/size_algebra.hpp"

namespace andon::planner {
namespace {

/// An instruction notes the axes that it varies along in 32 bits.
constexpr int kMaxDigits = 26;
/// The widest side of a product that the skinny paths take.
constexpr int kSkinny = 8;

class Arranger {
 public:
  Arranger(const Digits& digits, const Usage& usage) : digits_(digits), usage_(usage) {}

  std::vector<int> with_role(int role) const {
    std::vector<int> found;
    for (int i = 0; i < std::ssize(digits_); ++i) {
      if (digits_[i].role == role) found.push_back(i);
    }
    return found;
  }

  void order_by_store(std::vector<int>& digits) const {
    std::ranges::stable_sort(digits, std::greater(), [&](int digit) {
      return std::abs(ir::estimate(usage_.first_store.coefficient(digit)));
    });
  }

  /// Neighbours become one axis where every index steps through them as one.
  Loops joined(const std::vector<int>& digits) const {
    Loops loops;
    for (const int digit : digits) {
      const bool joins = !loops.empty() && std::ranges::all_of(usage_.forms, [&](const Affine& f) {
        return continues(f, loops.back().back(), digit);
      });
      if (!joins) loops.emplace_back();
      loops.back().push_back(digit);
    }
    return loops;
  }

  /// Batch digits that only repeat the right operand become more rows of one product, as long as
  /// the left operand, whose indices are those that hold a digit of `inner`, stays plain rows.
  void fold_into_rows(std::vector<int>& batch, std::vector<int>& rows,
                      const std::vector<int>& inner) const {
    for (; !batch.empty() && (usage_.right_digits >> batch.back() & 1U) == 0; batch.pop_back()) {
      const auto stays_plain = [&](const Affine& form) {
        return continues(form, batch.back(), rows.front()) ||
               std::ranges::all_of(inner, [&](int k) { return form.coefficient(k) == 0; });
      };
      if (!rows.empty() && !std::ranges::all_of(usage_.forms, stays_plain)) return;
      rows.insert(rows.begin(), batch.back());
    }
  }

  bool should_transpose(const std::vector<int>& m, const std::vector<int>& n) const {
    const Size rows = extent(m);
    const Size columns = extent(n);
    const auto is_skinny = [](const Size& s) { return s.is_constant() && s.value() <= kSkinny; };
    if (is_skinny(rows)) return is_skinny(columns) && columns.value() < rows.value();
    if (is_skinny(columns)) return true;
    // Stores run along n. But a weight stays on the right, where it is packed once.
    return !usage_.right_is_constant && usage_.first_store.coefficient(m.back()) == 1;
  }

 private:
  bool continues(const Affine& form, int outer, int inner) const {
    return form.coefficient(outer) == form.coefficient(inner) * digits_[inner].extent;
  }

  Size extent(const std::vector<int>& digits) const {
    Size total = 1;
    for (const int digit : digits) total = total * digits_[digit].extent;
    return total;
  }

  const Digits& digits_;
  const Usage& usage_;
};

}  // namespace

bool split_a_digit(Digits& digits, const Usage& usage) {
  if (std::ssize(digits) >= kMaxDigits) return false;
  for (const Variable& quotient : usage.quotients) {
    for (const auto& [variable, coefficient] : quotient.dividend.terms) {
      if (variable >= std::ssize(digits)) break;
      const auto inner = ir::exact_div(
          quotient.divisor, ir::provably_nonnegative(coefficient) ? coefficient : -coefficient);
      const auto outer = inner ? ir::exact_div(digits[variable].extent, *inner) : std::nullopt;
      if (!inner || !outer || *inner == 1 || *outer == 1 || *outer == 0) continue;
      Digit first = digits[variable];
      first.extent = *outer;
      digits[variable].extent = *inner;
      digits.insert(digits.begin() + variable, first);
      return true;
    }
  }
  return false;
}

Arrangement arrange(Skeleton skeleton, const Digits& digits, const Usage& usage) {
  const Arranger arranger(digits, usage);
  std::vector<int> outer = arranger.with_role(0);
  Loops own{arranger.with_role(1), arranger.with_role(2), arranger.with_role(3),
            arranger.with_role(4)};
  Arrangement result;
  switch (skeleton) {
    case Skeleton::map:
      own.clear();
      arranger.order_by_store(outer);
      break;
    case Skeleton::reduce:
    case Skeleton::scan: own.resize(1); break;
    case Skeleton::matmul:
      own.resize(3);
      arranger.fold_into_rows(outer, own[0], own[2]);
      result.transposed = arranger.should_transpose(own[0], own[1]);
      if (result.transposed) std::swap(own[0], own[1]);
      break;
    case Skeleton::attention:
      // One query for each head of a group that shares K and V is several queries of one head.
      if (own[0].empty() && !usage.causal) arranger.fold_into_rows(outer, own[0], own[2]);
      break;
  }
  result.loops = arranger.joined(outer);
  if (result.loops.empty() && own.size() <= 1) result.loops.emplace_back();
  result.loops.insert(result.loops.end(), own.begin(), own.end());
  return result;
}

}  // namespace andon::planner
