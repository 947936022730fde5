#include "engine/guards/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "engine/guards/long_rows.hpp"
#include "support/strings.hpp"

namespace andon::engine::guards {
namespace {

using ir::NodeKind;
using ir::ScalarOp;

bool sums(const ir::Node& node) {
  return node.kind == NodeKind::contract || node.kind == NodeKind::scan ||
         (node.kind == NodeKind::scatter && node.adds) ||
         (node.kind == NodeKind::reduce && node.reduction == ir::Reduction::sum);
}

bool picks_an_extreme(const ir::Node& node) {
  return is_map(node, ScalarOp::maximum) || is_map(node, ScalarOp::minimum) ||
         (node.kind == NodeKind::reduce && !sums(node));
}

/// The ways in which an operand can explain a bad result.
enum class Suspicion : std::uint8_t { nan, infinity, mask, too_large_to_store, none };

/// The operand with the strongest suspicion is blamed.
int strength(Suspicion suspicion) {
  switch (suspicion) {
    case Suspicion::nan: return 4;
    case Suspicion::infinity: return 3;
    case Suspicion::mask: return 2;
    case Suspicion::too_large_to_store: return 1;
    case Suspicion::none: return 0;
  }
  unhandled_enumerator();
}

/// How many operand elements make up one term of a node: all of a map's operands, or a product's
/// two factors.
std::size_t term_width(const ir::Node& node) {
  switch (node.kind) {
    case NodeKind::map: return node.operands.size();
    case NodeKind::contract: return 2;
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::gather:
    case NodeKind::concat:
    case NodeKind::window:
    case NodeKind::update_slice:
    case NodeKind::scatter:
    case NodeKind::argsort:
    case NodeKind::reduce:
    case NodeKind::scan:
    case NodeKind::guard: return 1;
  }
  unhandled_enumerator();
}

class Backtracker {
 public:
  Backtracker(Replay& replay, const codegen::MaskPaths& masks,
              std::shared_ptr<ElementInterpreter> interpreter)
      : replay_(replay),
        graph_(replay.call().prepared),
        masks_(masks),
        interpreter_(std::move(interpreter)) {}

