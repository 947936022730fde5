#include "codegen/lowering/loop_nest.hpp"

#include <algorithm>
#include <cmath>

#include "ir/types/size_algebra.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

/// Instr::axes has 32 bits, and the skeleton's own axes need some of them even when they have no
/// loop variable.
constexpr int kMaxLoopVars = 26;
/// The backends' paths for skinny products take at most this many rows.
constexpr int kMaxSkinnyRows = 8;

class LoopArranger {
 public:
  LoopArranger(const LoopVars& vars, const IndexUsage& usage) : vars_(vars), usage_(usage) {}

  std::vector<int> with_role(AxisRole role) const {
    std::vector<int> found;
    for (int i = 0; i < std::ssize(vars_); ++i) {
      if (vars_[i].role == role) found.push_back(i);
    }
    return found;
  }

  /// Sorts loop variables by their stride in `offset`, largest first.
  static void order_by(const Affine& offset, std::vector<int>& vars) {
    std::ranges::stable_sort(vars, std::greater(), [&](int var) {
      return std::abs(ir::estimate(offset.coefficient(var)));
    });
  }

  /// Sorts them as memory has them: by the first store that moves with every loop variable, or else
  /// by the first such load.
  void order_by_memory(std::vector<int>& vars) const {
    const auto is_whole = [&](const Affine& offset) {
      return std::ranges::count_if(offset.terms, [&](const auto& term) {
               return term.first < std::ssize(vars_);
             }) == std::ssize(vars_);
    };
    for (const std::vector<Affine>* offsets : {&usage_.stores, &usage_.loads}) {
      if (const auto found = std::ranges::find_if(*offsets, is_whole); found != offsets->end()) {
        order_by(*found, vars);
        return;
      }
    }
  }

  /// Merges neighbouring loop variables into one axis wherever every index is contiguous across
  /// them.
  Loops merged(const std::vector<int>& vars) const {
    Loops loops;
    for (const int var : vars) {
      const bool merges =
          !loops.empty() && std::ranges::all_of(usage_.indices, [&](const Affine& index) {
            return is_contiguous(index, loops.back().back(), var);
          });
      if (!merges) loops.emplace_back();
      loops.back().push_back(var);
    }
    return loops;
  }

  /// Moves the batch variables that the right operand does not depend on into `rows`, so that
  /// several small products become one. It stops at a variable across which the left operand's rows
  /// are not evenly spaced. The left operand's indices are those that use a variable of `inner`.
  void fold_into_rows(std::vector<int>& batch, std::vector<int>& rows,
                      const std::vector<int>& inner) const {
    for (; !batch.empty() && (usage_.right_vars >> batch.back() & 1U) == 0; batch.pop_back()) {
      const auto stays_strided = [&](const Affine& index) {
        return is_contiguous(index, batch.back(), rows.front()) ||
               std::ranges::all_of(inner, [&](int k) { return index.coefficient(k) == 0; });
      };
      // Rows that are unevenly spaced already, as an image's windows are, have nothing to lose.
      const bool folds = rows.empty() || std::ranges::all_of(usage_.indices, stays_strided) ||
                         (!are_strided(rows, inner) &&
                          is_contiguous(usage_.first_store, batch.back(), rows.front()));
      if (!folds) return;
      rows.insert(rows.begin(), batch.back());
    }
  }

  bool should_transpose(const std::vector<int>& m, const std::vector<int>& n) const {
    const Size rows = extent(m);
    const Size columns = extent(n);
    const auto is_skinny = [](const Size& s) {
      return s.is_constant() && s.value() <= kMaxSkinnyRows;
    };
    if (is_skinny(rows)) return is_skinny(columns) && columns.value() < rows.value();
    if (is_skinny(columns)) return true;
    // Skeletons store along n, so transpose if the output is contiguous along m. A constant right
    // operand stays on the right, though, since there it is packed only once.
    return !usage_.right_is_constant && usage_.first_store.coefficient(m.back()) == 1;
  }

 private:
  /// Whether one step of `outer` moves `index` as far as a whole loop over `inner` does.
  bool is_contiguous(const Affine& index, int outer, int inner) const {
    return index.coefficient(outer) == index.coefficient(inner) * vars_[inner].extent;
  }

  /// Whether each index that uses a variable of `inner` moves evenly over all of `rows`.
  bool are_strided(const std::vector<int>& rows, const std::vector<int>& inner) const {
    return std::ranges::all_of(usage_.indices, [&](const Affine& index) {
      const auto jumps = [&](int outer, int next) { return !is_contiguous(index, outer, next); };
      return std::ranges::all_of(inner, [&](int k) { return index.coefficient(k) == 0; }) ||
             std::ranges::adjacent_find(rows, jumps) == rows.end();
    });
  }

