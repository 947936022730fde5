// The walk from a bad element back to where it arose.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/guards/search.hpp"

namespace andon::runtime::guards {

/// One element on a fault's way.
struct Link {
  Element element;
  double value = 0;  ///< In the node's type.
  double exact = 0;  ///< What its operands give in double.
  /// A map's operands. For a sum, the largest term; for a contract, that term's two factors.
  std::vector<double> operands{};
  std::int64_t terms = 0;  ///< Of a reduce, a scan or a contract.
  double magnitude = 0;    ///< The sum of those terms' magnitudes.
};

/// From the origin to the element that was seen.
std::vector<Link> diagnose(Evidence& evidence, const planner::MaskPaths& masks,
                           const Sighting& sighting);

}  // namespace andon::runtime::guards
