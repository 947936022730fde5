#include "codegen/cpu/blocks.hpp"

#include <algorithm>
#include <array>

namespace andon::codegen::cpu {
namespace {

/// The columns that a hook with arithmetic computes between two transpositions.
constexpr std::int64_t kStripColumns = 64;

Reg to_word(const Reg& value) {
  return bitcast(value.type.kind == Kind::i1 ? convert(value, Kind::i32) : value, Kind::f32);
}

Reg from_word(const Reg& word, ir::Type type) {
  if (type == ir::Type::f32) return word;
  return convert(bitcast(word, Kind::i32), kind_of(type, false));
}

/// Rows of consecutive elements.
struct Source {
  Reg data;
  Reg row;
  DType dtype = f32;
};

/// Interleaves, within each 128 bits, units of `unit` lanes from the low or the high halves.
Reg interleave(const Reg& a, const Reg& b, int unit, bool high) {
  std::vector<int> picks;
  picks.reserve(a.type.lanes);
  for (int lane = 0; lane < a.type.lanes; ++lane) {
    const int place = lane % 4;
    const int from_b = place / unit % 2 * a.type.lanes;
    picks.push_back(from_b + lane - place + (high ? 2 : 0) + (unit == 1 ? place / 2 : place % 2));
  }
  return pick_lanes(a, b, picks);
}

Reg concatenate(Regs parts) {
  for (std::size_t next = 0; next + 1 < parts.size(); next += 2) {
    std::vector<int> picks(2 * static_cast<std::size_t>(parts[next].type.lanes));
    std::ranges::generate(picks, [lane = 0]() mutable { return lane++; });
    parts.push_back(pick_lanes(parts[next], parts[next + 1], picks));
  }
  return parts.back();
}

/// Four columns of as many rows as there are lanes. The loads put every fourth row side by side,
/// which leaves only shuffles within 128 bits.
std::array<Reg, 4> load_columns(const Regs& rows, const Reg& column, DType dtype) {
  const Kind kind = stored_kind(dtype);
  std::array<Reg, 4> quads;
  for (std::size_t first = 0; first < 4; ++first) {
    Regs parts;
    for (std::size_t row = first; row < rows.size(); row += 4) {
      parts.push_back(load(at(rows[row], kind, column), {kind, 4}));
    }
    quads[first] = to_word(from_stored(concatenate(parts), dtype));
  }
  std::array<Reg, 4> columns;
  for (const std::size_t half : {0, 1}) {
    const Reg upper = interleave(quads[0], quads[1], 1, half != 0);
    const Reg lower = interleave(quads[2], quads[3], 1, half != 0);
    columns[2 * half] = interleave(upper, lower, 2, false);
    columns[2 * half + 1] = interleave(upper, lower, 2, true);
  }
  return columns;
}

/// Writes the transpose of `rows` by `columns`. `to`'s rows are filled up to a whole vector with
/// copies of the last element.
void transpose(Routine& routine, const Source& from, const Range& rows, const Range& columns,
               const Matrix& to) {
  Builder& b = routine.b;
  const Kind kind = stored_kind(from.dtype);
  const auto is_multiple = [&](const Range& range, std::int64_t factor) {
    return range.unit % factor == 0 && routine.kernel.extents[range.axis].is_multiple_of(factor);
  };
  const Reg height = rows.size();
  const Reg width = columns.size();
  const Reg quads = is_multiple(columns, 4) ? width : width - width % 4;
  b.loop(0, height, routine.lanes, [&](const Reg& first) {
    Regs starts;
    for (int lane = 0; lane < routine.lanes; ++lane) {
      const Reg row = is_multiple(rows, routine.lanes) ? lane : min(lane, height - 1 - first);
      starts.push_back(at(at(from.data, kind, first * from.row), kind, row * from.row));
    }
    const Matrix strip = to.from(0, first);
    b.loop(0, quads, 4, [&](const Reg& column) {
      const auto values = load_columns(starts, column, from.dtype);
      for (int i = 0; i < 4; ++i) store(strip.from(column, 0).at(i, 0), values[i]);
    });
    if (is_multiple(columns, 4)) return;
    b.loop(quads, width, 1, [&](const Reg& column) {
      Reg gathered = b.as(0, b.vector(kind));
      for (int lane = 0; lane < routine.lanes; ++lane) {
        gathered = with_lane(gathered, lane, load(at(starts[lane], kind, column), {kind}));
      }
      store(strip.at(column, 0), to_word(from_stored(gathered, from.dtype)));
    });
  });
}

void fill_by_rows(Routine& routine, const ir::Hook& hook, const Regs& origin, const Range& rows,
                  const Range& columns, const Matrix& to) {
  const int unroll = to.panel_width > 0 ? static_cast<int>(to.panel_width) / routine.lanes
                                        : routine.unroll(hook, columns.axis);
  routine.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    routine.for_runs(columns, unroll, [&](const Run& run) {
      Bundle values = Site(routine, moved(origin, rows.axis, row), run).run(hook);
      for (Reg& value : values) value = to_word(value);
      store_run(to.at(row - rows.begin, run.start - columns.begin), values);
    });
  });
}

}  // namespace

