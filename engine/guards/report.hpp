// Turns what the diagnosis found into a GuardReport, in terms of the user's own ops, names and
// shapes.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "andon/guard.hpp"
#include "engine/guards/diagnosis.hpp"
#include "engine/guards/strict.hpp"

namespace andon::engine::guards {

/// `guard` is the guard node, or the input or weight that the strict mode scanned.
GuardReport report_fault(const Replay& replay, ir::NodeId guard, const ElementValue& found,
                         std::span<const ChainLink> chain);
/// The report for a guard whose diagnosis could not run, for example for lack of memory.
GuardReport report_undiagnosed(const Replay& replay, ir::NodeId guard,
                               const std::optional<ElementValue>& found, std::string_view why);
GuardReport report_deviation(const Replay& replay, const Deviation& deviation);

}  // namespace andon::engine::guards