  std::vector<ChainLink> from(ElementValue found) {
    replay_.bind_long_results(*interpreter_, found.element.node);
    std::vector<ChainLink> chain;
    for (std::optional<ElementValue> at = std::move(found); at;) {
      ChainLink& link = chain.emplace_back(ChainLink{at->element, at->value, at->value});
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
  std::optional<ElementValue> step_back(ChainLink& link) {
    const std::optional<RowSummary> row =
        summarise_long_row(replay_, *interpreter_, link.element, link.value);
    link.exact = row ? row->value : interpreter_->recompute(link.element).number.real;
    if (!row && std::isfinite(stored(link.element, link.exact))) retry_unfused(link);
    const double value = stored(link.element, link.exact);
    // A device's order of summation may turn an infinity into a NaN. Reporting the interpreter's
    // value instead gives the same kind of fault on every device.
    if (!std::isfinite(value)) link.value = value;
    const std::vector<ElementRange> parts = row ? row->suspects : interpreter_->parts(link.element);
    record_operands(link, parts);
    if (row) {
      link.terms = row->terms;
      link.magnitude = row->magnitude;
    }
    return blamed_operand(link, parts);
  }

  /// For an element that is bad on the device but finite when interpreted, which means that the
  /// device's rounding or order of summation matters. Reruns the call with that kernel's
  /// intermediate values stored, and uses those from now on if the fault is still there.
  void retry_unfused(ChainLink& link) {
    std::shared_ptr<ElementInterpreter> unfused = replay_.unfused_interpreter(link.element.node);
    if (!unfused || std::isfinite(stored(link.element, unfused->value(link.element).number.real))) {
      return;
    }
    interpreter_ = std::move(unfused);
    link.exact = interpreter_->recompute(link.element).number.real;
  }

  /// Calls `visit` once for each term of `element` in `parts`, with that term's operand elements
  /// and their values.
  template <typename Visit>
  void for_each_term(Element element, std::span<const ElementRange> parts, const Visit& visit) {
    const ir::Node& node = graph_[element.node];
    const std::size_t width = term_width(node);
    std::vector<ElementValue> term(width);
    std::vector<ElementInterpreter::Values> values(width);
    for (std::size_t first = 0; first < parts.size(); first += width) {
      for (std::size_t j = 0; j < width; ++j) values[j] = interpreter_->values(parts[first + j]);
      for (std::int64_t i = 0; i < parts[first].count; ++i) {
        for (std::size_t j = 0; j < width; ++j) {
          const Element part = parts[first + j][i];
          term[j] = {part, ir::as_real((*values[j])[i].number, graph_[part.node].dtype)};
        }
        visit(std::span<const ElementValue>(term));
      }
    }
  }

  void record_operands(ChainLink& link, std::span<const ElementRange> parts) {
    double largest = -1;
    for_each_term(link.element, parts, [&](std::span<const ElementValue> term) {
      double size = 1;
      for (const ElementValue& factor : term) size *= std::abs(factor.value);
      ++link.terms;
      link.magnitude += size;
      if (size <= largest || std::isnan(largest)) return;
      largest = size;
      link.operands.clear();
      for (const ElementValue& factor : term) link.operands.push_back(factor.value);
    });
  }

  std::optional<ElementValue> blamed_operand(const ChainLink& link,
                                             std::span<const ElementRange> parts) {
    const ir::Node& node = graph_[link.element.node];
    Suspicion strongest = Suspicion::none;
    std::optional<ElementValue> blamed;
    for_each_term(link.element, parts, [&](std::span<const ElementValue> term) {
      if (is_map(node, ScalarOp::where)) term = term.subspan(term[0].value != 0 ? 1 : 2, 1);
      for (const ElementValue& operand : term) {
        const Suspicion suspicion = suspect(link, operand, strongest);
        if (strength(suspicion) <= strength(strongest)) continue;
        strongest = suspicion;
        blamed = ElementValue{operand.element, stored(operand.element, operand.value)};
      }
    });
    return blamed;
  }

  /// Whether it is a tap of a window that lies outside the image.
  bool is_padding(Element element) {
    while (graph_[element.node].kind == NodeKind::window) {
      const ir::NodeId fill = graph_[element.node].operands[1];
      element = interpreter_->parts(element).front()[0];
      if (element.node == fill) return true;
    }
    return false;
  }

  Suspicion suspect(const ChainLink& link, const ElementValue& operand, Suspicion to_beat) {
    const ir::Node& node = graph_[link.element.node];
    if (!is_float(graph_[operand.element.node].dtype)) return Suspicion::none;
    if (std::isnan(operand.value)) return Suspicion::nan;
    if (strength(to_beat) >= strength(Suspicion::infinity)) return Suspicion::none;
    if (picks_an_extreme(node) && operand.value != link.exact) return Suspicion::none;
    if (std::isinf(operand.value)) {
      if (operand.value < 0 && is_padding(operand.element)) return Suspicion::mask;
      if (operand.value > 0 || !is_masked(*interpreter_, masks_, operand.element)) {
        return Suspicion::infinity;
      }
      // A mask's -Inf is not a fault, so a map that turns it into a NaN is itself the origin.
      return std::isnan(link.exact) && !sums(node) ? Suspicion::none : Suspicion::mask;
    }
    // Kernels compute f16 values in f32, so one overflows only when it is stored. Blaming the first
    // value that was out of range gives the same origin whichever values the plan stores.
    const bool too_large = std::isinf(stored(operand.element, operand.value));
    return too_large && !std::isnan(link.exact) ? Suspicion::too_large_to_store : Suspicion::none;
  }

  Replay& replay_;
  const ir::Graph& graph_;
  const codegen::MaskPaths& masks_;
  std::shared_ptr<ElementInterpreter> interpreter_;
};

}  // namespace

std::vector<ChainLink> diagnose(Replay& replay, const codegen::MaskPaths& masks,
                                const ElementValue& found) {
  return Backtracker(replay, masks, found.interpreter ? found.interpreter : replay.interpreter())
      .from(found);
}

}  // namespace andon::engine::guards
