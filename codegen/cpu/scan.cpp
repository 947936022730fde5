// The scan skeleton. A running f32 sum is held in f64, so a long row loses nothing to it.
#include "codegen/cpu/blocks.hpp"

namespace andon::codegen::cpu {
namespace {

/// Each lane, plus all those before it.
Reg prefix_sums(Reg vector) {
  const int lanes = vector.type.lanes;
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane)
      picks[lane] = lane < distance ? lanes : lane - distance;
    vector = vector + pick_lanes(vector, vector.builder->as(0, vector.type), picks);
  }
  return vector;
}

void scan_along(Routine& routine, const ir::ScanBody& body, const Task& task, Kind running) {
  const Variable carry(routine.b, routine.b.as(0, {running}));
  routine.for_runs(task.ranges.back(), 1, [&](const Run& run) {
    Site site(routine, task.origin, run);
    const Reg terms = site.run(body.term)[0];
    const Reg within = prefix_sums(convert(terms, running));
    const Reg before = carry.get();
    carry.set(before + lanes_of(within, routine.lanes - 1, 1));
    site.supply_result(ir::ScanBody::kResult, {convert(within + before, terms.type.kind)});
    site.run(body.store);
  });
}

void scan_across(Routine& routine, const ir::ScanBody& body, const Task& task, Kind running) {
  const auto& choice = std::get<planner::CpuRows>(routine.choices.body);
  Builder& b = routine.b;
  const Range& rows = task.ranges[choice.row_axis];
  const Range& along = task.ranges.back();
  const Reg carries = routine.local(choice.arrays_at);
  b.loop(0, rows.size(), routine.lanes,
         [&](const Reg& row) { store(at(carries, running, row), b.as(0, b.vector(running))); });
  b.loop(along.begin, along.end, 1, [&](const Reg& position) {
    routine.for_runs(rows, 1, [&](const Run& run) {
      Site site(routine, moved(task.origin, along.axis, position), run);
      const Reg terms = site.run(body.term)[0];
      const Reg carry = at(carries, running, run.start - rows.begin);
      const Reg before = load(carry, b.vector(running));
      const Reg sums = before + convert(terms, running);
      store(carry, sums);
      site.supply_result(ir::ScanBody::kResult, {convert(sums, terms.type.kind)});
      site.run(body.store);
    });
  });
}

}  // namespace

void generate_scan(Routine& routine) {
  const auto& body = std::get<ir::ScanBody>(routine.kernel.body);
  const Kind term = kind_of(routine.kernel.expr[body.term.value].type, routine.wide_offsets);
  const Kind running = term == Kind::f32 ? Kind::f64 : term;
  const bool across = std::get<planner::CpuRows>(routine.choices.body).across;
  routine.for_tasks(
      [&](const Task& task) { (across ? scan_across : scan_along)(routine, body, task, running); });
}

}  // namespace andon::codegen::cpu
