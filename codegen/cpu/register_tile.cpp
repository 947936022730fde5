// The register-tile kernel: each step broadcasts a column of A against a row of B.
#include <algorithm>

#include "codegen/cpu/products.hpp"
#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::codegen::cpu {
namespace {

struct Shape {
  int rows;
  int vectors;
  bool clamps;  ///< It may be given fewer rows, and then repeats the last one.
};

void multiply_panel(Builder& b, const TileProduct& p, const Shape& shape, const Regs& a_rows,
                    const Reg& panel, const Reg& column, const std::optional<Variable>& ahead) {
  const std::int64_t lanes = b.lanes();
  std::vector<Variable> sums;
  sums.reserve(static_cast<std::size_t>(shape.rows) * shape.vectors);
  for (int i = 0; i < shape.rows * shape.vectors; ++i) sums.emplace_back(b, b.real(0, b.vector()));
  const auto steps = [&](const Reg& first, int count) {
    const Reg b_first = at(panel, Kind::f32, first * p.b_step);
    for (int step = 0; step < count; ++step) {
      Regs b_row;
      const Reg b_start = at(b_first, Kind::f32, p.b_step * step);
      for (int v = 0; v < shape.vectors; ++v) {
        b_row.push_back(load(at(b_start, Kind::f32, v * lanes), b.vector()));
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
  const Reg unrolled = p.depth - p.depth % p.tile.unroll;
  b.loop(0, unrolled, p.tile.unroll, [&](const Reg& first) {
    if (ahead) {
      const Reg address = ahead->get();
      prefetch(address);
      ahead->set(at(address, Kind::i8, p.lookahead->step));
    }
    steps(first, p.tile.unroll);
  });
  if (p.tile.unroll > 1) b.loop(unrolled, p.depth, 1, [&](const Reg& k) { steps(k, 1); });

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
  if (p.scales) passed.push_back(&*p.scales);
  if (p.lookahead) passed.insert(passed.end(), {&p.lookahead->start, &p.lookahead->step});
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
              std::optional<Variable> ahead;
              if (p.lookahead) ahead.emplace(b, p.lookahead->start);
              b.loop(0, count, 1, [&](const Reg& panel) {
                multiply_panel(b, p, shape, a_rows, at(p.b, Kind::f32, panel * p.b_panel),
                               panel * (std::int64_t{shape.vectors} * b.lanes()), ahead);
              });
            });
}

/// The whole panels, then what is left: in one narrower tile where that is known, and otherwise a
/// vector at a time.
void multiply_columns(Builder& b, const TileProduct& p, int rows, bool clamps) {
  const int lanes = b.lanes();
  const int vectors = p.tile.vectors;
  const std::int64_t width = std::int64_t{vectors} * lanes;
  const Reg all_vectors = (p.columns + (lanes - 1)) / lanes;
  const Reg whole = all_vectors / vectors;
  const bool known = p.all_columns.is_constant();
  const std::int64_t problem_vectors = ir::ceil_div(p.all_columns.value, lanes);
  if (!known || problem_vectors >= vectors) multiply_strip(b, p, {rows, vectors, clamps}, whole);
  const int edge = known ? static_cast<int>(problem_vectors % vectors) : 1;
  if (edge == 0 || vectors == 1 || p.all_columns.is_multiple_of(width)) return;
  const Reg left = all_vectors % vectors;
  b.when(left > 0, [&] {
    TileProduct rest = p;
    rest.b = at(p.b, Kind::f32, whole * p.b_panel);
    rest.b_panel = lanes;
    rest.c = p.c.from(0, whole * width);
    if (p.scales) rest.scales = at(*p.scales, Kind::f32, whole * width);
    rest.lookahead.reset();
    rest.tile.unroll = std::min(p.tile.unroll, 2);
    multiply_strip(b, rest, {rows, edge, clamps}, known ? 1 : left);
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
    strip.a = at(product.a, Kind::f32, row * product.a_row);
    strip.c = product.c.from(row, 0);
    const Reg tall = only_tall ? 1 : only_low ? 0 : equal(strip.rows, tile.rows);
    b.when(
        tall, [&] { multiply_columns(b, strip, tile.rows, false); },
        [&] { multiply_columns(b, strip, tile.low_rows, clamps); });
    return strip.rows;
  });
}

}  // namespace andon::codegen::cpu
