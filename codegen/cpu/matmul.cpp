// The matmul skeleton. A task is a macro tile. For each block of the depth, B's part of it waits in
// L2 while strips of A pass over it; a strip's sums go through the store hook while they are in L1.
#include <algorithm>
#include <numeric>

#include "codegen/cpu/blocks.hpp"
#include "codegen/cpu/entry.hpp"
#include "codegen/cpu/products.hpp"

namespace andon::codegen::cpu {
namespace {

using planner::OperandSource;

class Matmul {
 public:
  explicit Matmul(Routine& routine)
      : routine_(routine),
        b_(routine.b),
        kernel_(routine.kernel),
        choice_(std::get<planner::CpuMatmul>(routine.choices.body)),
        view_(routine.kernel, choice_.swapped),
        width_(std::int64_t{choice_.tile.vectors} * routine.lanes),
        block_(routine.dim(choice_.depth)) {}

  void run(const Task& task) {
    if (choice_.method == planner::ProductMethod::tiles) {
      by_tiles(task);
    } else {
      skinny(task);
    }
  }

  /// The first task of each macro tile adds up the parts of the depth, and stores the result.
  void merge(const Task& task) {
    const Range& rows = task.ranges[view_.rows];
    const Range& columns = task.ranges[view_.columns];
    b_.when(equal(task.origin[view_.depth], 0), [&] {
      const Matrix total = sums(task.index);
      b_.loop(1, routine_.tasks_along(view_.depth), 1, [&](const Reg& part) {
        add_into(total, sums(task.index + part), rows.size(), columns.size(), 1);
      });
      store_result(task, rows, total, false);
    });
  }

  void pack_once() {
    Regs origin(kernel_.extents.size());
    b_.loop(0, packed_batches(), 1, [&](const Reg& batch) {
      Reg rest = batch;
      for (int axis = ir::MatmulAxes(kernel_).m - 1; axis >= 0; --axis) {
        if (!kernel_.expr[view_.b->value].varies_along(axis)) continue;
        origin[axis] = rest % routine_.extent(axis);
        rest = rest / routine_.extent(axis);
      }
      for_blocks(routine_.whole(view_.depth), [&](const Range& depth) {
        const Range all = routine_.whole(view_.columns);
        b_.loop(0, all.end, width_, [&](const Reg& column) {
          const Reg panel = packed_panel(origin, depth.begin, column);
          const Reg wide = choice_.pairs ? routine_.local(choice_.b.at) : panel;
          fill(routine_, *view_.b, origin, depth, all.part(column, width_, width_),
               {wide, width_, width_, 0});
          if (choice_.pairs) pair_rows(wide, panel, depth.size());
        });
      });
    });
  }

 private:
  /// There is one block even when the depth is 0, so that the sums are written.
  void for_blocks(const Range& depth, const std::function<void(const Range&)>& body) {
    b_.loop(depth.begin, max(depth.end, 1), block_,
            [&](const Reg& start) { body(depth.part(start, block_, choice_.depth.value)); });
  }

  Matrix sums(const Reg& task) const {
    if (!choice_.split) return routine_.matrix(choice_.sums);
    return {at(routine_.pointer(kSharedSlot), Kind::i8, task * routine_.dim(choice_.part_bytes)),
            routine_.dim(choice_.sums.row)};
  }

  void add_into(const Matrix& total, const Matrix& part, const Reg& rows, const Reg& columns,
                const Reg& adds) {
    b_.loop(0, rows, 1, [&](const Reg& row) {
      b_.loop(0, columns, routine_.lanes, [&](const Reg& column) {
        const Reg address = total.at(row, column);
        const Reg earlier = select(adds, load(address, b_.vector()), 0);
        store(address, earlier + load(part.at(row, column), b_.vector()));
      });
    });
  }

  void store_result(const Task& task, const Range& rows, const Matrix& from, bool transposes) {
    std::optional<Matrix> spare;
    if (transposes) spare = routine_.matrix(choice_.spare);
    drain(routine_, std::get<ir::MatmulBody>(kernel_.body).store, ir::MatmulBody::kResult,
          task.origin, rows, task.ranges[view_.columns], from, spare);
  }

