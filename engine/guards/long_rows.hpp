// Picks out the few terms that explain a bad element of a long reduction, scan or product, so that
// the diagnosis need not interpret them all.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/guards/replay.hpp"

namespace andon::engine::guards {

struct RowSummary {
  double value = 0;  ///< The element, as far as it decides the kind of fault.
  std::int64_t terms = 0;
  double magnitude = 0;  ///< The sum of the terms' magnitudes.
  /// In the form of ElementInterpreter::parts: the first NaN among the terms; or else the first
  /// +Inf and the first -Inf; or else the largest term.
  std::vector<ElementRange> suspects{};
};

/// Gives nothing if the element's row is short, or if the interpreter does not confirm that those
/// terms explain `value`, which is the element as it was found.
std::optional<RowSummary> summarise_long_row(const Replay& replay, ElementInterpreter& interpreter,
                                             Element element, double value);

}  // namespace andon::engine::guards
