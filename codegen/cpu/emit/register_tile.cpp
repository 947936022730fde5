// The microkernel of a tiled product. Each step along the depth multiplies a column of A,
// broadcast, by a row of B, and adds that to a tile of accumulators in registers.
#include <algorithm>

#include "codegen/cpu/emit/products.hpp"
#include "codegen/cpu/emit/quantized/byte_dot.hpp"
#include "codegen/long_sums.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// The shape of one version of the microkernel.
struct Microkernel {
  int rows;
  int vectors;
  /// It may be given fewer rows than it has, and then repeats the last one.
  bool clamps_rows;
  bool has_tail = false;  ///< Its last vector may be partial, and must then be masked.
};

/// Adds the products of a word of A with a vector of B's words to an accumulator. Integers pass
/// through it as the bits of f32.
class WordProduct {
 public:
  WordProduct(IrBuilder& b, Words words) : words_(words) {
    if (words != Words::floats && words != Words::bf16_pairs) {
      dot_.emplace(b, words == Words::small_bytes ? 7 : 8);
    }
  }

  Reg add(const Reg& a, const Reg& b, const Reg& sum) const {
    if (!dot_) return (words_ == Words::floats ? multiply_add : multiply_add_pairs)(a, b, sum);
    const Reg left = bitcast(a, Kind::i32);
    const Reg right = bitcast(b, Kind::i32);
    if (words_ == Words::i16_pairs) {
      const Reg product = dot_->multiply_halves(left, right);
      return bitcast(bitcast(sum, Kind::i32) + product, Kind::f32);
    }
    ByteDot::Sum total(*dot_, bitcast(sum, Kind::i32));
    total.add(dot_->cut(right), left);
    return bitcast(total.total(), Kind::f32);
  }

 private:
  Words words_;
  std::optional<ByteDot> dot_;
};

/// Runs the store hook on a tile's accumulators.
void store_from_registers(FunctionBuilder& fn, const TileProduct& p, const Microkernel& shape,
                          const Reg& column, const std::vector<Variable>& sums) {
  const FusedStore& fused_store = *p.fused_store;
  const std::int64_t lanes = fn.lanes;
  const auto store_row = [&](int row) {
    const Regs place = with_coordinate(fused_store.origin, fused_store.rows,
                                       fused_store.origin[fused_store.rows] + row);
    for (int v = 0; v < shape.vectors; ++v) {
      VectorRun run{fused_store.columns,
                    fused_store.origin[fused_store.columns] + column + v * lanes};
      if (shape.has_tail && v + 1 == shape.vectors) {
        run.active_lanes = p.all_columns.is_constant() ? p.all_columns.value % lanes
                                                       : min(p.columns - column, lanes);
      }
      ExprEmitter emitter(fn, place, run);
      emitter.bind_result(ir::MatmulBody::kResult, {sums[row * shape.vectors + v].get()});
      emitter.run(std::get<ir::MatmulBody>(fn.kernel.body).store);
    }
  };
  for (int row = 0; row < shape.rows; ++row) {
    fn.b.if_then(shape.clamps_rows && row > 0 ? row < p.rows : 1, [&] { store_row(row); });
  }
}

/// Multiplies the depth from `begin` to `end` into a microkernel's accumulators.
using DepthLoop = std::function<void(const Reg& begin, const Reg& end)>;

/// The body of a microkernel whose sums are compensated.
void multiply_compensated(IrBuilder& b, const TileProduct& p, const Microkernel& shape,
                          const Reg& column, const Reg& remainders_at,
                          const std::vector<Variable>& sums, const DepthLoop& multiply) {
  const Reg zero = b.real(0, b.vector());
  const auto for_sums = [&](const auto& body) {
    for (int row = 0; row < shape.rows; ++row) {
      for (int v = 0; v < shape.vectors; ++v) {
        const Reg at = column + std::int64_t{v} * b.lanes();
        const Reg total = p.c.at(row, at);
        body(sums[row * shape.vectors + v], total, gep(total, Kind::f32, remainders_at), at);
      }
    }
  };
  if (p.scales) {
    // Only attention scales its sums, and one block of its keys is no longer than a chain.
    multiply(0, p.depth);
    for_sums([&](const Variable& sum, const Reg& total, const Reg& remainder, const Reg& at) {
      add_compensated(total, remainder, sum.get(), load(gep(*p.scales, Kind::f32, at), b.vector()));
    });
    return;
  }
  b.if_then(
      p.accumulates,
      [&] {
        for_sums([](const Variable&, const Reg&, const Reg& remainder, const Reg&) {
          prefetch(remainder);
        });
      },
      [&] {
        for_sums([&](const Variable&, const Reg& total, const Reg& remainder, const Reg&) {
          store(total, zero);
          store(remainder, zero);
        });
      });
  // A K block has only a few chains, so they gather in the remainders, with one addition each.
  const std::int64_t chain = round_up(kChainTerms, p.tile.unroll);
  b.loop(0, p.depth, chain, [&](const Reg& start) {
    multiply(start, min(start + chain, p.depth));
    for_sums([&](const Variable& sum, const Reg&, const Reg& remainder, const Reg&) {
      store(remainder, load(remainder, b.vector()) + sum.get());
      sum.set(zero);
    });
  });
  for_sums([&](const Variable&, const Reg& total, const Reg& remainder, const Reg&) {
    add_compensated(total, remainder, zero);
  });
}

