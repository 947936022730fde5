#include "codegen/cpu/emit/bf16_pairs.hpp"

#include "codegen/cpu/emit/blocks.hpp"

namespace andon::codegen::cpu {
namespace {

/// An operand that lies the other way in memory is transposed through a buffer on the stack, whose
/// rows have this many words.
constexpr std::int64_t kStagedWords = 64;

bool rounds_to_bf16_natively(const IrBuilder& b) {
  return b.lanes() == 16 && b.target().features.find("+avx512bf16") != std::string::npos;
}

/// Whether a hook only loads bf16, along `along` and in order.
bool copies_bf16(const ir::Kernel& kernel, const ir::Hook& hook, const Range& other,
                 const Range& along) {
  return is_dense_matrix(kernel, hook, other.axis, along.axis, bf16);
}

Reg round_to_halves(const Reg& value) {
  IrBuilder& b = *value.builder;
  if (!rounds_to_bf16_natively(b)) return to_stored(value, bf16);
  const Type halves{Kind::bf16, value.type.lanes};
  return bitcast(b.intrinsic("llvm.x86.avx512bf16.cvtneps2bf16.512", {}, {value}, halves),
                 Kind::i16);
}

Reg join_halves(const Reg& low, const Reg& high) {
  const Reg first = zero_extend(low, Kind::i32);
  return first | (zero_extend(high, Kind::i32) << 16);
}

bool has_multiple_of(const ir::Kernel& kernel, const Range& range, std::int64_t factor) {
  return range.alignment % factor == 0 && kernel.extents[range.axis].is_multiple_of(factor);
}

Reg padded_depth(const Range& depth) {
  return ceil_div(depth.size(), kDepthMultiple) * kDepthMultiple;
}

/// Stores the zeros that follow the last vector of a row of A.
void pad_row_of_a(FunctionBuilder& fn, const Reg& row, const Range& depth) {
  if (has_multiple_of(fn.kernel, depth, kDepthMultiple)) return;
  fn.b.loop(
      ceil_div(depth.size(), fn.lanes) * fn.lanes, padded_depth(depth), fn.lanes,
      [&](const Reg& k) { store(gep(row, Kind::i16, k), fn.b.as(0, fn.b.vector(Kind::i16))); });
}

/// The layout of A, from vectors that lie along the depth.
void pack_along_depth(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                      const Range& rows, const Range& depth, const Matrix& to) {
  const bool copies = copies_bf16(fn.kernel, hook, rows, depth);
  fn.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
    const Reg start = to.at(row - rows.begin, 0);
    fn.for_runs(depth, fn.unroll(hook, depth.axis), [&](const VectorRun& run) {
      ExprEmitter emitter(fn, with_coordinate(origin, rows.axis, row), run);
      const Reg address = gep(start, Kind::i16, run.start - depth.begin);
      if (copies && !run.active_lanes) {
        return store(address,
                     load(emitter.address(hook.value), {Kind::i16, run.copies * fn.lanes}));
      }
      Unrolled values = emitter.run(hook);
      for (Reg& value : values) value = round_to_halves(fn.padded(run, value, 0));
      store_run(address, values);
    });
    pad_row_of_a(fn, start, depth);
  });
}

/// The layout of B, from vectors that lie along the columns.
void pack_along_columns(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                        const Range& depth, const Range& columns, const Matrix& to) {
  const bool copies = copies_bf16(fn.kernel, hook, depth, columns);
  const int unroll = to.panel_width > 0 ? static_cast<int>(to.panel_width) / fn.lanes
                                        : std::min(fn.unroll(hook, columns.axis), 2);
  fn.b.loop(depth.begin, depth.end, 2, [&](const Reg& k) {
    const Reg has_second = has_multiple_of(fn.kernel, depth, 2) ? 1 : k + 1 < depth.end;
    fn.for_runs(columns, unroll, [&](const VectorRun& run) {
      const bool takes_bits = copies && !run.active_lanes;
      const auto values_at = [&](const Reg& position) {
        ExprEmitter emitter(fn, with_coordinate(origin, depth.axis, position), run);
        return takes_bits ? load_run(emitter.address(hook.value), run, Kind::i16)
                          : emitter.run(hook);
      };
      Unrolled words = values_at(k);
      const Unrolled second = values_at(select(has_second, k + 1, k));
      for (int copy = 0; copy < run.copies; ++copy) {
        words[copy] = (takes_bits ? join_halves : round_to_pairs)(
            words[copy], select(has_second, second[copy], 0));
      }
      store_run(to.at((k - depth.begin) / 2, run.start - columns.begin), words);
    });
  });
  pad_pairs_of_b(fn, to, depth, columns.size());
}

}  // namespace

