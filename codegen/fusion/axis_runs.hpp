// Which axes a reshape splits or merges. Fusion uses this to choose layouts, and lowering to
// compute indices.
#pragma once

#include <cstddef>
#include <vector>

#include "andon/size.hpp"

namespace andon::codegen {

/// Consecutive axes of one shape and of another, each as [begin, end), whose sizes have the same
/// product. A reshape between the shapes regroups the axes of each run by themselves.
struct AxisRun {
  std::size_t from_begin, from_end, to_begin, to_end;
};

/// Cuts two shapes with the same number of elements into the shortest runs, innermost first.
std::vector<AxisRun> matching_runs(const Shape& from, const Shape& to);

}  // namespace andon::codegen