/// Calls `multiply` for each run of an indirect A, with `a_rows` pointing to that run. They come in
/// pointing to each row's first entry of the table.
void multiply_runs(IrBuilder& b, const TileProduct& p, const IndirectRows& indirect, Regs& a_rows,
                   const DepthLoop& multiply) {
  const Regs entries = a_rows;
  b.loop(0, ceil_div(p.depth + indirect.skipped, indirect.run), 1, [&](const Reg& run) {
    for (std::size_t row = 0; row < entries.size(); ++row) {
      a_rows[row] = load(gep(entries[row], Kind::ptr, run * indirect.pitch), {Kind::ptr});
    }
    const Reg start = run * indirect.run - indirect.skipped;
    const bool is_whole = indirect.skipped.is(0) && (p.depth % indirect.run).is(0);
    if (is_whole) {
      multiply(start, start + indirect.run);
    } else {
      multiply(max(start, 0), min(start + indirect.run, p.depth));
    }
  });
}

/// The microkernel itself: one strip of A times the panel of B numbered `index`. With a fused
/// store, `fn` is the builder of the outlined function that this is part of.
void multiply_panel(IrBuilder& b, const TileProduct& p, const Microkernel& shape, Regs a_rows,
                    const Reg& index, const std::optional<Prefetcher>& ahead,
                    std::optional<FunctionBuilder>& fn) {
  const std::int64_t lanes = b.lanes();
  const Reg panel = gep(p.b, Kind::f32, index * p.b_panel);
  const Reg column = index * (shape.vectors * lanes);
  const Reg next_a = gep(p.a, Kind::f32, (index % shape.rows + shape.rows) * p.a_row);
  std::vector<Variable> sums;
  sums.reserve(static_cast<std::size_t>(shape.rows) * shape.vectors);
  for (int i = 0; i < shape.rows * shape.vectors; ++i) sums.emplace_back(b, b.real(0, b.vector()));
  std::optional<Reg> live;
  if (shape.has_tail && p.b_is_unpadded) {
    const Reg left = b.as(p.columns - column - (shape.vectors - 1) * lanes, {});
    live = b.iota(b.vector(Kind::i32)) < convert(left, Kind::i32);
  }
  const WordProduct words(b, p.words);
  const auto steps = [&](const Reg& first, int count) {
    const Reg b_first = gep(panel, Kind::f32, first * p.b_step);
    for (int step = 0; step < count; ++step) {
      Regs b_row;
      const Reg b_start = gep(b_first, Kind::f32, p.b_step * step);
      for (int v = 0; v < shape.vectors; ++v) {
        const Reg address = gep(b_start, Kind::f32, v * lanes);
        b_row.push_back(live && v + 1 == shape.vectors ? load_masked(address, b.vector(), *live)
                                                       : load_in_order(address, b.vector()));
      }
      for (int row = 0; row < shape.rows; ++row) {
        const Reg a_first = gep(a_rows[row], Kind::f32, first * p.a_step);
        const Reg a = b.as(load(gep(a_first, Kind::f32, p.a_step * step), {Kind::f32}), b.vector());
        for (int v = 0; v < shape.vectors; ++v) {
          const Variable& sum = sums[row * shape.vectors + v];
          sum.set(words.add(a, b_row[v], sum.get()));
        }
      }
    }
  };
  for (const Matrix& later : p.prefetched) {
    const Matrix tile = later.from(0, column);
    for (int row = 0; row < shape.rows; ++row) {
      for (int word = 0; word < shape.vectors * lanes; word += 16) prefetch(tile.at(row, word));
    }
  }
  const auto multiply = [&](const Reg& begin, const Reg& end) {
    const Reg unrolled = end - (end - begin) % p.tile.unroll;
    b.loop(begin, unrolled, p.tile.unroll, [&](const Reg& first) {
      if (ahead) ahead->advance();
      if (p.prefetches_a) prefetch(gep(next_a, Kind::f32, first));
      steps(first, p.tile.unroll);
    });
    if (p.tile.unroll > 1) b.loop(unrolled, end, 1, [&](const Reg& k) { steps(k, 1); });
  };
  if (p.remainders_at) {
    multiply_compensated(b, p, shape, column, *p.remainders_at, sums, multiply);
    return;
  }
  if (p.indirect) {
    multiply_runs(b, p, *p.indirect, a_rows, multiply);
  } else {
    multiply(0, p.depth);
  }

  if (fn) {
    store_from_registers(*fn, p, shape, column, sums);
    return;
  }
  const Matrix c = p.c.from(0, column);
  const auto finish = [&](bool accumulates) {
    for (int v = 0; v < shape.vectors; ++v) {
      std::optional<Reg> scale;
      if (accumulates && p.scales)
        scale = load(gep(*p.scales, Kind::f32, column + v * lanes), b.vector());
      for (int row = 0; row < shape.rows; ++row) {
        const Reg address = c.at(row, v * lanes);
        Reg sum = sums[row * shape.vectors + v].get();
        if (accumulates) {
          const Reg earlier = load(address, b.vector());
          sum = scale ? multiply_add(earlier, *scale, sum) : earlier + sum;
        }
        store(address, sum);
      }
    }
  };
  b.if_then(p.accumulates, [&] { finish(true); }, [&] { finish(false); });
}