Bundle load_run(const Reg& address, const Run& run, Kind kind) {
  const Type type = run.axis < 0 ? Type{kind} : address.builder->vector(kind);
  Bundle values;
  for (std::int64_t copy = 0; copy < run.copies; ++copy) {
    values.push_back(load(at(address, kind, copy * type.lanes), type));
  }
  return values;
}

void store_run(const Reg& address, const Bundle& values) {
  std::int64_t offset = 0;
  for (const Reg& value : values) {
    store(at(address, value.type.kind, offset), value);
    offset += value.type.lanes;
  }
}

void prefetch_run(Routine& routine, ir::ExprId access, const Reg& address, const Run& run) {
  const int bytes = run.copies * routine.lanes * size_of(routine.kernel.buffer(access).dtype);
  for (int byte = 0; byte < bytes; byte += 64) prefetch(at(address, Kind::i8, byte));
}

void prefetch_block(Routine& routine, const ir::Hook& hook, const Regs& origin, const Range& rows,
                    const Range& columns) {
  const ir::Kernel& kernel = routine.kernel;
  const Regs corner = moved(moved(origin, rows.axis, rows.begin), columns.axis, columns.begin);
  for (const ir::ExprId id : ir::needed(kernel.expr, hook)) {
    if (!planner::is_access(kernel.expr[id]) ||
        !planner::walks_by_strides(kernel, id, rows.axis, columns.axis))
      continue;
    const std::vector<ir::Dim>& strides = kernel.access(id).strides;
    if (!strides[columns.axis].is(1) || strides[rows.axis].is(0)) continue;
    const int bytes = size_of(kernel.buffer(id).dtype);
    const Reg first = Site(routine, corner).address(id);
    const Reg width = columns.size() * bytes;
    routine.b.loop(0, rows.size(), 1, [&](const Reg& row) {
      const Reg start = at(first, Kind::i8, row * routine.dim(strides[rows.axis]) * bytes);
      if (width.is_literal()) {
        for (int byte = 0; byte < width.literal; byte += 64) prefetch(at(start, Kind::i8, byte));
      } else {
        routine.b.loop(0, width, 64, [&](const Reg& byte) { prefetch(at(start, Kind::i8, byte)); });
      }
    });
  }
}

void fill(Routine& routine, const ir::Hook& hook, const Regs& origin, const Range& rows,
          const Range& columns, const Matrix& to) {
  const ir::Kernel& kernel = routine.kernel;
  if (!planner::prefers(kernel, hook, rows.axis, columns.axis, routine.lanes)) {
    fill_by_rows(routine, hook, origin, rows, columns, to);
    return;
  }
  const ir::ExprId load = planner::matrix_load(kernel, hook, rows.axis, columns.axis);
  if (load != ir::kNoExpr && kernel.access(load).strides[rows.axis].is(1)) {
    const Regs corner = moved(moved(origin, rows.axis, rows.begin), columns.axis, columns.begin);
    const Source source{Site(routine, corner).address(load),
                        routine.dim(kernel.access(load).strides[columns.axis]),
                        kernel.buffer(load).dtype};
    transpose(routine, source, columns, rows, to);
    return;
  }
  Builder& b = routine.b;
  const Matrix strip{b.stack(4 * kStripColumns * routine.lanes), kStripColumns};
  b.loop(columns.begin, columns.end, routine.lanes, [&](const Reg& column) {
    b.loop(rows.begin, rows.end, kStripColumns, [&](const Reg& row) {
      const Range down = columns.part(column, routine.lanes, routine.lanes);
      const Range along = rows.part(row, kStripColumns, kStripColumns);
      fill_by_rows(routine, hook, origin, down, along, strip);
      transpose(routine, {strip.data, strip.row}, down, along,
                to.from(row - rows.begin, column - columns.begin));
    });
  });
}

void drain(Routine& routine, const ir::Hook& hook, int slot, const Regs& origin, const Range& rows,
           const Range& columns, const Matrix& from, const std::optional<Matrix>& spare) {
  if (spare) {
    transpose(routine, {from.data, from.row}, rows, columns, *spare);
    // NOLINTNEXTLINE(readability-suspicious-call-argument): the axes trade places.
    drain(routine, hook, slot, origin, columns, rows, *spare);
    return;
  }
  routine.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    routine.for_runs(columns, routine.unroll(hook, columns.axis), [&](const Run& run) {
      Site site(routine, moved(origin, rows.axis, row), run);
      site.supply_result(slot, load_run(from.at(row - rows.begin, run.start - columns.begin), run));
      site.run(hook);
    });
  });
}

void fill_staged(Routine& routine, std::span<const planner::StagedLoad> staged, const Regs& origin,
                 const Range& rows, const Range& columns) {
  for (const auto& [load, tile] : staged) {
    fill(routine, {load}, origin, rows, columns, routine.matrix(tile));
  }
}

void supply_staged(Routine& routine, std::span<const planner::StagedLoad> staged, Site& site,
                   const Reg& row, const Reg& column, const Run& run) {
  for (const auto& [load, tile] : staged) {
    Bundle values = load_run(routine.matrix(tile).at(row, column), run);
    for (Reg& value : values) value = from_word(value, routine.kernel.expr[load].type);
    site.supply(load, values);
  }
}

}  // namespace andon::codegen::cpu
