// The map skeleton. A task is a block of rows, and each row is vectorised along the last axis.
#include <algorithm>

#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/skeletons.hpp"

namespace andon::codegen::cpu {
namespace {

/// A tile's rows are too short for the hardware prefetcher to detect. So while a run of vectors of
/// this tile is computed, an equal part of the next tile is prefetched: at the same position for a
/// contiguous access, and at the transposed position for a staged load.
void prefetch_next_tile(FunctionBuilder& fn, const MapChoices& map, const Regs& origin,
                        const Range& rows, const Range& columns, const Reg& row,
                        const VectorRun& run) {
  const ir::Kernel& kernel = fn.kernel;
  for (ir::ExprId id = 0; id < kernel.expr.size(); ++id) {
    if (!is_access(kernel.expr[id]) || kernel.expr[id].offset() != ir::kNoExpr) continue;
    const bool is_staged = std::ranges::count(map.staged, id, &StagedLoad::load) > 0;
    if (!is_staged && !kernel.access(id).strides[columns.axis].is(1)) continue;
    const Reg down = row - rows.begin;
    const Reg across = run.start - columns.begin;
    const Regs place = with_coordinate(
        with_coordinate(origin, rows.axis, rows.begin + (is_staged ? across : down)), columns.axis,
        columns.end + (is_staged ? down : across));
    prefetch_run(fn, id, ExprEmitter(fn, place).address(id), run);
  }
}

/// Emits the loop over a task's columns in one row, with non-temporal stores. The columns are
/// shifted to start and end on cache lines, since one ordinary store among non-temporal ones costs
/// as much as many lines. Only the two ends of the whole row use ordinary stores.
void for_streaming_runs(FunctionBuilder& fn, ir::ExprId store, const Regs& place,
                        const Range& columns, const std::function<void(const VectorRun&)>& body) {
  const Reg length = fn.extent(columns.axis);
  const Reg shift = (negate(address_bits(ExprEmitter(fn, place).address(store))) & 63) / 4;
  const Reg begin = min(columns.begin + shift, length);
  const Reg end = min(columns.end + shift, length);
  const Reg lines_end = end - (end - begin) % kLineWords;
  fn.b.loop(begin, lines_end, kLineWords, [&](const Reg& start) {
    body({.axis = columns.axis,
          .start = start,
          .copies = static_cast<int>(kLineWords) / fn.lanes,
          .aligned = false,
          .streams = true});
  });
  // Side 0 is the row's head, which only its first task has, and side 1 is the tail. One loop does
  // both, so that the hook is emitted once.
  fn.b.loop(select(equal(columns.begin, 0), 0, 1), 2, 1, [&](const Reg& side) {
    const Reg head = equal(side, 0);
    // One element at a time, since a masked store would still fetch the neighbouring line that was
    // streamed.
    fn.b.loop(select(head, 0, lines_end), select(head, begin, end), 1, [&](const Reg& column) {
      body({.axis = columns.axis, .start = column, .active_lanes = 1, .aligned = false});
    });
  });
}

}  // namespace

void emit_map(FunctionBuilder& fn) {
  const ir::Hook& body = std::get<ir::MapBody>(fn.kernel.body).body;
  const auto& map = std::get<MapChoices>(fn.code.body);
  // Rows that are shorter than a vector, as a pixel's colours are, have no next tile.
  const ir::Dim& width = fn.kernel.extents.back();
  const bool prefetches = !map.staged.empty() && (!width.is_constant() || width.value >= fn.lanes);
  fn.for_tasks([&](const Task& task) {
    const Range& columns = task.ranges.back();
    const Range rows = map.row_axis < 0 ? Range{-1, 0, 1} : task.ranges[map.row_axis];
    const Range staged =
        map.streamed == ir::kNoExpr
            ? columns
            : fn.full_range(columns.axis)
                  .subrange(columns.begin, columns.size() + kLineWords, kLineWords);
    pack_staged(fn, map.staged, task.origin, rows, staged);
    fn.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
      const Regs place = with_coordinate(task.origin, rows.axis, row);
      const auto visit = [&](const VectorRun& run) {
        ExprEmitter emitter(fn, place, run);
        bind_staged(fn, map.staged, emitter, row - rows.begin, run.start - columns.begin, run);
        emitter.run(body);
      };
      if (map.streamed != ir::kNoExpr) {
        for_streaming_runs(fn, map.streamed, place, columns, visit);
        return;
      }
      fn.for_runs(columns, fn.unroll(body, columns.axis), [&](const VectorRun& run) {
        if (prefetches) prefetch_next_tile(fn, map, task.origin, rows, columns, row, run);
        visit(run);
      });
    });
  });
  if (map.streamed != ir::kNoExpr) end_streaming(fn.b);
}

}  // namespace andon::codegen::cpu
