// The matmul skeleton. A task is a macro tile. For each K block, the tile's part of B stays in L2
// while each strip of A is multiplied by it. After the last block, a strip's sums go through the
// store hook while they are still in L1.
#include <algorithm>
#include <numeric>

#include "codegen/cpu/emit/amx/tile_registers.hpp"
#include "codegen/cpu/emit/bf16_pairs.hpp"
#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/products.hpp"
#include "codegen/cpu/emit/skeletons.hpp"
#include "ir/module/cpu_abi.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

class Matmul {
 public:
  explicit Matmul(FunctionBuilder& fn)
      : fn_(fn),
        b_(fn.b),
        kernel_(fn.kernel),
        choices_(std::get<MatmulChoices>(fn.code.body)),
        view_(fn.kernel, choices_.swapped),
        panel_width_(std::int64_t{choices_.tile.vectors} * fn.lanes),
        block_depth_(fn.dim(choices_.block_depth)),
        has_pairs_(choices_.words == Words::bf16_pairs) {}

  void run(const Task& task) {
    switch (choices_.method) {
      case ProductMethod::tiles: return emit_tiled(task);
      case ProductMethod::dots:
      case ProductMethod::axpys: return emit_skinny(task);
      case ProductMethod::quantized: return emit_quantized_matmul(fn_, task);
    }
  }

  /// The second phase of split K. For each macro tile, the task with the first part of the depth
  /// adds up the partial sums and stores the result.
  void merge(const Task& task) {
    const Range& rows = task.ranges[view_.rows];
    const Range& columns = task.ranges[view_.columns];
    b_.if_then(equal(task.origin[view_.depth], 0), [&] {
      const Matrix total = sums(task.index);
      b_.loop(1, fn_.tasks().tasks_along(view_.depth), 1, [&](const Reg& part) {
        add_into(total, sums(task.index + part), rows.size(), columns.size(), 1);
      });
      store_result(task, rows, total, false);
    });
  }

  /// Packs all of a constant B, in the order that `packed_panel` reads it.
  void prepack() {
    Regs origin(kernel_.extents.size());
    b_.loop(0, packed_batches(), 1, [&](const Reg& batch) {
      Reg rest = batch;
      for (int axis = ir::MatmulAxes(kernel_).m - 1; axis >= 0; --axis) {
        if (!kernel_.expr[view_.b->value].varies_along(axis)) continue;
        origin[axis] = rest % fn_.extent(axis);
        rest = rest / fn_.extent(axis);
      }
      for_k_blocks(fn_.full_range(view_.depth), [&](const Range& depth) {
        const Range all = fn_.full_range(view_.columns);
        b_.loop(0, all.end, panel_width_, [&](const Reg& column) {
          const Reg panel = packed_panel(origin, depth.begin, column);
          pack_b(origin, depth, all.subrange(column, panel_width_, panel_width_),
                 {panel, panel_width_, panel_width_, 0});
        });
      });
    });
  }

 private:
  /// Emits the loop over the K blocks. It runs once even when the depth is 0, so that the sums are
  /// set to zero.
  void for_k_blocks(const Range& depth, const std::function<void(const Range&)>& body) {
    b_.loop(depth.begin, max(depth.end, 1), block_depth_, [&](const Reg& start) {
      body(depth.subrange(start, block_depth_, choices_.block_depth.value));
    });
  }

  /// A task's sums. With split K they are in the shared workspace, where the second phase finds
  /// them.
  Matrix sums(const Reg& task) const {
    if (!choices_.split) return fn_.matrix(choices_.sums);
    return {gep(fn_.pointer(ir::cpu_abi::kSharedSlot), Kind::i8,
                task * fn_.dim(choices_.partial_sums_bytes)),
            fn_.dim(choices_.sums.row_stride)};
  }

  /// Adds `part` to `total`; or where `accumulates` is false, copies it there.
  void add_into(const Matrix& total, const Matrix& part, const Reg& rows, const Reg& columns,
                const Reg& accumulates) {
    b_.loop(0, rows, 1, [&](const Reg& row) {
      b_.loop(0, columns, fn_.lanes, [&](const Reg& column) {
        const Reg address = total.at(row, column);
        const Reg earlier = select(accumulates, load(address, b_.vector()), 0);
        store(address, earlier + load(part.at(row, column), b_.vector()));
      });
    });
  }