  Size extent(const std::vector<int>& vars) const {
    Size total = 1;
    for (const int var : vars) total = total * vars_[var].extent;
    return total;
  }

  const LoopVars& vars_;
  const IndexUsage& usage_;
};

/// How many steps of `coefficient`, forward or backward, make up `divisor`, if that can be found.
std::optional<Size> steps_within(const Size& divisor, const Size& coefficient) {
  if (ir::provably_nonnegative(coefficient)) return ir::exact_div(divisor, coefficient);
  if (ir::provably_nonnegative(-coefficient)) return ir::exact_div(divisor, -coefficient);
  // A step such as n - 1 has no provable sign, but the count may have one.
  auto count = ir::exact_div(divisor, coefficient);
  if (count && ir::provably_nonnegative(*count)) return count;
  if (count && ir::provably_nonnegative(-*count)) return -*count;
  return std::nullopt;
}

}  // namespace

bool split_loop_var(LoopVars& vars, const IndexUsage& usage) {
  if (std::ssize(vars) >= kMaxLoopVars) return false;
  for (const Variable& quotient : usage.quotients) {
    for (const auto& [variable, coefficient] : quotient.dividend.terms) {
      if (variable >= std::ssize(vars)) break;
      const auto inner = steps_within(quotient.divisor, coefficient);
      const auto outer = inner ? ir::exact_div(vars[variable].extent, *inner) : std::nullopt;
      if (!inner || !outer || *inner == 1 || *outer == 1 || *outer == 0) continue;
      LoopVar first = vars[variable];
      first.extent = *outer;
      vars[variable].extent = *inner;
      vars.insert(vars.begin() + variable, first);
      return true;
    }
  }
  return false;
}

LoopNest choose_loop_nest(Skeleton skeleton, const LoopVars& vars, const IndexUsage& usage) {
  const LoopArranger arranger(vars, usage);
  std::vector<int> outer = arranger.with_role(AxisRole::outer);
  // A product may have no batch axis, but the other skeletons need at least one outer axis.
  const auto at_least_one = [](Loops loops) { return loops.empty() ? Loops(1) : loops; };
  LoopNest nest;
  switch (skeleton) {
    case Skeleton::map:
    case Skeleton::stencil:
      LoopArranger::order_by(usage.first_store, outer);
      nest.loops = at_least_one(arranger.merged(outer));
      return nest;
    case Skeleton::reduce:
    case Skeleton::scan: {
      std::vector<int> row = arranger.with_role(AxisRole::reduced);
      arranger.order_by_memory(outer);
      if (skeleton == Skeleton::reduce) arranger.order_by_memory(row);
      nest.loops = at_least_one(arranger.merged(outer));
      nest.loops.push_back(std::move(row));
      return nest;
    }
    case Skeleton::scatter:
    case Skeleton::sort:
      nest.loops = arranger.merged(outer);
      nest.loops.insert(nest.loops.end(), {arranger.with_role(AxisRole::source),
                                           arranger.with_role(AxisRole::target)});
      return nest;
    case Skeleton::matvec: break;  // Its two loops are always the same.
    case Skeleton::matmul: {
      std::vector<int> m = arranger.with_role(AxisRole::m);
      std::vector<int> n = arranger.with_role(AxisRole::n);
      const std::vector<int> k = arranger.with_role(AxisRole::k);
      arranger.fold_into_rows(outer, m, k);
      nest.transposed = arranger.should_transpose(m, n);
      if (nest.transposed) std::swap(m, n);
      nest.loops = arranger.merged(outer);
      nest.loops.insert(nest.loops.end(), {m, n, k});
      return nest;
    }
    case Skeleton::attention: {
      std::vector<int> query = arranger.with_role(AxisRole::query);
      const std::vector<int> depth = arranger.with_role(AxisRole::depth);
      // When each head has one query, the heads that share K and V become the queries of one head.
      if (query.empty() && !usage.causal) arranger.fold_into_rows(outer, query, depth);
      nest.loops = arranger.merged(outer);
      nest.loops.insert(nest.loops.end(), {query, arranger.with_role(AxisRole::key), depth,
                                           arranger.with_role(AxisRole::value_depth)});
      return nest;
    }
  }
  unhandled_enumerator();
}

}  // namespace andon::codegen
