// Products with a few rows. They are bound by reading B, so each form walks it as it lies.
#include <algorithm>

#include "codegen/cpu/blocks.hpp"
#include "codegen/cpu/products.hpp"
#include "ir/graph.hpp"

namespace andon::codegen::cpu {
namespace {

Regs a_rows(const SkinnyProduct& p) {
  Regs rows;
  for (int row = 0; row < p.most_rows; ++row) rows.push_back(p.a.at(min(row, p.rows - 1), 0));
  return rows;
}

int streams(Routine& routine, const SkinnyProduct& p, int axis, int most) {
  const int unroll = routine.unroll(*p.b, axis);
  return std::min(most, unroll == 4 ? kMostStreams : unroll);
}

void by_rows(Routine& routine, const SkinnyProduct& p) {
  Builder& b = routine.b;
  const Regs a = a_rows(p);
  b.loop(0, p.columns.size(), routine.lanes, [&](const Reg& column) {
    for (int row = 0; row < p.most_rows; ++row) store(p.c.at(row, column), b.real(0, b.vector()));
  });
  const auto add_rows = [&](const Reg& k, int count) {
    Regs factors;
    for (int step = 0; step < count; ++step) {
      for (const Reg& row : a) {
        const Reg address = at(row, Kind::f32, k - p.depth.begin + step);
        factors.push_back(b.as(load(address, {Kind::f32}), b.vector()));
      }
    }
    routine.for_runs(p.columns, 1, [&](const Run& run) {
      const Matrix c = p.c.from(0, run.start - p.columns.begin);
      Regs sums;
      for (int row = 0; row < p.most_rows; ++row) sums.push_back(load(c.at(row, 0), b.vector()));
      auto factor = factors.begin();
      for (int step = 0; step < count; ++step) {
        const Reg value = Site(routine, moved(p.origin, p.depth.axis, k + step), run).run(*p.b)[0];
        for (Reg& sum : sums) sum = multiply_add(*factor++, value, sum);
      }
      for (int row = 0; row < p.most_rows; ++row) store(c.at(row, 0), sums[row]);
    });
  };
  const int count = streams(routine, p, p.columns.axis, p.most_rows == 1 ? kMostStreams : 4);
  const Reg stop = p.depth.end - p.depth.size() % count;
  b.loop(p.depth.begin, stop, count, [&](const Reg& k) { add_rows(k, count); });
  if (routine.kernel.extents[p.depth.axis].is_multiple_of(count)) return;
  b.loop(stop, p.depth.end, 1, [&](const Reg& k) { add_rows(k, 1); });
}

void by_dots(Routine& routine, const SkinnyProduct& p) {
  Builder& b = routine.b;
  const Regs a = a_rows(p);
  const ir::Dim& all_columns = routine.kernel.extents[p.columns.axis];
  int count = streams(routine, p, p.depth.axis,
                      std::min(routine.lanes, p.most_rows == 1   ? 8
                                              : p.most_rows == 2 ? 4
                                                                 : 2));
  while (all_columns.is_constant() && count > std::max<std::int64_t>(all_columns.value, 1))
    count /= 2;
  const int unroll = count * p.most_rows <= 2 ? routine.unroll(*p.b, p.depth.axis) : 1;
  b.loop(p.columns.begin, p.columns.end, count, [&](const Reg& first) {
    std::vector<Variable> sums;
    sums.reserve(static_cast<std::size_t>(p.most_rows) * count);
    for (int i = 0; i < p.most_rows * count; ++i) sums.emplace_back(b, b.real(0, b.vector()));
    routine.for_runs(p.depth, unroll, [&](const Run& run) {
      std::vector<Bundle> factors;
      for (const Reg& row : a) {
        factors.push_back(load_run(at(row, Kind::f32, run.start - p.depth.begin), run));
        factors.back()[0] = routine.padded(run, factors.back()[0], 0);
      }
      for (int j = 0; j < count; ++j) {
        const Reg column =
            all_columns.is_multiple_of(count) ? first + j : min(first + j, p.columns.end - 1);
        Bundle values = Site(routine, moved(p.origin, p.columns.axis, column), run).run(*p.b);
        values[0] = routine.padded(run, values[0], 0);
        for (int row = 0; row < p.most_rows; ++row) {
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
    for (int row = 0; row < p.most_rows; ++row) {
      Regs vectors;
      for (int j = 0; j < count; ++j) vectors.push_back(sums[row * count + j].get());
      const Reg folded = lanes_of(fold_each(ir::Reduction::sum, vectors), 0, count);
      store(p.c.at(row, first - p.columns.begin), folded);
    }
  });
}

}  // namespace

void multiply_skinny(Routine& routine, const SkinnyProduct& product) {
  (product.method == planner::ProductMethod::dots ? by_dots : by_rows)(routine, product);
}

}  // namespace andon::codegen::cpu