  /// The same for compensated sums.
  void add_compensated_into(const Matrix& total, const Matrix& part, const Reg& rows,
                            const Reg& columns, const Reg& accumulates) {
    b_.loop(0, rows, 1, [&](const Reg& row) {
      b_.loop(0, columns, fn_.lanes, [&](const Reg& column) {
        const Reg address = total.at(row, column);
        const Reg remainder = gep(address, Kind::f32, fn_.dim(choices_.remainders_at));
        const Reg term = load(part.at(row, column), b_.vector());
        b_.if_then(
            accumulates, [&] { add_compensated(address, remainder, term); },
            [&] {
              store(address, term);
              store(remainder, b_.real(0, b_.vector()));
            });
      });
    });
  }

  void store_result(const Task& task, const Range& rows, const Matrix& from, bool transposes) {
    std::optional<Matrix> temporary;
    if (transposes) temporary = fn_.matrix(choices_.temporary);
    store_block(fn_, std::get<ir::MatmulBody>(kernel_.body).store, ir::MatmulBody::kResult,
                task.origin, rows, task.ranges[view_.columns], from, temporary);
  }

  void emit_skinny(const Task& task) {
    const Range& rows = task.ranges[view_.rows];
    const Range& columns = task.ranges[view_.columns];
    const Range& all_depth = task.ranges[view_.depth];
    const Matrix total = sums(task.index);
    const bool one_block =
        all_depth.size().is_literal() && all_depth.size().literal <= block_depth_.literal;
    for_k_blocks(all_depth, [&](const Range& depth) {
      const Matrix a = fn_.matrix(choices_.a);
      const Matrix part = one_block ? total : fn_.matrix(choices_.temporary);
      pack_block(fn_, *view_.a, task.origin, rows, depth, a);
      multiply_skinny(fn_, {choices_.method, choices_.tile.rows, rows.size(), a, view_.b,
                            task.origin, depth, columns, part});
      if (one_block) return;
      const Reg accumulates = depth.begin > all_depth.begin;
      if (choices_.compensated) {
        add_compensated_into(total, part, rows.size(), columns.size(), accumulates);
      } else {
        add_into(total, part, rows.size(), columns.size(), accumulates);
      }
    });
    if (!choices_.split) store_result(task, rows, total, false);
  }

  void pack_b(const Regs& origin, const Range& depth, const Range& columns, const Matrix& to) {
    (has_pairs_ ? pack_pairs_as_b : pack_block)(fn_, *view_.b, origin, depth, columns, to);
  }

  /// How many different matrices a prepacked B has.
  Reg packed_batches() const {
    Reg count = 1;
    for (int axis = 0; axis < ir::MatmulAxes(kernel_).m; ++axis) {
      if (kernel_.expr[view_.b->value].varies_along(axis)) count = count * fn_.extent(axis);
    }
    return count;
  }

  /// The address of a panel of the prepacked B, which is ordered by batch, then K block, then
  /// panel.
  Reg packed_panel(const Regs& origin, const Reg& k, const Reg& column) const {
    Reg batch = 0;
    for (int axis = 0; axis < ir::MatmulAxes(kernel_).m; ++axis) {
      if (!kernel_.expr[view_.b->value].varies_along(axis)) continue;
      batch = batch * fn_.extent(axis) + origin[axis];
    }
    const Reg blocks = ceil_div(fn_.extent(view_.depth), block_depth_);
    const Reg panels = ceil_div(fn_.extent(view_.columns), panel_width_);
    const Reg panel = (batch * blocks + k / block_depth_) * panels + column / panel_width_;
    return gep(fn_.pointer(ir::cpu_abi::kPackedSlot), Kind::f32,
               panel * fn_.dim(choices_.b.row_stride));
  }

  Reg stride(const ir::Hook& hook, int axis) const {
    return fn_.dim(kernel_.access(hook.value).strides[axis]);
  }

