// Findings as reports, in the user's own ops, names and shapes.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "andon/guard.hpp"
#include "runtime/guards/diagnosis.hpp"
#include "runtime/guards/strict.hpp"

namespace andon::runtime::guards {

/// `guard` is the guard node, or the input or weight that the strict mode scanned.
GuardReport report_fault(const Evidence& evidence, ir::NodeId guard, const Sighting& seen,
                         std::span<const Link> chain);
/// For a guard whose diagnosis could not run, as for lack of memory.
GuardReport report_undiagnosed(const Evidence& evidence, ir::NodeId guard,
                               const std::optional<Sighting>& seen, std::string_view why);
GuardReport report_deviation(const Evidence& evidence, const Deviation& deviation);

}  // namespace andon::runtime::guards
