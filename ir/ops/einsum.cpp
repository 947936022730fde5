// Einstein summation, as transposes, sums and matrix products.
#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>

#include "ir/ops/registry.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Call;
using ir::Op;
using ir::Registration;

/// One for each axis. A letter is its character's code. The axes under an ellipsis are -1, -2 and
/// so on from the last, since that is how they broadcast.
using Labels = std::vector<int>;

struct Labelled {
  Value value;
  Labels labels;

  int axis_of(int label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
};

bool has_label(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels joined(std::initializer_list<Labels> groups) {
  Labels all;
  for (const Labels& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

/// One operand's part of the equation, or the result's.
struct Subscripts {
  Labels letters;
  std::optional<std::size_t> ellipsis;  ///< How many letters come before it.

  Subscripts(const Op& op, std::string_view term) {
    for (std::size_t at = 0; at < term.size(); ++at) {
      const char c = term[at];
      if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        letters.push_back(c);
      } else if (term.substr(at).starts_with("...") && !ellipsis) {
        ellipsis = letters.size();
        at += 2;
      } else {
        op.fail("the term '", term, "' may hold only letters and one '...'");
      }
    }
  }

  Labels with_hidden(int count) const {
    if (!ellipsis) return letters;
    Labels hidden(count);
    std::iota(hidden.begin(), hidden.end(), -count);
    Labels labels = letters;
    labels.insert(labels.begin() + static_cast<int>(*ellipsis), hidden.begin(), hidden.end());
    return labels;
  }
};

std::vector<Labelled> label_operands(const Op& op, std::string_view terms,
                                     const std::vector<Operand>& operands) {
  if (const auto count = std::ranges::count(terms, ',') + 1; count != std::ssize(operands)) {
    op.fail("the equation has terms for ", count, " operands, and there are ", operands.size());
  }
  const DType type = op.common_type(operands);
  std::vector<Labelled> labelled;
  for (const Operand& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    const Value value = op.tensor(operand, type);
    const Subscripts subscripts(op, term);
    const int hidden = value.rank() - static_cast<int>(subscripts.letters.size());
    if (hidden < 0 || (hidden > 0 && !subscripts.ellipsis)) {
      op.fail("the term '", term, "' doesn't fit its operand's rank: ", op.show(value));
    }
    labelled.push_back({value, subscripts.with_hidden(hidden)});
  }
  return labelled;
}

/// With no `term`, the result has the ellipsis and then the letters that occur once, sorted.
Labels label_result(const Op& op, std::optional<std::string_view> term,
                    const std::vector<Labelled>& operands) {
  std::map<int, int> uses;
  for (const Labelled& operand : operands) {
    for (const int label : operand.labels) ++uses[label];
  }
  Labels result;
  if (!term) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) result.push_back(label);
    }
    return result;
  }
  result = Subscripts(op, *term).with_hidden(uses.empty() ? 0 : std::max(0, -uses.begin()->first));
  for (const int label : result) {
    const std::string letter(1, static_cast<char>(label));
    if (!uses.contains(label)) op.fail("no operand has the result's axis '", letter, "'");
    if (std::ranges::count(result, label) > 1) op.fail("the result has '", letter, "' twice");
  }
  return result;
}

/// Where an operand repeats a label, takes the diagonal of those axes.
void take_diagonals(const Op& op, Labelled& x) {
  for (int second = 1; second < std::ssize(x.labels); ++second) {
    const int label = x.labels[second];
    const int first = x.axis_of(label);
    if (first == second) continue;
    op.require_equal(x.value.size(first), x.value.size(second),
                     cat("the axes named '", std::string(1, static_cast<char>(label)),
                         "' differ in size: ", op.show(x.value)));
    const Value steps =
        op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {x.value.size(first)}});
    x.value = take_nd(x.value, {steps, steps}, {first, second});
    x.labels.erase(x.labels.begin() + second);
    if (second > first + 1) {  // take_nd has put the diagonal first.
      std::rotate(x.labels.begin(), x.labels.begin() + first, x.labels.begin() + first + 1);
    }
    --second;
  }
}