  /// Points `product` at this K block of B, and packs the block first if it must be.
  void locate_b(TileProduct& product, const Task& task, const Range& depth) {
    const Range& columns = task.ranges[view_.columns];
    product.b_step = panel_width_;
    product.b_panel = fn_.dim(choices_.b.row_stride);
    switch (choices_.b_source) {
      case OperandSource::prepacked:
        product.b = packed_panel(task.origin, depth.begin, columns.begin);
        return;
      case OperandSource::in_place:
        product.b = ExprEmitter(fn_, with_coordinate(task.origin, view_.depth, depth.begin))
                        .address(view_.b->value);
        product.b_step = stride(*view_.b, view_.depth);
        product.b_panel = panel_width_;
        product.b_is_unpadded = true;
        return;
      case OperandSource::packed:
        product.b = fn_.local(choices_.b.offset);
        pack_b(task.origin, depth, columns,
               {product.b, panel_width_, panel_width_, product.b_panel});
        return;
    }
  }

  bool is_indirect() const {
    return choices_.a_run > 0 && choices_.a_source == OperandSource::in_place;
  }

  /// Fills the table of an indirect A, for a vector of rows at a time.
  void point_to_runs(TileProduct& product, const Task& task, const Range& rows,
                     const Range& depth) {
    const int run = choices_.a_run;
    const ir::Dim& extent = kernel_.extents[view_.depth];
    const bool starts_on_a_run =
        depth.alignment % run == 0 || (extent.is_constant() && extent.value <= depth.alignment);
    const IndirectRows indirect{run, round_up(choices_.midi_rows.value, fn_.lanes),
                                starts_on_a_run ? 0 : depth.begin % run};
    product.indirect = indirect;
    product.a = fn_.local(choices_.a_pointers);
    product.a_row = 2;  // A pointer is two words.
    b_.loop(0, rows.size(), fn_.lanes, [&](const Reg& row) {
      b_.loop(0, ceil_div(product.depth + indirect.skipped, run), 1, [&](const Reg& number) {
        const Reg start = number * run - indirect.skipped;
        ExprEmitter emitter(fn_, with_coordinate(task.origin, view_.depth, depth.begin + start),
                            {.axis = rows.axis, .start = rows.begin + row, .aligned = false});
        const Reg zeros = fn_.matrix(choices_.a).at(0, start);
        store(gep(product.a, Kind::ptr, number * indirect.pitch + row),
              gep(emitter.addresses(view_.a->value, zeros), Kind::f32, negate(start)));
      });
    });
  }

  /// As `locate_b`, for these rows of A.
  void locate_a(TileProduct& product, const Task& task, const Range& rows, const Range& depth) {
    if (is_indirect()) {
      point_to_runs(product, task, rows, depth);
      return;
    }
    if (choices_.a_source == OperandSource::in_place) {
      const Regs corner = with_coordinate(with_coordinate(task.origin, view_.rows, rows.begin),
                                          view_.depth, depth.begin);
      product.a = ExprEmitter(fn_, corner).address(view_.a->value);
      const Reg row = stride(*view_.a, view_.rows);
      product.a_row = !has_pairs_ ? row : row.is_literal() ? row.literal / 2 : row >> 1;
      return;
    }
    const Matrix packed = fn_.matrix(choices_.a);
    if (choices_.a_run > 0) {
      pack_runs(fn_, *view_.a, task.origin, rows, depth, packed);
      if (has_pairs_) round_rows_to_pairs(fn_, packed, rows.size(), depth);
    } else {
      (has_pairs_ ? pack_pairs_as_a : pack_block)(fn_, *view_.a, task.origin, rows, depth, packed);
    }
    product.a = packed.data;
    product.a_row = packed.row;
  }

