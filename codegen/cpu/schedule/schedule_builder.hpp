// What every CPU scheduler uses: the request's sizes, and a builder that assembles the Schedule.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codegen/cpu/schedule/choices.hpp"
#include "codegen/schedule.hpp"

namespace andon::codegen::cpu {

/// A kernel at the sizes of one request, on a CPU target that has been checked.
struct SizedKernel {
  explicit SizedKernel(const ScheduleRequest& request);

  std::int64_t extent(int axis) const { return kernel.extents[axis].in(request.parameters); }
  bool is_constant(int axis) const { return kernel.extents[axis].is_constant(); }
  /// The product of the extents of the axes before `end`, other than `except`.
  std::int64_t positions(int end, int except = -1) const;
  /// The product of the extents of all the axes before `end`. It is a double, for estimates, since
  /// it may be too large for an integer.
  double volume(int end) const;
  /// How many threads are worth using for work that would take one thread this many cycles.
  int threads_for(double cycles) const;

  const ScheduleRequest& request;
  const ir::Kernel& kernel;
  const CpuTarget& target;
  const int lanes;  ///< The 32-bit lanes of a vector.
};

/// Divides a kernel into tasks, lays out its scratch memory and numbers its arguments.
class ScheduleBuilder {
 public:
  ScheduleBuilder(const SizedKernel& sized, int threads);

  /// A number that changes with the sizes, and that `multiple` always divides. It is passed as an
  /// argument, so that a new size needs no new code; in a kernel of constant sizes it is a
  /// constant.
  ir::Dim argument(std::int64_t value, std::int64_t multiple);

  /// Divides `axis` into `count` tasks of `size` positions, where `size` is as for `argument`. An
  /// axis that is never partitioned is whole in every task.
  void partition(int axis, std::int64_t count, std::int64_t size, std::int64_t multiple);
  /// Gives each task one position along each of the axes before `end`, other than `except`.
  void partition_batch(int end, int except = -1);
  /// Has `parts` tasks share each block of the index space.
  void share(std::int64_t parts);

  /// Takes scratch memory of each thread's own, and gives its offset.
  ir::Dim allocate(std::int64_t bytes);
  /// A scratch matrix with padded rows. Its row stride is an argument unless `columns` is the same
  /// at every size.
  ScratchMatrix matrix(std::int64_t rows, std::int64_t columns, bool columns_are_constant);
  /// A staging tile for each of `loads`.
  std::vector<StagedLoad> stage(const std::vector<ir::ExprId>& loads, std::int64_t rows,
                                std::int64_t columns);

  /// `method` and `tiling` describe the schedule to people, and have no effect on its code.
  Schedule finish(std::string method, const Tiling& tiling);

  CpuChoices choices;

 private:
  const SizedKernel& sized_;
};

/// The words in a scratch row that holds `columns`. It is an odd number of cache lines, so that the
/// elements of a column fall in different sets of the cache.
std::int64_t padded_row(std::int64_t columns);

/// Cuts `extent` into the fewest equal blocks of at most `most`, and gives their size rounded up to
/// a multiple of `multiple`. The rounding may take it past `most`.
std::int64_t even_block(std::int64_t extent, std::int64_t most, std::int64_t multiple);

}  // namespace andon::codegen::cpu
