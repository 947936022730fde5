// Recognises row programs that have a quicker loop than the general one.
#pragma once

#include "ir/kernel/kernel.hpp"

namespace andon::codegen {

/// When a row merges axes that memory doesn't, as in a mean over N, H and W, its offsets divide the
/// position by constants. Gives the length of the segments within which no such quotient changes,
/// or 0 if there is none or it is below `shortest`.
int segment_length(const ir::Kernel& kernel, int shortest);

/// Whether the stages are the max of a row, and then the first position that holds it or a NaN.
/// Only the positions that do can then affect the second stage, which has no effects of its own.
bool is_search_for_max(const ir::Kernel& kernel, const ir::ReduceBody& body);

}  // namespace andon::codegen
