#include "engine/guards/long_rows.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/strided.hpp"

namespace andon::engine::guards {
namespace {

using ir::NodeKind;

/// The element that is term `number` of `element`, or for a product that term's two factors.
std::vector<ElementRange> factors_of_term(const SizedGraph& sized_graph, Element element,
                                          std::int64_t number) {
  const ir::Node& node = sized_graph.graph()[element.node];
  const auto at = [&](ir::NodeId id, const Dims& index) {
    const Dims strides = runtime::row_major_strides(sized_graph.shape(id));
    return ElementRange::of({id, reference::dot(index, strides)});
  };
  Dims index = reference::unflatten(element.position, sized_graph.shape(element.node));
  if (node.kind == NodeKind::contract) {
    Dims right = index;
    index.back() = right.end()[-2] = number;
    return {at(node.operands[0], index), at(node.operands[1], right)};
  }
  const Dims& extents = sized_graph.shape(node.operands[0]);
  for (auto axis = node.axes.rbegin(); axis != node.axes.rend(); ++axis) {
    index[*axis] = number % extents[*axis];
    number /= extents[*axis];
  }
  return {at(node.operands[0], index)};
}

/// The numbers of the first NaN among the first `terms` of a row, or else of the first infinities.
std::vector<std::int64_t> first_bad_terms(const Probe& probe, Element element, std::int64_t terms) {
  std::vector<std::int64_t> numbers;
  for (const ir::Check check : {ir::kNan, ir::kPositiveInf, ir::kNegativeInf}) {
    const std::int64_t number = probe.first_term(element, check).value_or(terms);
    if (number >= terms) continue;
    numbers.push_back(number);
    if (check == ir::kNan) break;
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

std::optional<RowSummary> summarise_long_row(const Replay& replay, ElementInterpreter& interpreter,
                                             Element element, double value) {
  const SizedGraph& sized_graph = interpreter.sized_graph();
  if (!has_long_rows(sized_graph, element.node)) return std::nullopt;
  const ir::Node& node = sized_graph.graph()[element.node];
  const bool is_scan = node.kind == NodeKind::scan;
  const Probe probe = replay.probe(interpreter);
  RowSummary row{.terms = is_scan ? sized_graph.prefix(element).count
                                  : row_length(sized_graph, element.node)};
  const ir::Reduction reduction =
      node.kind == NodeKind::reduce ? node.reduction : ir::Reduction::sum;

  reference::Accumulator accumulator(reduction, node.dtype);
  for (const std::int64_t number : first_bad_terms(probe, element, row.terms)) {
    double term = 1;
    for (const ElementRange& factor : factors_of_term(sized_graph, element, number)) {
      term *= interpreter.value(factor[0]).number.real;
      row.suspects.push_back(factor);
    }
    accumulator.add({.real = term});
    row.magnitude += std::abs(term);
  }
  if (!row.suspects.empty()) {
    row.value = accumulator.result().real;
    const double stored = ir::round_to(node.dtype, row.value);
    const bool explains = !std::isfinite(stored) && (std::isnan(value) || stored == value);
    return explains ? std::optional(row) : std::nullopt;
  }

  // Every term is finite, so the sum overflowed.
  if (is_scan || reduction != ir::Reduction::sum) return std::nullopt;
  const std::optional<Probe::Totals> totals = probe.totals(element);
  if (!totals || (std::isfinite(ir::round_to(node.dtype, totals->sum)) &&
                  totals->magnitude <= std::numeric_limits<float>::max())) {
    return std::nullopt;
  }
  row.value = totals->sum;
  row.magnitude = totals->magnitude;
  row.suspects = factors_of_term(sized_graph, element, totals->largest);
  return row;
}

}  // namespace andon::engine::guards
