#include "codegen/fusion/axis_runs.hpp"

#include "ir/types/size_algebra.hpp"

namespace andon::codegen {

std::vector<AxisRun> matching_runs(const Shape& from, const Shape& to) {
  // Matching starts at the last axis, since reshapes most often leave the inner axes alone.
  std::vector<AxisRun> runs;
  std::size_t i = from.size();
  std::size_t j = to.size();
  while (i > 0 && j > 0) {
    AxisRun run{0, i, 0, j};
    Size left = from[--i];
    Size right = to[--j];
    while (left != right && (i > 0 || j > 0)) {
      const bool left_is_short =
          ir::exact_div(right, left) ||
          (!ir::exact_div(left, right) && ir::estimate(left) < ir::estimate(right));
      if (j == 0 || (i > 0 && left_is_short)) {
        left = left * from[--i];
      } else {
        right = right * to[--j];
      }
    }
    run.from_begin = i;
    run.to_begin = j;
    runs.push_back(run);
  }
  if (i > 0 || j > 0) runs.push_back({0, i, 0, j});
  return runs;
}

}  // namespace andon::codegen
