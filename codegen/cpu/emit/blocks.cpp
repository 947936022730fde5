#include "codegen/cpu/emit/blocks.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace andon::codegen::cpu {
namespace {

/// A hook with arithmetic is transposed through a buffer on the stack, which has this many columns
/// and a row for each lane.
constexpr std::int64_t kStripColumns = 64;

/// Scratch matrices hold every 32-bit type, and bools, as the bits of an f32.
Reg to_word(const Reg& value) {
  return bitcast(value.type.kind == Kind::i1 ? convert(value, Kind::i32) : value, Kind::f32);
}

Reg from_word(const Reg& word, ir::Type type) {
  if (type == ir::Type::f32) return word;
  return convert(bitcast(word, Kind::i32), kind_of(type, false));
}

/// A matrix to transpose. Its rows are contiguous, and `row` elements apart.
struct Source {
  Reg data;
  Reg row;
  DType dtype = f32;
};

/// Like x86's unpack instructions: within each 128 bits, interleaves units of `unit` lanes from the
/// low or the high halves of a and b.
Reg interleave(const Reg& a, const Reg& b, int unit, bool high) {
  std::vector<int> indices;
  indices.reserve(a.type.lanes);
  for (int lane = 0; lane < a.type.lanes; ++lane) {
    const int place = lane % 4;
    const int from_b = place / unit % 2 * a.type.lanes;
    indices.push_back(from_b + lane - place + (high ? 2 : 0) + (unit == 1 ? place / 2 : place % 2));
  }
  return shuffle_lanes(a, b, indices);
}

Reg concatenate(Regs parts) {
  for (std::size_t next = 0; next + 1 < parts.size(); next += 2) {
    std::vector<int> indices(2 * static_cast<std::size_t>(parts[next].type.lanes));
    std::ranges::generate(indices, [lane = 0]() mutable { return lane++; });
    parts.push_back(shuffle_lanes(parts[next], parts[next + 1], indices));
  }
  return parts.back();
}

/// Loads four columns, as vectors, from as many rows as there are lanes. The loads already put
/// every fourth row side by side, so the rest needs only the cheap shuffles within 128 bits.
std::array<Reg, 4> load_columns(const Regs& rows, const Reg& column, DType dtype) {
  const Kind kind = stored_kind(dtype);
  std::array<Reg, 4> quads;
  for (std::size_t first = 0; first < 4; ++first) {
    Regs parts;
    for (std::size_t row = first; row < rows.size(); row += 4) {
      parts.push_back(load(gep(rows[row], kind, column), {kind, 4}));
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

/// Writes the transpose of `rows` by `columns`. Each row of `to` is padded to a whole vector with
/// copies of its last element.
void transpose(FunctionBuilder& fn, const Source& from, const Range& rows, const Range& columns,
               const Matrix& to) {
  IrBuilder& b = fn.b;
  const Kind kind = stored_kind(from.dtype);
  const auto is_multiple = [&](const Range& range, std::int64_t factor) {
    return range.alignment % factor == 0 && fn.kernel.extents[range.axis].is_multiple_of(factor);
  };
  const Reg height = rows.size();
  const Reg width = columns.size();
  const Reg quads = is_multiple(columns, 4) ? width : width - width % 4;
  b.loop(0, height, fn.lanes, [&](const Reg& first) {
    Regs starts;
    for (int lane = 0; lane < fn.lanes; ++lane) {
      const Reg row = is_multiple(rows, fn.lanes) ? lane : min(lane, height - 1 - first);
      starts.push_back(gep(gep(from.data, kind, first * from.row), kind, row * from.row));
    }
    const Matrix strip = to.from(0, first);
    b.loop(0, quads, 4, [&](const Reg& column) {
      const auto values = load_columns(starts, column, from.dtype);
      for (int i = 0; i < 4; ++i) store(strip.from(column, 0).at(i, 0), values[i]);
    });
    if (is_multiple(columns, 4)) return;
    b.loop(quads, width, 1, [&](const Reg& column) {
      Reg gathered = b.as(0, b.vector(kind));
      for (int lane = 0; lane < fn.lanes; ++lane) {
        gathered = insert_lane(gathered, lane, load(gep(starts[lane], kind, column), {kind}));
      }
      store(strip.at(column, 0), to_word(from_stored(gathered, from.dtype)));
    });
  });
}

void pack_rows(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin, const Range& rows,
               const Range& columns, const Matrix& to) {
  const int unroll = to.panel_width > 0 ? static_cast<int>(to.panel_width) / fn.lanes
                                        : fn.unroll(hook, columns.axis);
  fn.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    fn.for_runs(columns, unroll, [&](const VectorRun& run) {
      Unrolled values = ExprEmitter(fn, with_coordinate(origin, rows.axis, row), run).run(hook);
      for (Reg& value : values) value = to_word(value);
      store_run(to.at(row - rows.begin, run.start - columns.begin), values);
    });
  });
}

}  // namespace

Unrolled load_run(const Reg& address, const VectorRun& run, Kind kind) {
  const Type type = run.axis < 0 ? Type{kind} : address.builder->vector(kind);
  Unrolled values;
  for (std::int64_t copy = 0; copy < run.copies; ++copy) {
    values.push_back(load(gep(address, kind, copy * type.lanes), type));
  }
  return values;
}

void store_run(const Reg& address, const Unrolled& values) {
  std::int64_t offset = 0;
  for (const Reg& value : values) {
    store(gep(address, value.type.kind, offset), value);
    offset += value.type.lanes;
  }
}

void prefetch_run(FunctionBuilder& fn, ir::ExprId access, const Reg& address,
                  const VectorRun& run) {
  const int bytes = run.copies * fn.lanes * size_of(fn.kernel.buffer(access).dtype);
  for (int byte = 0; byte < bytes; byte += 64) prefetch(gep(address, Kind::i8, byte));
}

void prefetch_block(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                    const Range& rows, const Range& columns) {
  const ir::Kernel& kernel = fn.kernel;
  const Regs corner =
      with_coordinate(with_coordinate(origin, rows.axis, rows.begin), columns.axis, columns.begin);
  for (const ir::ExprId id : ir::needed(kernel.expr, hook)) {
    if (!is_access(kernel.expr[id]) || !is_affine_in(kernel, id, rows.axis, columns.axis)) continue;
    const std::vector<ir::Dim>& strides = kernel.access(id).strides;
    if (!strides[columns.axis].is(1) || strides[rows.axis].is(0)) continue;
    const int bytes = size_of(kernel.buffer(id).dtype);
    const Reg first = ExprEmitter(fn, corner).address(id);
    const Reg width = columns.size() * bytes;
    fn.b.loop(0, rows.size(), 1, [&](const Reg& row) {
      const Reg start = gep(first, Kind::i8, row * fn.dim(strides[rows.axis]) * bytes);
      if (width.is_literal()) {
        for (int byte = 0; byte < width.literal; byte += 64) prefetch(gep(start, Kind::i8, byte));
      } else {
        fn.b.loop(0, width, 64, [&](const Reg& byte) { prefetch(gep(start, Kind::i8, byte)); });
      }
    });
  }
}

void pack_block(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin, const Range& rows,
                const Range& columns, const Matrix& to) {
  const ir::Kernel& kernel = fn.kernel;
  if (!prefers_axis(kernel, hook, rows.axis, columns.axis, fn.lanes)) {
    pack_rows(fn, hook, origin, rows, columns, to);
    return;
  }
  // A plain load is transposed straight from its buffer.
  const ir::ExprId load = matrix_load(kernel, hook, rows.axis, columns.axis);
  if (load != ir::kNoExpr && kernel.access(load).strides[rows.axis].is(1) &&
      !ir::moves_bits(kernel, load)) {
    const Regs corner = with_coordinate(with_coordinate(origin, rows.axis, rows.begin),
                                        columns.axis, columns.begin);
    const Source source{ExprEmitter(fn, corner).address(load),
                        fn.dim(kernel.access(load).strides[columns.axis]),
                        kernel.buffer(load).dtype};
    transpose(fn, source, columns, rows, to);
    return;
  }
  IrBuilder& b = fn.b;
  const Matrix strip{b.stack_array(4 * kStripColumns * fn.lanes), kStripColumns};
  b.loop(columns.begin, columns.end, fn.lanes, [&](const Reg& column) {
    b.loop(rows.begin, rows.end, kStripColumns, [&](const Reg& row) {
      const Range down = columns.subrange(column, fn.lanes, fn.lanes);
      const Range along = rows.subrange(row, kStripColumns, kStripColumns);
      pack_rows(fn, hook, origin, down, along, strip);
      transpose(fn, {strip.data, strip.row}, down, along,
                to.from(row - rows.begin, column - columns.begin));
    });
  });
}

void pack_runs(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin, const Range& rows,
               const Range& columns, const Matrix& to) {
  IrBuilder& b = fn.b;
  const ir::RunLoad runs = ir::load_in_runs(fn.kernel, hook, columns.axis).value();
  const ir::Instr& load = fn.kernel.expr[runs.load];
  const ir::Dim& extent = fn.kernel.extents[columns.axis];
  const bool has_whole_runs = columns.alignment % runs.length == 0 ||
                              (extent.is_constant() && extent.value <= columns.alignment);
  const bool has_whole_vectors = runs.length % fn.lanes == 0 && columns.alignment % fn.lanes == 0;
  constexpr int kMostCopies = 4;
  int copies = has_whole_vectors ? kMostCopies : 1;
  while (copies > 1 && std::gcd(runs.length, has_whole_runs ? 0 : columns.alignment) %
                               (std::int64_t{copies} * fn.lanes) !=
                           0) {
    copies /= 2;
  }
  const auto copy_run = [&](const Regs& place, const Reg& start, const Reg& length) {
    ExprEmitter first(fn, with_coordinate(place, columns.axis, start));
    const Unrolled offset = first.value(load.offset());
    const Unrolled wanted = first.value(load.predicate());
    const Reg target = to.at(place[rows.axis] - rows.begin, start - columns.begin);
    const auto copy = [&](bool is_wanted) {
      const auto vectors = [&](const Reg& done, const std::optional<Reg>& tail) {
        ExprEmitter emitter(fn, place,
                            {.axis = columns.axis,
                             .start = start + done,
                             .copies = copies,
                             .active_lanes = tail,
                             .aligned = false,
                             .period = runs.length});
        if (!offset.empty()) emitter.bind(load.offset(), offset);
        if (!wanted.empty()) emitter.bind(load.predicate(), {b.as(is_wanted ? 1 : 0, {Kind::i1})});
        store_run(gep(target, Kind::f32, done), emitter.run(hook));
      };
      const Reg whole = has_whole_vectors ? length : length - length % fn.lanes;
      b.loop(0, whole, std::int64_t{copies} * fn.lanes,
             [&](const Reg& done) { vectors(done, std::nullopt); });
      if (!has_whole_vectors) b.if_then(whole < length, [&] { vectors(whole, length - whole); });
    };
    b.if_then(wanted.empty() ? 1 : wanted[0], [&] { copy(true); }, [&] { copy(false); });
  };
  b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    const Regs place = with_coordinate(origin, rows.axis, row);
    if (has_whole_runs) {
      b.loop(columns.begin, columns.end, runs.length,
             [&](const Reg& start) { copy_run(place, start, runs.length); });
      return;
    }
    b.loop_by(columns.begin, columns.end, [&](const Reg& start) {
      const Reg length = min(runs.length - start % runs.length, columns.end - start);
      copy_run(place, start, length);
      return length;
    });
  });
}

