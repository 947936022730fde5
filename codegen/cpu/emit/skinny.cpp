// Products with only a few rows. Their speed is that of reading B, so there is a method for each of
// B's layouts that reads it in the order of its memory.
#include <algorithm>
#include <bit>

#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/products.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// The address of each row of A.
Regs a_rows(const SkinnyProduct& p) {
  Regs rows;
  for (int row = 0; row < p.max_rows; ++row) rows.push_back(p.a.at(min(row, p.rows - 1), 0));
  return rows;
}

/// How many rows or columns of B to read at once: fewer when its hook is expensive.
int streams(FunctionBuilder& fn, const SkinnyProduct& p, int axis, int most) {
  const int unroll = fn.unroll(*p.b, axis);
  return std::min(most, unroll == 4 ? kMaxStreams : unroll);
}

/// The same products as `multiply_by_axpys` makes, a panel of B's columns at a time.
void multiply_by_panels(FunctionBuilder& fn, const SkinnyProduct& p) {
  IrBuilder& b = fn.b;
  const Regs a = a_rows(p);
  // Each vector of a panel's width takes a register for B, and one for each row's sum.
  const unsigned fitting = std::max((b.target().vector_registers - 2) / (p.max_rows + 1), 1);
  const int vectors = streams(fn, p, p.columns.axis, static_cast<int>(std::bit_floor(fitting)));
  const std::int64_t width = std::int64_t{vectors} * fn.lanes;
  const Reg panels = ceil_div(p.columns.size(), width);
  fn.for_runs(p.columns, vectors, [&](const VectorRun& run) {
    const Reg column = run.start - p.columns.begin;
    std::vector<Variable> sums;
    sums.reserve(a.size() * run.copies);
    while (sums.size() < a.size() * run.copies) sums.emplace_back(b, b.real(0, b.vector()));
    b.loop(0, p.depth.size(), 1, [&](const Reg& step) {
      if (p.alongside) p.alongside((column / width * p.depth.size() + step) / panels, 1);
      const Regs place = with_coordinate(p.origin, p.depth.axis, p.depth.begin + step);
      const Unrolled values = ExprEmitter(fn, place, run).run(*p.b);
      auto sum = sums.begin();
      for (const Reg& row : a) {
        const Reg factor = b.as(load(gep(row, Kind::f32, step), {Kind::f32}), b.vector());
        for (const Reg& value : values) {
          sum->set(multiply_add(factor, value, sum->get()));
          ++sum;
        }
      }
    });
    for (int i = 0; i < std::ssize(sums); ++i) {
      store(p.c.at(i / run.copies, column + std::int64_t{i % run.copies} * fn.lanes),
            sums[i].get());
    }
  });
}

/// For a B that is contiguous along its columns. A few rows of B at a time are scaled by A's
/// elements and added to c.
void multiply_by_axpys(FunctionBuilder& fn, const SkinnyProduct& p) {
  IrBuilder& b = fn.b;
  const Regs a = a_rows(p);
  b.loop(0, p.columns.size(), fn.lanes, [&](const Reg& column) {
    for (int row = 0; row < p.max_rows; ++row) store(p.c.at(row, column), b.real(0, b.vector()));
  });
  const auto add_rows = [&](const Reg& k, int count) {
    Regs factors;
    for (int step = 0; step < count; ++step) {
      for (const Reg& row : a) {
        const Reg address = gep(row, Kind::f32, k - p.depth.begin + step);
        factors.push_back(b.as(load(address, {Kind::f32}), b.vector()));
      }
    }
    fn.for_runs(p.columns, 1, [&](const VectorRun& run) {
      const Matrix c = p.c.from(0, run.start - p.columns.begin);
      Regs sums;
      for (int row = 0; row < p.max_rows; ++row) sums.push_back(load(c.at(row, 0), b.vector()));
      auto factor = factors.begin();
      for (int step = 0; step < count; ++step) {
        const Reg value =
            ExprEmitter(fn, with_coordinate(p.origin, p.depth.axis, k + step), run).run(*p.b)[0];
        for (Reg& sum : sums) sum = multiply_add(*factor++, value, sum);
      }
      for (int row = 0; row < p.max_rows; ++row) store(c.at(row, 0), sums[row]);
    });
  };
  const int count = streams(fn, p, p.columns.axis, p.max_rows == 1 ? kMaxStreams : 4);
  const Reg stop = p.depth.end - p.depth.size() % count;
  b.loop(p.depth.begin, stop, count, [&](const Reg& k) { add_rows(k, count); });
  if (fn.kernel.extents[p.depth.axis].is_multiple_of(count)) return;
  b.loop(stop, p.depth.end, 1, [&](const Reg& k) { add_rows(k, 1); });
}

