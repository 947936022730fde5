// The map skeleton: a task is a block of rows, walked in vectors along the last axis.
#include "codegen/cpu/blocks.hpp"

namespace andon::codegen::cpu {

void generate_map(Routine& routine) {
  const ir::Hook& body = std::get<ir::MapBody>(routine.kernel.body).body;
  const auto& map = std::get<planner::CpuMap>(routine.choices.body);
  routine.for_tasks([&](const Task& task) {
    const Range& columns = task.ranges.back();
    const Range rows = map.row_axis < 0 ? Range{-1, 0, 1} : task.ranges[map.row_axis];
    fill_staged(routine, map.staged, task.origin, rows, columns);
    routine.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
      routine.for_runs(columns, routine.unroll(body, columns.axis), [&](const Run& run) {
        Site site(routine, moved(task.origin, rows.axis, row), run);
        supply_staged(routine, map.staged, site, row - rows.begin, run.start - columns.begin, run);
        site.run(body);
      });
    });
  });
}

}  // namespace andon::codegen::cpu
