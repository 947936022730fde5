// The scan skeleton. An f32 running sum is kept in f64, so that rounding errors don't build up
// along a row.
#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/skeletons.hpp"

namespace andon::codegen::cpu {
namespace {

/// The inclusive prefix sum of a vector's lanes, in log2(lanes) steps.
Reg prefix_sums(Reg vector) {
  const int lanes = vector.type.lanes;
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::vector<int> indices(lanes);
    for (int lane = 0; lane < lanes; ++lane)
      indices[lane] = lane < distance ? lanes : lane - distance;
    vector = vector + shuffle_lanes(vector, vector.builder->as(0, vector.type), indices);
  }
  return vector;
}

/// With the vectors along the row: each vector's prefix sum, plus the total of those before it.
void scan_along(FunctionBuilder& fn, const ir::ScanBody& body, const Task& task, Kind running,
                const Reg& staged_row) {
  const std::vector<StagedLoad>& staged = std::get<RowsChoices>(fn.code.body).staged;
  const Variable carry(fn.b, fn.b.as(0, {running}));
  fn.for_runs(task.ranges.back(), 1, [&](const VectorRun& run) {
    ExprEmitter emitter(fn, task.origin, run);
    bind_staged(fn, staged, emitter, staged_row, run.start, run);
    const Reg terms = emitter.run(body.term)[0];
    const Reg within = prefix_sums(convert(terms, running));
    const Reg before = carry.get();
    carry.set(before + extract_lanes(within, fn.lanes - 1, 1));
    emitter.bind_result(ir::ScanBody::kResult, {convert(within + before, terms.type.kind)});
    emitter.run(body.store);
  });
}

/// With a row in each lane: the running sums of the task's rows are an array in scratch memory.
void scan_across(FunctionBuilder& fn, const ir::ScanBody& body, const Task& task, Kind running) {
  const auto& choices = std::get<RowsChoices>(fn.code.body);
  IrBuilder& b = fn.b;
  const Range& rows = task.ranges[choices.row_axis];
  const Range& along = task.ranges.back();
  const Reg carries = fn.local(choices.arrays_offset);
  b.loop(0, rows.size(), fn.lanes,
         [&](const Reg& row) { store(gep(carries, running, row), b.as(0, b.vector(running))); });
  b.loop(along.begin, along.end, 1, [&](const Reg& position) {
    fn.for_runs(rows, 1, [&](const VectorRun& run) {
      ExprEmitter emitter(fn, with_coordinate(task.origin, along.axis, position), run);
      const Reg terms = emitter.run(body.term)[0];
      const Reg carry = gep(carries, running, run.start - rows.begin);
      const Reg before = load(carry, b.vector(running));
      const Reg sums = before + convert(terms, running);
      store(carry, sums);
      emitter.bind_result(ir::ScanBody::kResult, {convert(sums, terms.type.kind)});
      emitter.run(body.store);
    });
  });
}

}  // namespace

void emit_scan(FunctionBuilder& fn) {
  const auto& body = std::get<ir::ScanBody>(fn.kernel.body);
  const Kind term = kind_of(fn.kernel.expr[body.term.value].type, fn.code.wide_offsets);
  const Kind running = term == Kind::f32 ? Kind::f64 : term;
  const bool across = std::get<RowsChoices>(fn.code.body).across_rows;
  fn.for_tasks([&](const Task& whole) {
    for_staged_rows(fn, whole, [&](const Task& task, const Reg& staged_row) {
      across ? scan_across(fn, body, task, running)
             : scan_along(fn, body, task, running, staged_row);
    });
  });
}

}  // namespace andon::codegen::cpu