  /// Plans the prefetching of the block of B that this thread is likely to need next: the next K
  /// block, else the next macro tile to the right, else the next batch. Each strip of A gets an
  /// equal share.
  BlockPrefetch prefetch_of_next_block(const Task& task, const Range& depth) {
    const Range& columns = task.ranges[view_.columns];
    const Reg goes_deeper = depth.end < task.ranges[view_.depth].end;
    const Reg goes_right = columns.end < fn_.extent(view_.columns);
    Regs corner = task.origin;
    corner[view_.depth] = select(goes_deeper, depth.end, task.origin[view_.depth]);
    corner[view_.columns] = select(goes_deeper, columns.begin, select(goes_right, columns.end, 0));
    if (const int batch = ir::MatmulAxes(kernel_).m - 1; batch >= 0) {
      // It must be an entry that exists, since a gathered matrix's address comes from a load.
      const Reg next = min(corner[batch] + 1, fn_.extent(batch) - 1);
      corner[batch] = select(goes_deeper | goes_right, corner[batch], next);
    }
    const Reg width = fn_.dim(fn_.code.task_shape[view_.columns]);
    const Reg words = has_pairs_ ? block_depth_ / 2 : block_depth_;
    BlockPrefetch ahead{.start = 0, .row = 4 * width, .bytes = 4 * width};
    Reg lines = words;
    if (choices_.b_source == OperandSource::prepacked) {
      ahead.start = packed_panel(corner, corner[view_.depth], corner[view_.columns]);
    } else {
      const bool by_columns = kernel_.access(view_.b->value).strides[view_.depth].is(1);
      const int bytes = size_of(kernel_.buffer(view_.b->value).dtype);
      ahead.start = ExprEmitter(fn_, corner).address(view_.b->value);
      ahead.row = stride(*view_.b, by_columns ? view_.columns : view_.depth) * bytes;
      ahead.bytes = (by_columns ? block_depth_ : width) * bytes;
      lines = by_columns ? width : block_depth_;
    }
    const Reg rows = min(fn_.dim(fn_.code.task_shape[view_.rows]), fn_.extent(view_.rows));
    const Reg share = ceil_div(lines, ceil_div(rows, choices_.tile.rows));
    const Reg rounds = width / panel_width_ * (words / choices_.tile.unroll);
    ahead.step = min(ceil_div(ahead.bytes, max(rounds / share, 1)), kMaxPrefetchStep);
    ahead.strip = share * ahead.row;
    return ahead;
  }

  /// On AMX, plans the prefetching of the strip of A after `rows`. After a macro tile's last strip
  /// that is its first one in the next K block.
  BlockPrefetch prefetch_of_next_strip(const Task& task, const Range& rows, const Range& depth) {
    const Reg goes_down = rows.end < task.ranges[view_.rows].end;
    const Reg next_depth =
        select(depth.end < task.ranges[view_.depth].end, depth.end, task.origin[view_.depth]);
    Regs corner = task.origin;
    corner[view_.rows] = select(goes_down, rows.end, task.origin[view_.rows]);
    corner[view_.depth] = select(goes_down, depth.begin, next_depth);
    const Reg bytes = block_depth_ * 2;
    const Reg rounds = fn_.dim(fn_.code.task_shape[view_.columns]) / panel_width_ *
                       (block_depth_ / 2 / choices_.tile.unroll);
    return {.start = ExprEmitter(fn_, corner).address(view_.a->value),
            .row = stride(*view_.a, view_.rows) * 2,
            .bytes = bytes,
            .step = min(ceil_div(bytes * kAmxBlock, rounds), kMaxPrefetchStep)};
  }

  /// What to prefetch for these rows. In the last K block it is up to two matrices that the store
  /// hook will access, and in earlier blocks it is the sums.
  std::vector<Matrix> used_by_store(const Task& task, const Range& rows, const Reg& is_last,
                                    const Matrix& sums) {
    constexpr std::size_t kMost = 2;
    std::vector<Matrix> matrices;
    for (const ir::ExprId id :
         ir::needed(kernel_.expr, std::get<ir::MatmulBody>(kernel_.body).store)) {
      if (!is_access(kernel_.expr[id]) || kernel_.expr[id].offset() != ir::kNoExpr) continue;
      const std::vector<ir::Dim>& strides = kernel_.access(id).strides;
      if (!strides[view_.columns].is(1) || strides[view_.rows].is(0) ||
          size_of(kernel_.buffer(id).dtype) != 4 || matrices.size() == kMost)
        continue;
      const Reg corner =
          ExprEmitter(fn_, with_coordinate(task.origin, view_.rows, rows.begin)).address(id);
      matrices.push_back({select(is_last, corner, sums.data),
                          select(is_last, fn_.dim(strides[view_.rows]), sums.row)});
    }
    return matrices;
  }

  /// Emits the loop over a macro tile's rows, one midi tile at a time.
  void for_midi_rows(const Range& rows, const std::function<void(const Range&)>& body) {
    const std::int64_t height = choices_.midi_rows.value;
    if (choices_.tile.amx || height != choices_.tile.rows ||
        kernel_.extents[rows.axis].is_multiple_of(height)) {
      b_.loop(rows.begin, rows.end, height,
              [&](const Reg& start) { body(rows.subrange(start, height, height)); });
      return;
    }
    b_.loop_by(rows.begin, rows.end, [&](const Reg& start) {
      const Reg strip = strip_height(choices_.tile, rows.end - start);
      body({rows.axis, start, start + strip, 1});
      return strip;
    });
  }