/// For a B that is contiguous along the depth. A few columns at a time are multiplied by A's rows,
/// and the accumulators are then reduced across their lanes.
void multiply_by_dots(FunctionBuilder& fn, const SkinnyProduct& p) {
  IrBuilder& b = fn.b;
  const Regs a = a_rows(p);
  const ir::Dim& all_columns = fn.kernel.extents[p.columns.axis];
  // The accumulators take up to half of the registers.
  const unsigned fitting = std::clamp(b.target().vector_registers / 2 / p.max_rows, 1, fn.lanes);
  int count = streams(fn, p, p.depth.axis, static_cast<int>(std::bit_floor(fitting)));
  while (all_columns.is_constant() && count > std::max<std::int64_t>(all_columns.value, 1))
    count /= 2;
  const int unroll = count * p.max_rows <= 2 ? fn.unroll(*p.b, p.depth.axis) : 1;
  b.loop(p.columns.begin, p.columns.end, count, [&](const Reg& first) {
    if (p.alongside) p.alongside(first - p.columns.begin, count);
    std::vector<Variable> sums;
    sums.reserve(static_cast<std::size_t>(p.max_rows) * count);
    for (int i = 0; i < p.max_rows * count; ++i) sums.emplace_back(b, b.real(0, b.vector()));
    fn.for_runs(p.depth, unroll, [&](const VectorRun& run) {
      std::vector<Unrolled> factors;
      for (const Reg& row : a) {
        factors.push_back(load_run(gep(row, Kind::f32, run.start - p.depth.begin), run));
        factors.back()[0] = fn.padded(run, factors.back()[0], 0);
      }
      for (int j = 0; j < count; ++j) {
        const Reg column =
            all_columns.is_multiple_of(count) ? first + j : min(first + j, p.columns.end - 1);
        Unrolled values =
            ExprEmitter(fn, with_coordinate(p.origin, p.columns.axis, column), run).run(*p.b);
        values[0] = fn.padded(run, values[0], 0);
        for (int row = 0; row < p.max_rows; ++row) {
          const Variable& sum = sums[row * count + j];
          if (run.copies == 1) {
            sum.set(multiply_add(factors[row][0], values[0], sum.get()));
            continue;
          }
          Reg part = factors[row][0] * values[0];
          for (int i = 1; i < run.copies; ++i)
            part = multiply_add(factors[row][i], values[i], part);
          sum.set(sum.get() + part);
        }
      }
    });
    // As many rows as fill a vector with their results are reduced together.
    const int rows_at_once = fn.lanes / count;
    for (int top = 0; top < p.max_rows; top += rows_at_once) {
      const int end = std::min(top + rows_at_once, p.max_rows);
      Regs vectors;
      for (int i = top * count; i < end * count; ++i) vectors.push_back(sums[i].get());
      const Reg folded = reduce_lanes_of_each(ir::Reduction::sum, vectors);
      for (int row = top; row < end; ++row) {
        store(p.c.at(row, first - p.columns.begin),
              extract_lanes(folded, (row - top) * count, count));
      }
    }
  });
}

}  // namespace

void multiply_skinny(FunctionBuilder& fn, const SkinnyProduct& product) {
  switch (product.method) {
    case ProductMethod::dots: return multiply_by_dots(fn, product);
    case ProductMethod::axpys:
      return (product.by_panels ? multiply_by_panels : multiply_by_axpys)(fn, product);
    case ProductMethod::tiles:
    case ProductMethod::quantized: break;
  }
  fail(ErrorKind::internal, "internal error: a skinny product has another method");
}

}  // namespace andon::codegen::cpu
