#include "runtime/guards/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

namespace andon::runtime::guards {
namespace {

using ir::NodeKind;
using ir::ScalarOp;

bool sums(const ir::Node& node) {
  return node.kind == NodeKind::contract || node.kind == NodeKind::scan ||
         (node.kind == NodeKind::reduce && node.reduction == ir::Reduction::sum);
}

bool picks_an_extreme(const ir::Node& node) {
  return is_map(node, ScalarOp::maximum) || is_map(node, ScalarOp::minimum) ||
         (node.kind == NodeKind::reduce && !sums(node));
}

/// What may have made a result bad, from the most likely to the least.
enum class Suspicion : std::uint8_t { nan, infinity, mask, too_large_to_store, none };

class Walk {
 public:
  Walk(Evidence& evidence, const planner::MaskPaths& masks, std::shared_ptr<Probe> probe)
      : evidence_(evidence),
        graph_(evidence.call().prepared),
        masks_(masks),
        probe_(std::move(probe)) {}

  std::vector<Link> from(Sighting seen) {
    std::vector<Link> chain;
    for (std::optional<Sighting> at = std::move(seen); at;) {
      Link& link = chain.emplace_back(Link{at->element, at->value, at->value});
      at = ir::is_leaf(graph_[link.element.node].kind) ? std::nullopt : step_back(link);
    }
    std::ranges::reverse(chain);
    return chain;
  }

 private:
  double stored(Element element, double value) const {
    return ir::round_to(graph_[element.node].dtype, value);
  }

  /// Fills in the link, and returns the operand to blame, if there is one.
  std::optional<Sighting> step_back(Link& link) {
    link.exact = probe_->recompute(link.element).number.real;
    if (std::isfinite(stored(link.element, link.exact))) look_closer(link);
    const double value = stored(link.element, link.exact);
    // A device's order of summation may turn an infinity into a NaN. This kind is the same on all.
    if (!std::isfinite(value)) link.value = value;
    note_operands(link);
    return culprit(link);
  }

  /// The device saw what interpretation doesn't: its rounding, or its order of summation, matters.
  /// So have it store the values within that kernel, as long as the fault stays.
  void look_closer(Link& link) {
    std::shared_ptr<Probe> closer = evidence_.probe_unfused(link.element.node);
    if (!closer || std::isfinite(stored(link.element, closer->value(link.element).number.real))) {
      return;
    }
    probe_ = std::move(closer);
    link.exact = probe_->recompute(link.element).number.real;
  }

  /// Calls `visit` with the elements of each term, or of all the operands, and their values.
  template <typename Visit>
  void for_each_term(Element element, const Visit& visit) {
    const ir::Node& node = graph_[element.node];
    const std::vector<Line> parts = probe_->parts(element);
    std::size_t width = node.kind == NodeKind::contract ? 2 : 1;
    if (node.kind == NodeKind::map) width = parts.size();
    std::vector<Sighting> term(width);
    std::vector<Probe::Values> values(width);
    for (std::size_t first = 0; first < parts.size(); first += width) {
      for (std::size_t j = 0; j < width; ++j) values[j] = probe_->values(parts[first + j]);
      for (std::int64_t i = 0; i < parts[first].count; ++i) {
        for (std::size_t j = 0; j < width; ++j) {
          const Element part = parts[first + j][i];
          term[j] = {part, ir::as_real((*values[j])[i].number, graph_[part.node].dtype)};
        }
        visit(std::span<const Sighting>(term));
      }
    }
  }

  void note_operands(Link& link) {
    double largest = -1;
    for_each_term(link.element, [&](std::span<const Sighting> term) {
      double size = 1;
      for (const Sighting& factor : term) size *= std::abs(factor.value);
      ++link.terms;
      link.magnitude += size;
      if (size <= largest || std::isnan(largest)) return;
      largest = size;
      link.operands.clear();
      for (const Sighting& factor : term) link.operands.push_back(factor.value);
    });
  }

  std::optional<Sighting> culprit(const Link& link) {
    const ir::Node& node = graph_[link.element.node];
    Suspicion strongest = Suspicion::none;
    std::optional<Sighting> blamed;
    for_each_term(link.element, [&](std::span<const Sighting> term) {
      if (is_map(node, ScalarOp::where)) term = term.subspan(term[0].value != 0 ? 1 : 2, 1);
      for (const Sighting& operand : term) {
        const Suspicion suspicion = suspect(link, operand, strongest);
        if (suspicion >= strongest) continue;
        strongest = suspicion;
        blamed = Sighting{operand.element, stored(operand.element, operand.value)};
      }
    });
    return blamed;
  }

  Suspicion suspect(const Link& link, const Sighting& operand, Suspicion to_beat) {
    const ir::Node& node = graph_[link.element.node];
    if (!is_float(graph_[operand.element.node].dtype)) return Suspicion::none;
    if (std::isnan(operand.value)) return Suspicion::nan;
    if (to_beat <= Suspicion::infinity) return Suspicion::none;
    if (picks_an_extreme(node) && operand.value != link.exact) return Suspicion::none;
    if (std::isinf(operand.value)) {
      if (operand.value > 0 || !is_masked(*probe_, masks_, operand.element)) {
        return Suspicion::infinity;
      }
      // A mask is a healthy operand: a map that makes a NaN of it is the origin.
      return std::isnan(link.exact) && !sums(node) ? Suspicion::none : Suspicion::mask;
    }
    // A kernel carries an f16 beyond its range until it stores it. Blaming the first value that was
    // too large makes the answer the same whichever values a plan stores.
    const bool too_large = std::isinf(stored(operand.element, operand.value));
    return too_large && !std::isnan(link.exact) ? Suspicion::too_large_to_store : Suspicion::none;
  }

  Evidence& evidence_;
  const ir::Graph& graph_;
  const planner::MaskPaths& masks_;
  std::shared_ptr<Probe> probe_;
};

}  // namespace

std::vector<Link> diagnose(Evidence& evidence, const planner::MaskPaths& masks,
                           const Sighting& sighting) {
  return Walk(evidence, masks, sighting.probe ? sighting.probe : evidence.probe()).from(sighting);
}

}  // namespace andon::runtime::guards
