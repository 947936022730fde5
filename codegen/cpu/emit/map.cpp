// The map skeleton. A task is a block of rows, and each row is vectorised along the last axis.
#include <algorithm>

#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/skeletons.hpp"
#include "ir/module/cpu_abi.hpp"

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

void run_row(FunctionBuilder& fn, const ir::Hook& hook, const Regs& place, const Range& columns) {
  fn.for_wide_runs(columns, hook, /*copies=*/2,
                   [&](const VectorRun& run) { ExprEmitter(fn, place, run).run(hook); });
}

/// Runs a hook over `rows` by `columns`, with the vectors along the columns.
void run_block(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin, const Range& rows,
               const Range& columns) {
  fn.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    run_row(fn, hook, with_coordinate(origin, rows.axis, row), columns);
  });
}

Range rows_of(const MapChoices& map, const Task& task) {
  return map.row_axis < 0 ? Range{-1, 0, 1} : task.ranges[map.row_axis];
}

/// Runs each piece's body over the part of a task that lies in that piece.
class PieceLoop {
 public:
  PieceLoop(FunctionBuilder& fn, const MapChoices& map, const PieceCode& code,
            const PieceBodies& bodies)
      : fn_(fn), b_(fn.b), map_(map), code_(code), bodies_(bodies) {}

  void run(const Task& task) {
    if (!map_.piece_ends.empty()) {
      run_constant_pieces(task);
      return;
    }
    const Range& along = task.ranges[code_.axis];
    const Variable next(b_, piece_at(along.begin));
    b_.loop_by(along.begin, along.end, [&](const Reg& start) {
      const Reg piece = next.get();
      next.set(piece + 1);
      const Reg end = min(word(piece, PieceCode::kEnd), along.end);
      Task part = task;
      part.ranges[code_.axis] = {code_.axis, start, end, 1};
      b_.if_then(start < end,
                 [&] { run_one_of(0, static_cast<int>(code_.bodies.size()), piece, part); });
      return end - start;
    });
  }

 private:
  /// Each row is written from start to end, and no tail needs a mask.
  void run_constant_pieces(const Task& task) {
    const Range rows = rows_of(map_, task);
    b_.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
      std::int64_t start = 0;
      for (int piece = 0; piece < code_.count; ++piece) {
        const std::int64_t end = map_.piece_ends[piece];
        run_row(fn_, bodies_.hooks[piece], with_coordinate(task.origin, rows.axis, row),
                {code_.axis, std::exchange(start, end), end, 1});
      }
    });
  }

  Reg word(const Reg& piece, int column) const {
    const Reg number = piece * code_.row_words + (map_.piece_table + column);
    return load_invariant(gep(fn_.entry_arguments[1], Kind::i64, number), {Kind::i64});
  }

  /// A binary search for the first piece that ends after `position`.
  Reg piece_at(const Reg& position) const {
    Reg first = b_.as(0, {});
    for (int count = code_.count; count > 1; count -= count / 2) {
      const Reg middle = first + count / 2;
      first = select(word(middle - 1, PieceCode::kEnd) <= position, middle, first);
    }
    return first;
  }

  /// Branches to the piece's body, which is among those from `first` up to `end`.
  void run_one_of(int first, int end, const Reg& piece, const Task& part) {
    if (const int middle = (first + end) / 2; middle > first) {
      b_.if_then(
          word(piece, PieceCode::kBody) < middle, [&] { run_one_of(first, middle, piece, part); },
          [&] { run_one_of(middle, end, piece, part); });
      return;
    }
    std::map<int, Reg> addresses;
    int column = PieceCode::kLoads;
    for (const int buffer : bodies_.loaded_buffers(first)) {
      if (!code_.bodies[first].shared) break;
      const Reg slot = word(piece, column++) + ir::cpu_abi::kFirstBufferSlot;
      const Reg address = load_invariant(gep(fn_.entry_arguments[0], Kind::ptr, slot), {Kind::ptr});
      addresses[buffer] = gep(address, Kind::i8, word(piece, column++));
    }
    Range outer = rows_of(map_, part);
    Range inner = part.ranges.back();
    if (map_.down_columns) std::swap(outer, inner);
    fn_.with_buffers(addresses,
                     [&] { run_block(fn_, bodies_.hooks[first], part.origin, outer, inner); });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const MapChoices& map_;
  const PieceCode& code_;
  const PieceBodies& bodies_;
};

void emit_pieces(const FunctionBuilder& whole, const MapChoices& map, const PieceCode& code) {
  const PieceBodies bodies = derive_bodies(whole.kernel, code);
  FunctionBuilder fn(whole.b, bodies.kernel, whole.code, whole.entry_arguments);
  fn.for_tasks([&](const Task& task) { PieceLoop(fn, map, code, bodies).run(task); });
  fn.write_guard_status();
}

}  // namespace

void emit_map(FunctionBuilder& fn) {
  const ir::Hook& body = std::get<ir::MapBody>(fn.kernel.body).body;
  const auto& map = std::get<MapChoices>(fn.code.body);
  if (map.pieces) {
    emit_pieces(fn, map, *map.pieces);
    return;
  }
  // Rows that are shorter than a vector, as a pixel's colours are, have no next tile.
  const ir::Dim& width = fn.kernel.extents.back();
  const bool prefetches = !map.staged.empty() && (!width.is_constant() || width.value >= fn.lanes);
  fn.for_tasks([&](const Task& task) {
    const Range& columns = task.ranges.back();
    const Range rows = rows_of(map, task);
    if (map.staged.empty() && map.streamed == ir::kNoExpr) {
      run_block(fn, body, task.origin, rows, columns);
      return;
    }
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
