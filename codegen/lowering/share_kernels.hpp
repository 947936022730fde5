// Lets steps share a kernel when theirs differ only in where they start to read or write, as the
// steps of an unrolled loop over `xs[t]` do.
#pragma once

#include <vector>

#include "ir/kernel/plan.hpp"

namespace andon::codegen {

/// Turns the offsets that differ into parameters. A kernel with few such relatives stays as it is.
void share_kernels_across_offsets(std::vector<ir::Step>& steps);

}  // namespace andon::codegen
