#include "codegen/cpu/emit/tasks.hpp"

#include <numeric>

namespace andon::codegen::cpu {

Range Range::subrange(const Reg& start, const Reg& most, std::int64_t multiple) const {
  const Reg stop = min(start + most, end);
  const bool is_all =
      start.is_literal() && begin.is(start.literal) && stop.is_literal() && end.is(stop.literal);
  return is_all ? *this : Range{axis, start, stop, std::gcd(alignment, multiple), axis_end};
}

Reg TaskGrid::dim(const ir::Dim& dim) const {
  return dim.is_constant() ? dim.value : arguments_[dim.parameter];
}

Range TaskGrid::part_of(const Range& range, const Task& task, std::int64_t multiple) const {
  if (parts_.is(1)) return range;
  const Reg size = ceil_div(range.size(), dim(parts_) * multiple) * multiple;
  return range.subrange(min(range.begin + task.part * size, range.end), size, multiple);
}

Reg TaskGrid::tasks_along(int axis) const {
  const Reg size = dim(task_shape_[axis]);
  return size.is(0) ? 1 : ceil_div(extent(axis), size);
}

Reg TaskGrid::task_count() const {
  Reg count = dim(parts_);
  for (int axis = 0; axis < kernel_.rank(); ++axis) count = count * tasks_along(axis);
  return count;
}

Task TaskGrid::task(const Reg& index) const {
  const int rank = kernel_.rank();
  Task task{index, std::vector<Range>(rank), Regs(rank)};
  // The outermost axis with several tasks takes what is left of the index, with no remainder.
  int outermost = 0;
  while (outermost < rank && tasks_along(outermost).is(1)) ++outermost;
  task.part = index % dim(parts_);
  Reg rest = index / dim(parts_);
  for (int axis = rank - 1; axis >= 0; --axis) {
    task.ranges[axis] = full_range(axis);
    const Reg count = tasks_along(axis);
    if (count.is(1) || count.is(0)) continue;
    const ir::Dim& size = task_shape_[axis];
    task.origin[axis] = (axis == outermost ? rest : rest % count) * dim(size);
    task.ranges[axis] = full_range(axis).subrange(task.origin[axis], dim(size), size.value);
    // When the tasks divide the axis exactly, none needs clamping to its end.
    if (size.is_constant() && kernel_.extents[axis].is_multiple_of(size.value)) {
      task.ranges[axis].end = task.origin[axis] + size.value;
    }
    rest = rest / count;
  }
  return task;
}

Task TaskGrid::task_after(const Task& earlier) const {
  return task(min(earlier.index + 1, task_count() - 1));
}

}  // namespace andon::codegen::cpu