/// Multiplies one strip of A by `panels` panels of B. It is outlined so that no value of the outer
/// loops competes with the accumulators for registers.
void multiply_strip(IrBuilder& b, TileProduct p, const Microkernel& shape, const Reg& panels) {
  // Every value that the function uses is passed to it, and replaced in `p` by the parameter.
  Reg count = panels;
  std::vector<Reg*> passed{&p.a,      &p.a_row, &p.a_step, &p.b,           &p.b_step, &p.b_panel,
                           &p.c.data, &p.c.row, &p.depth,  &p.accumulates, &count};
  if (shape.clamps_rows) passed.push_back(&p.rows);
  if (shape.has_tail) passed.push_back(&p.columns);
  Regs entry;
  if (p.fused_store) {
    entry = p.fused_store->fn->entry_arguments;
    entry[3] = entry[4] = 0;  // The range of tasks is not needed, so it is not passed.
    for (Regs* values : {&entry, &p.fused_store->origin}) {
      for (Reg& value : *values) passed.push_back(&value);
    }
  }
  for (Matrix& later : p.prefetched) passed.insert(passed.end(), {&later.data, &later.row});
  if (p.remainders_at) passed.push_back(&*p.remainders_at);
  if (p.indirect) passed.push_back(&p.indirect->skipped);
  if (p.scales) passed.push_back(&*p.scales);
  if (p.b_prefetch)
    passed.insert(passed.end(), {&p.b_prefetch->start, &p.b_prefetch->row, &p.b_prefetch->bytes,
                                 &p.b_prefetch->step});
  Regs arguments;
  for (const Reg* value : passed) arguments.push_back(*value);
  b.outline(cat("tile", shape.rows, "x", shape.vectors * b.lanes()), arguments,
            [&](const Regs& received) {
              for (std::size_t i = 0; i < passed.size(); ++i) *passed[i] = received[i];
              Regs a_rows;
              for (int row = 0; row < shape.rows; ++row) {
                const Reg live = shape.clamps_rows && row > 0 ? min(row, p.rows - 1) : row;
                a_rows.push_back(gep(p.a, Kind::f32, live * p.a_row));
              }
              std::optional<FunctionBuilder> fn;
              if (p.fused_store)
                fn.emplace(b, p.fused_store->fn->kernel, p.fused_store->fn->code, entry);
              std::optional<Prefetcher> ahead;
              if (p.b_prefetch) ahead.emplace(b, *p.b_prefetch);
              b.loop(0, count, 1, [&](const Reg& panel) {
                multiply_panel(b, p, shape, a_rows, panel, ahead, fn);
              });
              if (fn) fn->write_guard_status();
            });
}

