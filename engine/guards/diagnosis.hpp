// The diagnosis: follows a NaN or an infinity back through the graph, one element at a time, to the
// op that made it or the tensor that brought it in.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/guards/search.hpp"

namespace andon::engine::guards {

/// One element on the path from the origin of a fault to the guard that caught it.
struct ChainLink {
  Element element;
  double value = 0;  ///< Rounded to the node's type.
  double exact = 0;  ///< The result of the op on its operands, in double precision.
  /// For a map, its operands. For a reduction, its largest term. For a product, the two factors of
  /// its largest term.
  std::vector<double> operands{};
  std::int64_t terms = 0;  ///< The number of terms of a reduction, a scan or a product.
  double magnitude = 0;    ///< The sum of those terms' magnitudes.
};

/// Returns the chain from the origin of the fault to the element `found`.
std::vector<ChainLink> diagnose(Replay& replay, const codegen::MaskPaths& masks,
                                const ElementValue& found);

}  // namespace andon::engine::guards