void transpose_words(IrBuilder& b, const Matrix& from, const Reg& columns, const Matrix& to) {
  Regs rows;
  for (int lane = 0; lane < b.lanes(); ++lane) rows.push_back(from.at(lane, 0));
  b.loop(0, columns, 4, [&](const Reg& column) {
    const auto words = load_columns(rows, column, f32);
    for (int i = 0; i < 4; ++i) store(to.from(column, 0).at(i, 0), words[i]);
  });
}

void store_block(FunctionBuilder& fn, const ir::Hook& hook, int slot, const Regs& origin,
                 const Range& rows, const Range& columns, const Matrix& from,
                 const std::optional<Matrix>& temporary) {
  if (temporary) {
    transpose(fn, {from.data, from.row}, rows, columns, *temporary);
    // NOLINTNEXTLINE(readability-suspicious-call-argument): the axes trade places.
    store_block(fn, hook, slot, origin, columns, rows, *temporary);
    return;
  }
  fn.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    fn.for_runs(columns, fn.unroll(hook, columns.axis), [&](const VectorRun& run) {
      ExprEmitter emitter(fn, with_coordinate(origin, rows.axis, row), run);
      emitter.bind_result(slot,
                          load_run(from.at(row - rows.begin, run.start - columns.begin), run));
      emitter.run(hook);
    });
  });
}