  void skinny(const Task& task) {
    const Range& rows = task.ranges[view_.rows];
    const Range& columns = task.ranges[view_.columns];
    const Range& all_depth = task.ranges[view_.depth];
    const Matrix total = sums(task.index);
    const bool one_block =
        all_depth.size().is_literal() && all_depth.size().literal <= block_.literal;
    for_blocks(all_depth, [&](const Range& depth) {
      const Matrix a = routine_.matrix(choice_.a);
      const Matrix part = one_block ? total : routine_.matrix(choice_.spare);
      fill(routine_, *view_.a, task.origin, rows, depth, a);
      multiply_skinny(routine_, {choice_.method, choice_.tile.rows, rows.size(), a, view_.b,
                                 task.origin, depth, columns, part});
      if (one_block) return;
      add_into(total, part, rows.size(), columns.size(), depth.begin > all_depth.begin);
    });
    if (!choice_.split) store_result(task, rows, total, false);
  }

  /// The word of the bf16 in `low` and the one in `high`. Both are rounded.
  static Reg pair(const Reg& low, const Reg& high) {
    const Reg first = zero_extend(to_stored(low, bf16), Kind::i32);
    return first | (zero_extend(to_stored(high, bf16), Kind::i32) << 16);
  }

  /// Makes one row of pairs from each two rows of a panel. `to` may be `from`.
  void pair_rows(const Reg& from, const Reg& to, const Reg& depth) {
    b_.loop(0, depth, 2, [&](const Reg& k) {
      b_.loop(0, width_, routine_.lanes, [&](const Reg& column) {
        const Reg address = at(from, Kind::f32, k * width_ + column);
        const Reg low = load(address, b_.vector());
        const Reg high =
            load(at(address, Kind::f32, select(k + 1 < depth, width_, 0)), b_.vector());
        const Reg words = pair(low, select(k + 1 < depth, high, 0));
        store(at(to, Kind::f32, k * (width_ / 2) + column), words);
      });
    });
  }

  /// Makes pairs of the neighbours within each row, in place.
  void pair_columns(const Matrix& matrix, const Reg& rows, const Reg& depth) {
    b_.loop(0, rows, 1, [&](const Reg& row) {
      b_.loop(0, depth, routine_.lanes, [&](const Reg& k) {
        const Reg live = b_.iota(b_.vector(Kind::i32)) < convert(b_.as(depth - k, {}), Kind::i32);
        const Reg values = select(live, load(matrix.at(row, k), b_.vector()), 0);
        store(at(matrix.at(row, 0), Kind::i16, k), to_stored(values, bf16));
      });
    });
  }

  Reg packed_batches() const {
    Reg count = 1;
    for (int axis = 0; axis < ir::MatmulAxes(kernel_).m; ++axis) {
      if (kernel_.expr[view_.b->value].varies_along(axis)) count = count * routine_.extent(axis);
    }
    return count;
  }

  /// A packed weight is ordered by batch, block of the depth, and panel.
  Reg packed_panel(const Regs& origin, const Reg& k, const Reg& column) const {
    Reg batch = 0;
    for (int axis = 0; axis < ir::MatmulAxes(kernel_).m; ++axis) {
      if (!kernel_.expr[view_.b->value].varies_along(axis)) continue;
      batch = batch * routine_.extent(axis) + origin[axis];
    }
    const Reg blocks = ceil_div(routine_.extent(view_.depth), block_);
    const Reg panels = ceil_div(routine_.extent(view_.columns), width_);
    const Reg panel = (batch * blocks + k / block_) * panels + column / width_;
    return at(routine_.pointer(kPackedSlot), Kind::f32, panel * routine_.dim(choice_.b.row));
  }

  Reg stride(const ir::Hook& hook, int axis) const {
    return routine_.dim(kernel_.access(hook.value).strides[axis]);
  }