/// Multiplies one strip by all the columns: first the whole panels, and then the rest. The rest
/// takes one narrower tile when its width is a constant, and otherwise goes a vector at a time.
void multiply_columns(IrBuilder& b, const TileProduct& p, int rows, bool clamps_rows) {
  const int lanes = b.lanes();
  const int vectors = p.tile.vectors;
  const std::int64_t width = std::int64_t{vectors} * lanes;
  const bool masks = (p.b_is_unpadded || p.fused_store) && !p.all_columns.is_multiple_of(lanes);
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
    multiply_strip(b, rest, {rows, vectors, clamps_rows}, whole);
  const int edge = known ? static_cast<int>(vectors_left(p.all_columns.value).literal) : 1;
  if (edge == 0 || (vectors == 1 && !masks) || p.all_columns.is_multiple_of(width)) return;
  const Reg left = vectors_left(p.columns);
  b.if_then(left > 0, [&] {
    if (rest.fused_store) {
      Reg& column = rest.fused_store->origin[rest.fused_store->columns];
      column = column + whole * width;
    }
    rest.columns = p.columns - whole * width;
    rest.b = gep(p.b, Kind::f32, whole * p.b_panel);
    rest.b_panel = lanes;
    rest.c = p.c.from(0, whole * width);
    if (p.scales) rest.scales = gep(*p.scales, Kind::f32, whole * width);
    rest.b_prefetch.reset();
    rest.prefetches_a = false;
    rest.prefetched.clear();
    rest.tile.unroll = std::min(p.tile.unroll, 2);
    multiply_strip(b, rest, {rows, edge, clamps_rows, masks}, known ? 1 : left);
  });
}

}  // namespace

void Prefetcher::advance() const {
  const Reg row = row_.get();
  const Reg offset = offset_.get();
  prefetch(gep(row, Kind::i8, offset));
  if (!block_.step.is_literal() || block_.step.literal > 64)
    prefetch(gep(gep(row, Kind::i8, offset), Kind::i8, 64));
  const Reg next = offset + block_.step;
  offset_.set(select(next < block_.bytes, next, 0));
  row_.set(select(next < block_.bytes, row, gep(row, Kind::i8, block_.row)));
}

void add_compensated(const Reg& total_address, const Reg& remainder_address, const Reg& term,
                     const std::optional<Reg>& scale) {
  const auto scaled = [&](const Reg& address) {
    const Reg value = load(address, term.type);
    return scale ? value * *scale : value;
  };
  const Reg before = scaled(total_address);
  const Reg added = scaled(remainder_address) + term;
  const Reg after = before + added;
  const Reg remainder = added - (after - before);
  store(total_address, after);
  // An infinite total has no remainder. Keeping the Inf or NaN found here would make the total NaN.
  store(remainder_address, select(equal(remainder - remainder, 0), remainder, 0));  // NOLINT(misc*)
}

Reg strip_height(const RegisterTile& tile, const Reg& remaining) {
  const Reg edge = min(remaining, tile.edge_rows);
  const Reg full =
      equal(remaining, tile.rows) | (remaining > std::max(tile.rows, 2 * tile.edge_rows));
  return select(full, tile.rows, edge);
}

void multiply_tiles(IrBuilder& b, const TileProduct& product) {
  const RegisterTile& tile = product.tile;
  if (tile.amx) return multiply_with_amx(b, product);
  const ir::Dim& all = product.all_rows;
  // Emit only the microkernels that this number of rows can need.
  const bool only_full = all.is_multiple_of(tile.rows);
  const bool only_edge =
      !only_full && (tile.edge_rows == tile.rows ||
                     (all.is_constant() && all.value <= 2 * std::int64_t{tile.edge_rows}));
  const bool clamps_rows =
      only_edge || !all.is_constant() || all.value % tile.rows != tile.edge_rows;
  b.loop_by(0, product.rows, [&](const Reg& row) {
    TileProduct strip = product;
    const Reg remaining = product.rows - row;
    strip.rows = only_edge   ? min(remaining, tile.edge_rows)
                 : only_full ? tile.rows
                             : strip_height(tile, remaining);
    if (product.before_strip) product.before_strip(row, strip.rows);
    strip.a = gep(product.a, Kind::f32, row * product.a_row);
    strip.c = product.c.from(row, 0);
    if (strip.fused_store) {
      Reg& first = strip.fused_store->origin[strip.fused_store->rows];
      first = first + row;
    }
    for (Matrix& later : strip.prefetched) later = later.from(row, 0);
    if (strip.b_prefetch) {
      strip.b_prefetch = strip.b_prefetch->of_strip(ceil_div(product.first_row + row, tile.rows));
    }
    const Reg full = only_full ? 1 : only_edge ? 0 : equal(strip.rows, tile.rows);
    b.if_then(
        full, [&] { multiply_columns(b, strip, tile.rows, false); },
        [&] { multiply_columns(b, strip, tile.edge_rows, clamps_rows); });
    return strip.rows;
  });
}

}  // namespace andon::codegen::cpu
