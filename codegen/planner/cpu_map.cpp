// The CPU's schedule for a map.
#include <algorithm>

#include "codegen/planner/cpu_draft.hpp"
#include "codegen/planner/cpu_lanes.hpp"

namespace andon::planner {
namespace {

/// Enough elements to hide a task's start, and few enough to share out evenly.
constexpr std::int64_t kTaskElements = 8192;
/// A staged tile takes half of a small L1, and both sides move in runs of four cache lines.
constexpr std::int64_t kTileRows = 64;
constexpr std::int64_t kTileColumns = 64;

}  // namespace

Schedule schedule_cpu_map(CpuDraft& draft) {
  const ir::Kernel& kernel = draft.kernel;
  const ir::Hook& body = std::get<ir::MapBody>(kernel.body).body;
  const int last = kernel.rank() - 1;
  draft.take_threads(draft.outer(last + 1) * (4.0 + ir::cost(kernel.expr, body)) / 2 / draft.lanes);

  CpuMap map{.row_axis = last - 1};
  std::vector<ir::ExprId> loads;
  if (count_scattered(kernel, body, last, draft.lanes) > 0) {
    for (int axis = last - 1; axis >= 0; --axis) {
      auto found = transposed_loads(kernel, body, last, axis, draft.lanes);
      if (found.size() <= loads.size()) continue;
      loads = std::move(found);
      map.row_axis = axis;
    }
  }
  map.staged = draft.stage(loads, kTileRows, kTileColumns);

  std::int64_t rows = kTileRows;
  std::int64_t columns = kTileColumns;
  if (loads.empty()) {
    columns = even_block(draft.extent(last), kTaskElements, 64);
    rows = last == 0 ? 1 : even_block(draft.extent(map.row_axis), kTaskElements / columns, 1);
  }
  draft.cut_singly(last, map.row_axis);
  if (last > 0) draft.cut(map.row_axis, rows, loads.empty() ? 1 : kTileRows);
  draft.cut(last, columns, 64);
  draft.choices.body = std::move(map);
  const TileSize task{rows, columns, 1};
  return draft.finish(loads.empty() ? "vectors" : "transposed through a tile",
                      {task, task, {1, draft.lanes, 1}});
}

}  // namespace andon::planner
