// The register-tile kernel: each step broadcasts a column of A against a row of B.
#include <algorithm>

#include "codegen/cpu/products.hpp"
#include "ir/strings.hpp"

namespace andon::codegen::cpu {
namespace {

struct Shape {
  int rows;
  int vectors;
  bool clamps;          ///< It may be given fewer rows, and then repeats the last one.
  bool ragged = false;  ///< Its last vector may not be full, and that matters.
};

/// Where a Lookahead has got to.
struct Cursor {
  Variable row;
  Variable offset;
};

void fetch_ahead(const Lookahead& ahead, const Cursor& cursor) {
  const Reg row = cursor.row.get();
  const Reg offset = cursor.offset.get();
  prefetch(at(row, Kind::i8, offset));
  if (!ahead.step.is_literal() || ahead.step.literal > 64)
    prefetch(at(at(row, Kind::i8, offset), Kind::i8, 64));
  const Reg next = offset + ahead.step;
  cursor.offset.set(select(next < ahead.bytes, next, 0));
  cursor.row.set(select(next < ahead.bytes, row, at(row, Kind::i8, ahead.row)));
}

void store_directly(Routine& routine, const TileProduct& p, const Shape& shape, const Reg& column,
                    const std::vector<Variable>& sums) {
  const DirectStore& direct = *p.direct;
  const std::int64_t lanes = routine.lanes;
  const auto store_row = [&](int row) {
    const Regs place = moved(direct.origin, direct.rows, direct.origin[direct.rows] + row);
    for (int v = 0; v < shape.vectors; ++v) {
      Run run{direct.columns, direct.origin[direct.columns] + column + v * lanes};
      if (shape.ragged && v + 1 == shape.vectors) {
        run.count = p.all_columns.is_constant() ? p.all_columns.value % lanes
                                                : min(p.columns - column, lanes);
      }
      Site site(routine, place, run);
      site.supply_result(ir::MatmulBody::kResult, {sums[row * shape.vectors + v].get()});
      site.run(std::get<ir::MatmulBody>(routine.kernel.body).store);
    }
  };
  for (int row = 0; row < shape.rows; ++row) {
    routine.b.when(shape.clamps && row > 0 ? row < p.rows : 1, [&] { store_row(row); });
  }
}

/// With a direct store, `routine` is that of the function which this is part of.
void multiply_panel(Builder& b, const TileProduct& p, const Shape& shape, const Regs& a_rows,
                    const Reg& index, const std::optional<Cursor>& ahead,
                    std::optional<Routine>& routine) {
  const std::int64_t lanes = b.lanes();
  const Reg panel = at(p.b, Kind::f32, index * p.b_panel);
  const Reg column = index * (shape.vectors * lanes);
  const Reg next_a = at(p.a, Kind::f32, (index % shape.rows + shape.rows) * p.a_row);
  std::vector<Variable> sums;
  sums.reserve(static_cast<std::size_t>(shape.rows) * shape.vectors);
  for (int i = 0; i < shape.rows * shape.vectors; ++i) sums.emplace_back(b, b.real(0, b.vector()));
  std::optional<Reg> live;
  if (shape.ragged && p.b_ends) {
    const Reg left = b.as(p.columns - column - (shape.vectors - 1) * lanes, {});
    live = b.iota(b.vector(Kind::i32)) < convert(left, Kind::i32);
  }
  const auto steps = [&](const Reg& first, int count) {
    const Reg b_first = at(panel, Kind::f32, first * p.b_step);
    for (int step = 0; step < count; ++step) {
      Regs b_row;
      const Reg b_start = at(b_first, Kind::f32, p.b_step * step);
      for (int v = 0; v < shape.vectors; ++v) {
        const Reg address = at(b_start, Kind::f32, v * lanes);
        b_row.push_back(live && v + 1 == shape.vectors ? load_masked(address, b.vector(), *live)
                                                       : load_in_order(address, b.vector()));
      }
      for (int row = 0; row < shape.rows; ++row) {
        const Reg a_first = at(a_rows[row], Kind::f32, first * p.a_step);
        const Reg a = b.as(load(at(a_first, Kind::f32, p.a_step * step), {Kind::f32}), b.vector());
        for (int v = 0; v < shape.vectors; ++v) {
          const Variable& sum = sums[row * shape.vectors + v];
          sum.set((p.pairs ? multiply_add_pairs : multiply_add)(a, b_row[v], sum.get()));
        }
      }
    }
  };
  for (const Matrix& later : p.used_later) {
    const Matrix tile = later.from(0, column);
    for (int row = 0; row < shape.rows; ++row) {
      for (int word = 0; word < shape.vectors * lanes; word += 16) prefetch(tile.at(row, word));
    }
  }
  const Reg unrolled = p.depth - p.depth % p.tile.unroll;
  b.loop(0, unrolled, p.tile.unroll, [&](const Reg& first) {
    if (ahead) fetch_ahead(*p.lookahead, *ahead);
    if (p.fetches_a) prefetch(at(next_a, Kind::f32, first));
    steps(first, p.tile.unroll);
  });
  if (p.tile.unroll > 1) b.loop(unrolled, p.depth, 1, [&](const Reg& k) { steps(k, 1); });

  if (routine) {
    store_directly(*routine, p, shape, column, sums);
    return;
  }
  const Matrix c = p.c.from(0, column);
  const auto finish = [&](bool adds) {
    for (int v = 0; v < shape.vectors; ++v) {
      std::optional<Reg> scale;
      if (adds && p.scales) scale = load(at(*p.scales, Kind::f32, column + v * lanes), b.vector());
      for (int row = 0; row < shape.rows; ++row) {
        const Reg address = c.at(row, v * lanes);
        Reg sum = sums[row * shape.vectors + v].get();
        if (adds) {
          const Reg earlier = load(address, b.vector());
          sum = scale ? multiply_add(earlier, *scale, sum) : earlier + sum;
        }
        store(address, sum);
      }
    }
  };
  b.when(p.adds, [&] { finish(true); }, [&] { finish(false); });
}

/// One strip of rows against `panels` panels, `width` columns apart. It is a function of its own so
/// that no value of the loops outside competes for its registers.
void multiply_strip(Builder& b, TileProduct p, const Shape& shape, const Reg& panels) {
  Reg count = panels;
  std::vector<Reg*> passed{&p.a,      &p.a_row, &p.a_step, &p.b,    &p.b_step, &p.b_panel,
                           &p.c.data, &p.c.row, &p.depth,  &p.adds, &count};
  if (shape.clamps) passed.push_back(&p.rows);
  if (shape.ragged) passed.push_back(&p.columns);
  Regs entry;
  if (p.direct) {
    entry = p.direct->routine->entry_arguments;
    entry[3] = entry[4] = 0;  // It runs no tasks.
    for (Regs* values : {&entry, &p.direct->origin}) {
      for (Reg& value : *values) passed.push_back(&value);
    }
  }
  for (Matrix& later : p.used_later) passed.insert(passed.end(), {&later.data, &later.row});
  if (p.scales) passed.push_back(&*p.scales);
  if (p.lookahead)
    passed.insert(passed.end(), {&p.lookahead->start, &p.lookahead->row, &p.lookahead->bytes,
                                 &p.lookahead->step});
  Regs arguments;
  for (const Reg* value : passed) arguments.push_back(*value);
  b.outline(ir::cat("tile", shape.rows, "x", shape.vectors * b.lanes()), arguments,
            [&](const Regs& received) {
              for (std::size_t i = 0; i < passed.size(); ++i) *passed[i] = received[i];
              Regs a_rows;
              for (int row = 0; row < shape.rows; ++row) {
                const Reg live = shape.clamps && row > 0 ? min(row, p.rows - 1) : row;
                a_rows.push_back(at(p.a, Kind::f32, live * p.a_row));
              }
              std::optional<Routine> routine;
              if (p.direct)
                routine.emplace(b, p.direct->routine->kernel, p.direct->routine->schedule, entry);
              std::optional<Cursor> ahead;
              if (p.lookahead) ahead = {Variable(b, p.lookahead->start), Variable(b, 0)};
              b.loop(0, count, 1, [&](const Reg& panel) {
                multiply_panel(b, p, shape, a_rows, panel, ahead, routine);
              });
              if (routine) routine->report();
            });
}

/// The whole panels, then what is left: in one narrower tile where that is known, and otherwise a
/// vector at a time.
void multiply_columns(Builder& b, const TileProduct& p, int rows, bool clamps) {
  const int lanes = b.lanes();
  const int vectors = p.tile.vectors;
  const std::int64_t width = std::int64_t{vectors} * lanes;
  const bool masks = (p.b_ends || p.direct) && !p.all_columns.is_multiple_of(lanes);
  const auto panels_of = [&](const Reg& columns) {
    return (masks ? columns : columns + (lanes - 1)) / width;
  };
  const auto vectors_left = [&](const Reg& columns) {
    return ceil_div(columns, lanes) - panels_of(columns) * vectors;
  };
  const bool known = p.all_columns.is_constant();
  const Reg whole = panels_of(p.columns);
  TileProduct rest = p;

  if (!known || !panels_of(p.all_columns.value).is(0))
    multiply_strip(b, rest, {rows, vectors, clamps}, whole);
  const int edge = known ? static_cast<int>(vectors_left(p.all_columns.value).literal) : 1;
  if (edge == 0 || (vectors == 1 && !masks) || p.all_columns.is_multiple_of(width)) return;
  const Reg left = vectors_left(p.columns);
  b.when(left > 0, [&] {
    if (rest.direct) {
      Reg& column = rest.direct->origin[rest.direct->columns];
      column = column + whole * width;
    }
    rest.columns = p.columns - whole * width;
    rest.b = at(p.b, Kind::f32, whole * p.b_panel);
    rest.b_panel = lanes;
    rest.c = p.c.from(0, whole * width);
    if (p.scales) rest.scales = at(*p.scales, Kind::f32, whole * width);
    rest.lookahead.reset();
    rest.fetches_a = false;
    rest.used_later.clear();
    rest.tile.unroll = std::min(p.tile.unroll, 2);
    multiply_strip(b, rest, {rows, edge, clamps, masks}, known ? 1 : left);
  });
}

}  // namespace

Reg strip_height(const planner::RegisterTile& tile, const Reg& remaining) {
  const Reg low = min(remaining, tile.low_rows);
  const Reg tall =
      equal(remaining, tile.rows) | (remaining > std::max(tile.rows, 2 * tile.low_rows));
  return select(tall, tile.rows, low);
}

void multiply_tiles(Builder& b, const TileProduct& product) {
  const planner::RegisterTile& tile = product.tile;
  const ir::Dim& all = product.all_rows;
  const bool only_tall = all.is_multiple_of(tile.rows);
  const bool only_low =
      !only_tall && (tile.low_rows == tile.rows ||
                     (all.is_constant() && all.value <= 2 * std::int64_t{tile.low_rows}));
  const bool clamps = only_low || !all.is_constant() || all.value % tile.rows != tile.low_rows;
  b.loop_by(0, product.rows, [&](const Reg& row) {
    TileProduct strip = product;
    const Reg remaining = product.rows - row;
    strip.rows = only_low    ? min(remaining, tile.low_rows)
                 : only_tall ? tile.rows
                             : strip_height(tile, remaining);
    if (product.before_strip) product.before_strip(row, strip.rows);
    strip.a = at(product.a, Kind::f32, row * product.a_row);
    strip.c = product.c.from(row, 0);
    if (strip.direct) {
      Reg& first = strip.direct->origin[strip.direct->rows];
      first = first + row;
    }
    for (Matrix& later : strip.used_later) later = later.from(row, 0);
    if (strip.lookahead) {
      const Reg index = ceil_div(product.first_row + row, tile.rows);
      strip.lookahead->start = at(strip.lookahead->start, Kind::i8, index * strip.lookahead->strip);
    }
    const Reg tall = only_tall ? 1 : only_low ? 0 : equal(strip.rows, tile.rows);
    b.when(
        tall, [&] { multiply_columns(b, strip, tile.rows, false); },
        [&] { multiply_columns(b, strip, tile.low_rows, clamps); });
    return strip.rows;
  });
}

}  // namespace andon::codegen::cpu