  void multiply_midi_tiles(const TileProduct& product) {
    const std::int64_t width = choices_.midi_columns.value;
    if (width == 0) {
      multiply_tiles(b_, product);
      return;
    }
    b_.loop(0, product.columns, width, [&](const Reg& column) {
      TileProduct midi = product;
      midi.b = gep(product.b, Kind::f32, column / panel_width_ * product.b_panel);
      midi.c = product.c.from(0, column);
      midi.columns = min(product.columns - column, width);
      multiply_tiles(b_, midi);
    });
  }

  void emit_tiled(const Task& task) {
    const Range& all_rows = task.ranges[view_.rows];
    const Range& all_depth = task.ranges[view_.depth];
    const Matrix all_sums = sums(task.index);
    if (is_indirect()) {
      b_.loop(0, block_depth_, fn_.lanes, [&](const Reg& k) {
        store(fn_.matrix(choices_.a).at(0, k), b_.real(0, b_.vector()));
      });
    }
    for_k_blocks(all_depth, [&](const Range& depth) {
      TileProduct product{.tile = choices_.tile,
                          .words = choices_.words,
                          .all_rows = kernel_.extents[view_.rows],
                          .all_columns = kernel_.extents[view_.columns]};
      const bool is_even =
          kernel_.extents[view_.depth].is_multiple_of(choices_.block_depth.value) &&
          block_depth_.is_literal() && kernel_.extents[view_.depth].is_constant() &&
          !fn_.extent(view_.depth).is(0);
      const Reg elements = is_even ? block_depth_ : depth.size();
      product.columns = task.ranges[view_.columns].size();
      product.depth = has_pairs_ ? ceil_div(elements, 2) : elements;
      product.accumulates = depth.begin > all_depth.begin;
      if (choices_.compensated) product.remainders_at = fn_.dim(choices_.remainders_at);
      product.prefetches_a = choices_.prefetches_a;
      product.streams_b = true;
      locate_b(product, task, depth);
      if (choices_.prefetches_b) product.b_prefetch = prefetch_of_next_block(task, depth);
      for_midi_rows(all_rows, [&](const Range& rows) {
        product.first_row = rows.begin - all_rows.begin;
        locate_a(product, task, rows, depth);
        if (choices_.tile.amx && choices_.prefetches_a) {
          product.a_prefetch = prefetch_of_next_strip(task, rows, depth);
        }
        product.rows = rows.size();
        const Reg skipped = (rows.begin - all_rows.begin) * fn_.dim(choices_.sums_advance);
        product.c = all_sums.from(0, skipped);
        if (choices_.prefetches_c)
          product.prefetched = used_by_store(task, rows, depth.end >= all_depth.end, product.c);
        if (choices_.stores_from_registers) {
          product.fused_store = {&fn_, with_coordinate(task.origin, rows.axis, rows.begin),
                                 view_.rows, view_.columns};
        }
        multiply_midi_tiles(product);
        if (choices_.split || choices_.stores_from_registers) return;
        b_.if_then(depth.end >= all_depth.end,
                   [&] { store_result(task, rows, product.c, choices_.transposes_store); });
      });
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::Kernel& kernel_;
  const MatmulChoices& choices_;
  ProductView view_;
  std::int64_t panel_width_;  // In columns.
  Reg block_depth_;
  bool has_pairs_;
};

}  // namespace

void emit_matmul(FunctionBuilder& fn, int phase) {
  Matmul matmul(fn);
  if (phase > 0) return fn.for_tasks([&](const Task& task) { matmul.merge(task); });
  const auto run_tasks = [&] { fn.for_tasks([&](const Task& task) { matmul.run(task); }); };
  std::get<MatmulChoices>(fn.code.body).tile.amx ? with_amx(fn.b, run_tasks) : run_tasks();
}

void emit_pack_function(FunctionBuilder& fn) { Matmul(fn).prepack(); }

}  // namespace andon::codegen::cpu