  void locate_b(TileProduct& product, const Task& task, const Range& depth) {
    const Range& columns = task.ranges[view_.columns];
    product.b_step = width_;
    product.b_panel = routine_.dim(choice_.b.row);
    if (choice_.b_source == OperandSource::packed_once) {
      product.b = packed_panel(task.origin, depth.begin, columns.begin);
    } else if (choice_.b_source == OperandSource::in_place) {
      product.b =
          Site(routine_, moved(task.origin, view_.depth, depth.begin)).address(view_.b->value);
      product.b_step = stride(*view_.b, view_.depth);
      product.b_panel = width_;
      product.b_ends = true;
    } else {
      product.b = routine_.local(choice_.b.at);
      const Matrix panels{product.b, width_, width_, product.b_panel};
      fill(routine_, *view_.b, task.origin, depth, columns, panels);
      if (!choice_.pairs) return;
      b_.loop(0, columns.size(), width_, [&](const Reg& column) {
        const Reg panel = panels.at(0, column);
        pair_rows(panel, panel, depth.size());
      });
    }
  }

  void locate_a(TileProduct& product, const Task& task, const Range& rows, const Range& depth) {
    if (choice_.a_source == OperandSource::in_place) {
      const Regs corner =
          moved(moved(task.origin, view_.rows, rows.begin), view_.depth, depth.begin);
      product.a = Site(routine_, corner).address(view_.a->value);
      const Reg row = stride(*view_.a, view_.rows);
      product.a_row = !choice_.pairs ? row : row.is_literal() ? row.literal / 2 : row >> 1;
      return;
    }
    const Matrix packed = routine_.matrix(choice_.a);
    fill(routine_, *view_.a, task.origin, rows, depth, packed);
    if (choice_.pairs) pair_columns(packed, rows.size(), depth.size());
    product.a = packed.data;
    product.a_row = packed.row;
  }

  /// The block of B that this thread is likely to need next, spread over the strips of this one.
  Lookahead next_block(const Task& task, const Range& depth) {
    const Range& columns = task.ranges[view_.columns];
    const Reg goes_deeper = depth.end < task.ranges[view_.depth].end;
    const Reg goes_right = columns.end < routine_.extent(view_.columns);
    Regs corner = task.origin;
    corner[view_.depth] = select(goes_deeper, depth.end, task.origin[view_.depth]);
    corner[view_.columns] = select(goes_deeper, columns.begin, select(goes_right, columns.end, 0));
    if (const int batch = ir::MatmulAxes(kernel_).m - 1; batch >= 0) {
      corner[batch] = select(goes_deeper | goes_right, corner[batch], corner[batch] + 1);
    }
    const Reg width = routine_.dim(routine_.choices.block[view_.columns]);
    const Reg words = choice_.pairs ? block_ / 2 : block_;
    Lookahead ahead{.start = 0, .row = 4 * width, .bytes = 4 * width};
    Reg lines = words;
    if (choice_.b_source == OperandSource::packed_once) {
      ahead.start = packed_panel(corner, corner[view_.depth], corner[view_.columns]);
    } else {
      const bool by_columns = kernel_.access(view_.b->value).strides[view_.depth].is(1);
      const int bytes = size_of(kernel_.buffer(view_.b->value).dtype);
      ahead.start = Site(routine_, corner).address(view_.b->value);
      ahead.row = stride(*view_.b, by_columns ? view_.columns : view_.depth) * bytes;
      ahead.bytes = (by_columns ? block_ : width) * bytes;
      lines = by_columns ? width : block_;
    }
    const Reg rows =
        min(routine_.dim(routine_.choices.block[view_.rows]), routine_.extent(view_.rows));
    const Reg share = ceil_div(lines, ceil_div(rows, choice_.tile.rows));
    const Reg rounds = width / width_ * (words / choice_.tile.unroll);
    ahead.step = min(ceil_div(ahead.bytes, max(rounds / share, 1)), kMostLookaheadStep);
    ahead.strip = share * ahead.row;
    return ahead;
  }

  /// The matrices that the store hook will read and write; or before the last block, the sums.
  std::vector<Matrix> used_by_store(const Task& task, const Range& rows, const Reg& is_last,
                                    const Matrix& sums) {
    constexpr std::size_t kMost = 2;
    std::vector<Matrix> matrices;
    for (const ir::ExprId id :
         ir::needed(kernel_.expr, std::get<ir::MatmulBody>(kernel_.body).store)) {
      if (!planner::is_access(kernel_.expr[id]) || kernel_.expr[id].offset() != ir::kNoExpr)
        continue;
      const std::vector<ir::Dim>& strides = kernel_.access(id).strides;
      if (!strides[view_.columns].is(1) || strides[view_.rows].is(0) ||
          size_of(kernel_.buffer(id).dtype) != 4 || matrices.size() == kMost)
        continue;
      const Reg corner = Site(routine_, moved(task.origin, view_.rows, rows.begin)).address(id);
      matrices.push_back({select(is_last, corner, sums.data),
                          select(is_last, routine_.dim(strides[view_.rows]), sums.row)});
    }
    return matrices;
  }

