// Finds the softmaxes that treat a row of -Inf as fully masked, as attention with a mask does.
//
// Such a row gives zeros, so no NaN shows that its scores were -Inf because a product overflowed or
// read an infinity. The product gets a guard for -Inf. When that trips, the diagnosis checks
// whether a whole row was lost; any other -Inf is absorbed by the softmax, and is no fault.
#pragma once

#include <vector>

#include "ir/graph/graph.hpp"

namespace andon::codegen {

struct MaskedRows {
  /// The max of each row, which the graph compares with -Inf. For rows of one element, `scores`.
  ir::NodeId row_max = ir::kNoNode;
  ir::NodeId scores = ir::kNoNode;
  /// A product, once it has been scaled, whose elements reach the same positions of the scores.
  ir::NodeId product = ir::kNoNode;
  /// Or else those positions with the last two axes of the scores swapped.
  bool transposed = false;
};

std::vector<MaskedRows> find_masked_rows(const ir::Graph& graph);

}  // namespace andon::codegen
