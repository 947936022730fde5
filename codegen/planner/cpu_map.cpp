// The CPU's schedule for a map.
#include <algorithm>

#include "codegen/planner/cpu_draft.hpp"
#include "codegen/planner/cpu_lanes.hpp"

namespace andon::planner {
namespace {

/// Enough elements to hide a task's start, and few enough to share out evenly.
constexpr std::int64_t kTaskElements = 8192;
/// A staged tile takes half of a small L1, and both sides move in runs of four cache lines.
constexpr std::int64_t kTile = 64;
/// Main memory wants longer runs, and this tile still takes only half of a small L2.
constexpr std::int64_t kStreamingTile = 256;

/// When a transposition's two sides overflow the last cache, reading each line of the output
/// before it is overwritten would be a third of the traffic. Short rows have too few whole lines.
ir::ExprId store_to_stream(const CpuDraft& draft, const ir::Hook& body) {
  const ir::Kernel& kernel = draft.kernel;
  const auto is_store = [&](ir::ExprId id) { return kernel.expr[id].form == ir::Form::store; };
  if (std::ranges::count_if(body.effects, is_store) != 1) return ir::kNoExpr;
  const ir::ExprId store = *std::ranges::find_if(body.effects, is_store);
  const bool is_dense = size_of(kernel.buffer(store).dtype) == 4 &&
                        kernel.expr[store].offset() == ir::kNoExpr &&
                        kernel.access(store).strides.back().is(1);
  const bool is_large =
      4 * draft.outer(kernel.rank()) > static_cast<double>(draft.target.l3_bytes) / 3 &&
      draft.extent(kernel.rank() - 1) >= kStreamingTile;
  return is_dense && is_large ? store : ir::kNoExpr;
}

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
  if (!loads.empty()) map.streamed = draft.fixed(store_to_stream(draft, body));
  const bool streams = map.streamed != ir::kNoExpr;
  std::int64_t rows = streams ? kStreamingTile : kTile;
  std::int64_t columns = streams ? kStreamingTile : kTile;
  // A streaming task's share of a row reaches up to a line past its tile.
  map.staged = draft.stage(loads, rows, columns + (streams ? kLineWords + draft.lanes : 0));
  if (loads.empty()) {
    columns = even_block(draft.extent(last), kTaskElements, 64);
    rows = last == 0 ? 1 : even_block(draft.extent(map.row_axis), kTaskElements / columns, 1);
  }
  draft.cut_singly(last, map.row_axis);
  if (last > 0) draft.cut(map.row_axis, rows, loads.empty() ? 1 : rows);
  draft.cut(last, columns, loads.empty() ? 64 : columns);
  draft.choices.body = std::move(map);
  const TileSize task{rows, columns, 1};
  std::string method = loads.empty() ? "vectors" : "transposed through a tile";
  if (streams) method += ", streamed past the caches";
  return draft.finish(std::move(method), {task, task, {1, draft.lanes, 1}});
}

}  // namespace andon::planner