  /// Visits a macro tile's rows, a midi tile's worth at a time.
  void for_midi_rows(const Range& rows, const std::function<void(const Range&)>& body) {
    const std::int64_t height = choice_.midi_rows.value;
    if (height != choice_.tile.rows || kernel_.extents[rows.axis].is_multiple_of(height)) {
      b_.loop(rows.begin, rows.end, height,
              [&](const Reg& start) { body(rows.part(start, height, height)); });
      return;
    }
    b_.loop_by(rows.begin, rows.end, [&](const Reg& start) {
      const Reg strip = strip_height(choice_.tile, rows.end - start);
      body({rows.axis, start, start + strip, 1});
      return strip;
    });
  }

  void multiply_midi_tiles(const TileProduct& product) {
    const std::int64_t width = choice_.midi_columns.value;
    if (width == 0) {
      multiply_tiles(b_, product);
      return;
    }
    b_.loop(0, product.columns, width, [&](const Reg& column) {
      TileProduct midi = product;
      midi.b = at(product.b, Kind::f32, column / width_ * product.b_panel);
      midi.c = product.c.from(0, column);
      midi.columns = min(product.columns - column, width);
      multiply_tiles(b_, midi);
    });
  }

  void by_tiles(const Task& task) {
    const Range& all_rows = task.ranges[view_.rows];
    const Range& all_depth = task.ranges[view_.depth];
    const Matrix all_sums = sums(task.index);
    for_blocks(all_depth, [&](const Range& depth) {
      TileProduct product{.tile = choice_.tile,
                          .pairs = choice_.pairs,
                          .all_rows = kernel_.extents[view_.rows],
                          .all_columns = kernel_.extents[view_.columns]};
      const bool is_even = kernel_.extents[view_.depth].is_multiple_of(choice_.depth.value) &&
                           block_.is_literal() && kernel_.extents[view_.depth].is_constant() &&
                           !routine_.extent(view_.depth).is(0);
      const Reg elements = is_even ? block_ : depth.size();
      product.columns = task.ranges[view_.columns].size();
      product.depth = choice_.pairs ? ceil_div(elements, 2) : elements;
      product.adds = depth.begin > all_depth.begin;
      product.fetches_a = choice_.fetches_a;
      locate_b(product, task, depth);
      if (choice_.fetches_b) product.lookahead = next_block(task, depth);
      for_midi_rows(all_rows, [&](const Range& rows) {
        product.first_row = rows.begin - all_rows.begin;
        locate_a(product, task, rows, depth);
        product.rows = rows.size();
        const Reg skipped = (rows.begin - all_rows.begin) * routine_.dim(choice_.sums_advance);
        product.c = all_sums.from(0, skipped);
        if (choice_.fetches_c)
          product.used_later = used_by_store(task, rows, depth.end >= all_depth.end, product.c);
        if (choice_.stores_directly) {
          product.direct = {&routine_, moved(task.origin, rows.axis, rows.begin), view_.rows,
                            view_.columns};
        }
        multiply_midi_tiles(product);
        if (choice_.split || choice_.stores_directly) return;
        b_.when(depth.end >= all_depth.end,
                [&] { store_result(task, rows, product.c, choice_.transposes_store); });
      });
    });
  }

  Routine& routine_;
  Builder& b_;
  const ir::Kernel& kernel_;
  const planner::CpuMatmul& choice_;
  planner::ProductView view_;
  std::int64_t width_;  // Of a panel.
  Reg block_;           // Of the depth.
};

}  // namespace

void generate_matmul(Routine& routine, int phase) {
  Matmul matmul(routine);
  routine.for_tasks([&](const Task& task) {
    if (phase == 0) {
      matmul.run(task);
    } else {
      matmul.merge(task);
    }
  });
}

void generate_packing(Routine& routine) { Matmul(routine).pack_once(); }

}  // namespace andon::codegen::cpu
