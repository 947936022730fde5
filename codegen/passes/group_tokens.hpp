// In `h[:, None, :] @ W[e]`, as in a mixture of experts, each *token* of the batch multiplies the
// matrix that its index picks. Taken one by one, the tokens would read each matrix many times. This
// pass puts those that pick the same matrix into blocks of rows, and multiplies a block at a time.
#pragma once

#include <optional>

#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Takes a simplified graph. Gives one that is still to be simplified, or nothing if no product
/// would gain.
std::optional<ir::Graph> group_tokens(const ir::Graph& graph);

}  // namespace andon::codegen
