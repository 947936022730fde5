// The map skeleton: a task is a block of rows, walked in vectors along the last axis.
#include <algorithm>

#include "codegen/cpu/blocks.hpp"

namespace andon::codegen::cpu {

namespace {

using planner::kLineWords;

/// A tile's runs are too short for the hardware to see them coming. So each run of this tile asks
/// for as much of the next one: the same place in the output, and the mirrored one in the input.
void prefetch_next_tile(Routine& routine, const planner::CpuMap& map, const Regs& origin,
                        const Range& rows, const Range& columns, const Reg& row, const Run& run) {
  const ir::Kernel& kernel = routine.kernel;
  for (ir::ExprId id = 0; id < kernel.expr.size(); ++id) {
    if (!planner::is_access(kernel.expr[id]) || kernel.expr[id].offset() != ir::kNoExpr) continue;
    const bool is_staged = std::ranges::count(map.staged, id, &planner::StagedLoad::load) > 0;
    if (!is_staged && !kernel.access(id).strides[columns.axis].is(1)) continue;
    const Reg down = row - rows.begin;
    const Reg across = run.start - columns.begin;
    const Regs place = moved(moved(origin, rows.axis, rows.begin + (is_staged ? across : down)),
                             columns.axis, columns.end + (is_staged ? down : across));
    prefetch_run(routine, id, Site(routine, place).address(id), run);
  }
}

/// Covers one row's share of a task. The share moves on to the edges of cache lines, since one
/// ordinary store among streaming ones costs as much as many lines. Only a row's ends take those.
void for_streaming_runs(Routine& routine, ir::ExprId store, const Regs& place, const Range& columns,
                        const std::function<void(const Run&)>& body) {
  const Reg length = routine.extent(columns.axis);
  const Reg shift = (negate(address_bits(Site(routine, place).address(store))) & 63) / 4;
  const Reg begin = min(columns.begin + shift, length);
  const Reg end = min(columns.end + shift, length);
  const Reg lines_end = end - (end - begin) % kLineWords;
  routine.b.loop(begin, lines_end, kLineWords, [&](const Reg& start) {
    body({.axis = columns.axis,
          .start = start,
          .copies = static_cast<int>(kLineWords) / routine.lanes,
          .aligned = false,
          .streams = true});
  });
  routine.b.loop(select(equal(columns.begin, 0), 0, 1), 2, 1, [&](const Reg& side) {
    const Reg head = equal(side, 0);
    // A lane at a time, since a masked store would still fetch the streamed line beside it.
    routine.b.loop(select(head, 0, lines_end), select(head, begin, end), 1, [&](const Reg& column) {
      body({.axis = columns.axis, .start = column, .count = 1, .aligned = false});
    });
  });
}

}  // namespace

void generate_map(Routine& routine) {
  const ir::Hook& body = std::get<ir::MapBody>(routine.kernel.body).body;
  const auto& map = std::get<planner::CpuMap>(routine.choices.body);
  routine.for_tasks([&](const Task& task) {
    const Range& columns = task.ranges.back();
    const Range rows = map.row_axis < 0 ? Range{-1, 0, 1} : task.ranges[map.row_axis];
    const Range staged = map.streamed == ir::kNoExpr
                             ? columns
                             : routine.whole(columns.axis)
                                   .part(columns.begin, columns.size() + kLineWords, kLineWords);
    fill_staged(routine, map.staged, task.origin, rows, staged);
    routine.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
      const Regs place = moved(task.origin, rows.axis, row);
      const auto visit = [&](const Run& run) {
        Site site(routine, place, run);
        supply_staged(routine, map.staged, site, row - rows.begin, run.start - columns.begin, run);
        site.run(body);
      };
      if (map.streamed != ir::kNoExpr) {
        for_streaming_runs(routine, map.streamed, place, columns, visit);
        return;
      }
      routine.for_runs(columns, routine.unroll(body, columns.axis), [&](const Run& run) {
        if (!map.staged.empty())
          prefetch_next_tile(routine, map, task.origin, rows, columns, row, run);
        visit(run);
      });
    });
  });
  if (map.streamed != ir::kNoExpr) end_streaming(routine.b);
}

}  // namespace andon::codegen::cpu