void pack_staged(FunctionBuilder& fn, std::span<const StagedLoad> staged, const Regs& origin,
                 const Range& rows, const Range& columns) {
  for (const auto& [load, tile] : staged) {
    pack_block(fn, {load}, origin, rows, columns, fn.matrix(tile));
  }
}

void for_staged_rows(FunctionBuilder& fn, const Task& task,
                     const std::function<void(const Task&, const Reg& staged_row)>& body) {
  const auto& choices = std::get<RowsChoices>(fn.code.body);
  if (choices.staged.empty()) {
    body(task, 0);
    return;
  }
  const Range& rows = task.ranges[choices.row_axis];
  pack_staged(fn, choices.staged, task.origin, rows, task.ranges.back());
  fn.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    Task one = task;
    one.origin[rows.axis] = row;
    one.ranges[rows.axis] = {rows.axis, row, row + 1, 1};
    body(one, row - rows.begin);
  });
}

void bind_staged(FunctionBuilder& fn, std::span<const StagedLoad> staged, ExprEmitter& emitter,
                 const Reg& row, const Reg& column, const VectorRun& run) {
  for (const auto& [load, tile] : staged) {
    Unrolled values = load_run(fn.matrix(tile).at(row, column), run);
    for (Reg& value : values) value = from_word(value, fn.kernel.expr[load].type);
    emitter.bind(load, values);
  }
}

}  // namespace andon::codegen::cpu
