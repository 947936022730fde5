// A CPU schedule while it is being made, and each skeleton's part in that.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codegen/planner/cpu_choices.hpp"
#include "codegen/planner/schedule.hpp"

namespace andon::planner {

/// Every number that reaches the code goes through `fixed` or `sized`, which write the variant.
class CpuDraft {
 public:
  explicit CpuDraft(const ScheduleRequest& request);

  std::int64_t extent(int axis) const { return kernel.extents[axis].in(request.parameters); }
  bool is_constant(int axis) const { return kernel.extents[axis].is_constant(); }
  /// The product of the extents of the axes below `axis`.
  double outer(int axis) const;

  /// A choice that shapes the code.
  template <typename T>
  T fixed(T choice) {
    note(static_cast<std::int64_t>(choice));
    return choice;
  }
  ir::Dim baked(std::int64_t value) { return {fixed(value)}; }
  /// A number that follows the sizes, and that `multiple` always divides. It is an argument when
  /// the kernel has any.
  ir::Dim sized(std::int64_t value, std::int64_t multiple = 1);

  /// Gives each task `size` positions along `axis`. An axis that is never cut is left whole.
  void cut(int axis, std::int64_t size, std::int64_t multiple = 1);
  /// Gives each task one position along each of the axes below `end`, other than `except`.
  void cut_singly(int end, int except = -1);
  /// Takes as many threads as work of so many cycles can pay for.
  int take_threads(double cycles);

  /// Memory of each thread's own.
  ir::Dim reserve(std::int64_t bytes);
  /// Rows are an odd number of cache lines long, so that a column spreads over the cache's sets.
  CpuBuffer matrix(std::int64_t rows, std::int64_t columns, bool columns_are_fixed);
  std::vector<StagedLoad> stage(const std::vector<ir::ExprId>& loads, std::int64_t rows,
                                std::int64_t columns);

  Schedule finish(std::string method, const Tiling& tiling);

  const ScheduleRequest& request;
  const ir::Kernel& kernel;
  const CpuTarget& target;
  const int lanes;
  CpuChoices choices;

 private:
  void note(std::int64_t choice);
  std::string variant_;
};

/// The words of a padded row that holds `columns`.
std::int64_t padded_row(std::int64_t columns);
/// The size of each of the fewest equal blocks, a multiple of `multiple`, that cover `extent` with
/// none much over `most`.
std::int64_t even_block(std::int64_t extent, std::int64_t most, std::int64_t multiple);
/// The largest tile for this many columns, or for any number when that is 0.
RegisterTile register_tile(const CpuTarget& target, std::int64_t columns);
/// How to multiply a few rows by what `hook` gives.
ProductMethod skinny_method(const CpuDraft& draft, const ir::Hook& hook, int depth, int columns);
/// Products with no more rows than this stream their other operand, and never pack it.
inline constexpr std::int64_t kSkinnyRows = 4;

Schedule schedule_cpu_map(CpuDraft& draft);
Schedule schedule_cpu_rows(CpuDraft& draft);
Schedule schedule_cpu_matmul(CpuDraft& draft);
Schedule schedule_cpu_attention(CpuDraft& draft);

}  // namespace andon::planner