/// Gives each label one size. Once axes are merged, a size of 1 could no longer broadcast.
void broadcast_by_label(const Op& op, std::vector<Labelled>& operands) {
  std::map<int, Shape> sizes;
  for (const Labelled& x : operands) {
    for (int axis = 0; const int label : x.labels) {
      const std::string name = label < 0 ? "..." : std::string(1, static_cast<char>(label));
      Shape& known = sizes[label];
      known = op.broadcast_shape(known, {x.value.size(axis++)},
                                 cat("shapes don't broadcast: an earlier operand gives '", name,
                                     "' the size ", known, ", and ", op.show(x.value)));
    }
  }
  for (Labelled& x : operands) {
    Shape shape;
    for (const int label : x.labels) shape.push_back(sizes[label][0]);
    x.value = op.expand(x.value, shape);
  }
}

/// Sums over the labels that are not among `kept`, and puts the others in that order.
Value arranged(Labelled x, const Labels& kept) {
  std::vector<int> summed;
  for (const int label : x.labels) {
    if (!has_label(kept, label)) summed.push_back(x.axis_of(label));
  }
  if (!summed.empty()) x.value = cast(sum(x.value, summed), x.value.dtype());
  std::erase_if(x.labels, [&](int label) { return !has_label(kept, label); });
  if (x.labels == kept) return x.value;
  std::vector<int> order;
  for (const int label : kept) order.push_back(x.axis_of(label));
  return transpose(x.value, order);
}

Shape sizes_of(const Labelled& x, const Labels& labels) {
  Shape shape;
  for (const int label : labels) shape.push_back(x.value.size(x.axis_of(label)));
  return shape;
}

/// The product of two operands, summed over the labels that are not `needed` afterwards.
Labelled contracted(const Op& op, const Labelled& a, const Labelled& b, const Labels& needed) {
  Labels batch;
  Labels inner;
  Labels rows;
  Labels columns;
  for (const int label : a.labels) {
    if (has_label(b.labels, label)) {
      (has_label(needed, label) ? batch : inner).push_back(label);
    } else if (has_label(needed, label)) {
      rows.push_back(label);
    }
  }
  std::ranges::copy_if(b.labels, std::back_inserter(columns), [&](int label) {
    return !has_label(a.labels, label) && has_label(needed, label);
  });
  const auto as_matrices = [&](const Labelled& x, const Labels& down, const Labels& across) {
    Shape shape = sizes_of(x, batch);
    shape.insert(shape.end(), {ir::product(sizes_of(x, down)), ir::product(sizes_of(x, across))});
    return op.reshaped(arranged(x, joined({batch, down, across})), shape);
  };
  const Value left = as_matrices(a, rows, inner);
  const Value right = as_matrices(b, inner, columns);
  Shape shape = sizes_of(a, joined({batch, rows}));
  std::ranges::copy(sizes_of(b, columns), std::back_inserter(shape));
  // With nothing to sum, the product is elementwise, and so fuses with its neighbours.
  return {op.reshaped(inner.empty() ? left * right : matmul(left, right), shape),
          joined({batch, rows, columns})};
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Operand>& operands) {
  const Op op("einsum", operands);
  std::string compact(equation);
  std::erase(compact, ' ');
  const std::string_view text = compact;
  const std::size_t arrow = text.find("->");
  std::vector<Labelled> terms = label_operands(op, text.substr(0, arrow), operands);
  std::optional<std::string_view> result_term;
  if (arrow != std::string_view::npos) result_term = text.substr(arrow + 2);
  const Labels result = label_result(op, result_term, terms);
  for (Labelled& term : terms) take_diagonals(op, term);
  broadcast_by_label(op, terms);

  Labelled total = terms[0];
  for (std::size_t next = 1; next < terms.size(); ++next) {
    Labels needed = result;
    for (const Labelled& later : std::span(terms).subspan(next + 1)) {
      needed = joined({needed, later.labels});
    }
    total = contracted(op, total, terms[next], needed);
  }
  return arranged(total, result);
}
const Registration kEinsum(
    [](const Call& call) {
      return einsum(call.get<Text>("equation").value, {call.operands.begin(), call.operands.end()});
    },
    "einsum(equation: str, *operands: Value)",
    "As NumPy's, with an equation such as `\"bij,bjk->bik\"`. The operands are multiplied from "
    "left to right.");

}  // namespace andon