Reg round_to_pairs(const Reg& low, const Reg& high) {
  IrBuilder& b = *low.builder;
  if (!rounds_to_bf16_natively(b)) {
    const Reg first = to_stored(low, bf16);
    return join_halves(first, to_stored(high, bf16));
  }
  const int lanes = low.type.lanes;
  const Reg both = bitcast(b.intrinsic("llvm.x86.avx512bf16.cvtne2ps2bf16.512", {}, {high, low},
                                       {Kind::bf16, 2 * lanes}),
                           Kind::i16);
  std::vector<int> interleaved;
  for (int lane = 0; lane < lanes; ++lane)
    interleaved.insert(interleaved.end(), {lane, lanes + lane});
  return bitcast(shuffle_lanes(both, both, interleaved), Kind::i32);
}

void pack_pairs_as_a(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                     const Range& rows, const Range& depth, const Matrix& to) {
  if (!prefers_axis(fn.kernel, hook, rows.axis, depth.axis, fn.lanes)) {
    pack_along_depth(fn, hook, origin, rows, depth, to);
    return;
  }
  IrBuilder& b = fn.b;
  const std::int64_t words = kDepthMultiple / 2;
  const Matrix staged{b.stack_array(4 * kStagedWords * words), kStagedWords};
  b.loop(depth.begin, depth.end, kDepthMultiple, [&](const Reg& k) {
    b.loop(rows.begin, rows.end, kStagedWords, [&](const Reg& row) {
      const Range some = rows.subrange(row, kStagedWords, kStagedWords);
      pack_along_columns(fn, hook, origin, depth.subrange(k, kDepthMultiple, kDepthMultiple), some,
                         staged);
      b.loop(0, words, fn.lanes, [&](const Reg& word) {
        transpose_words(b, staged.from(word, 0), some.size(),
                        to.from(row - rows.begin, (k - depth.begin) / 2 + word));
      });
    });
  });
}

void pack_pairs_as_b(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                     const Range& depth, const Range& columns, const Matrix& to) {
  if (!prefers_axis(fn.kernel, hook, depth.axis, columns.axis, fn.lanes)) {
    pack_along_columns(fn, hook, origin, depth, columns, to);
    return;
  }
  IrBuilder& b = fn.b;
  const Matrix staged{b.stack_array(4 * kStagedWords * fn.lanes), kStagedWords};
  b.loop(columns.begin, columns.end, fn.lanes, [&](const Reg& column) {
    b.loop(depth.begin, depth.end, 2 * kStagedWords, [&](const Reg& k) {
      const Range some = depth.subrange(k, 2 * kStagedWords, 2 * kStagedWords);
      pack_along_depth(fn, hook, origin, columns.subrange(column, fn.lanes, fn.lanes), some,
                       staged);
      transpose_words(b, staged, padded_depth(some) / 2,
                      to.from((k - depth.begin) / 2, column - columns.begin));
    });
  });
}

void round_rows_to_pairs(FunctionBuilder& fn, const Matrix& matrix, const Reg& rows,
                         const Range& depth) {
  IrBuilder& b = fn.b;
  b.loop(0, rows, 1, [&](const Reg& row) {
    fn.for_runs(depth, 1, [&](const VectorRun& run) {
      const Reg k = run.start - depth.begin;
      const Reg values = fn.padded(run, load(matrix.at(row, k), b.vector()), 0);
      store(gep(matrix.at(row, 0), Kind::i16, k), round_to_halves(values));
    });
    pad_row_of_a(fn, matrix.at(row, 0), depth);
  });
}

void pad_pairs_of_b(FunctionBuilder& fn, const Matrix& to, const Range& depth, const Reg& columns) {
  if (has_multiple_of(fn.kernel, depth, kDepthMultiple)) return;
  IrBuilder& b = fn.b;
  b.loop(ceil_div(depth.size(), 2), padded_depth(depth) / 2, 1, [&](const Reg& row) {
    b.loop(0, columns, fn.lanes,
           [&](const Reg& column) { store(to.at(row, column), b.real(0, b.vector())); });
  });
}

}  // namespace andon::codegen::cpu
