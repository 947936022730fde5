#include "codegen/cpu/emit/quantized/whole_rows.hpp"

#include "codegen/cpu/emit/products.hpp"
#include "ir/module/cpu_abi.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

/// In each lane, the bytes `first` and `first + 1` of `quad`, widened to 16 bits.
Reg widen_pair(const Reg& quad, int first) {
  const Reg bytes = bitcast(quad, Kind::i8);
  const int zero = bytes.type.lanes;
  std::vector<int> indices;
  for (int byte = first; byte < bytes.type.lanes; byte += 4) {
    indices.insert(indices.end(), {byte, zero, byte + 1, zero});
  }
  return shuffle_lanes(bytes, quad.builder->as(0, bytes.type), indices);
}

Reg zero_points(const PackedReader& reader) {
  return convert(reader.terms(0).zero.value_or(0), Kind::i32);
}

}  // namespace

WholeRowProduct::WholeRowProduct(FunctionBuilder& fn, ir::ExprId weight)
    : fn_(fn),
      b_(fn.b),
      choices_(std::get<MatmulChoices>(fn.code.body)),
      layout_(*fn.kernel.buffer(weight).packed),
      weight_(fn.pointer(ir::cpu_abi::kFirstBufferSlot + fn.kernel.access(weight).buffer)),
      rows_(fn.matrix(choices_.integer_rows)),
      row_sums_(fn.local(choices_.row_sums)),
      element_(choices_.words == Words::i16_pairs ? Kind::i16 : Kind::i8) {}

void WholeRowProduct::fill(const Reg& row, const Reg& values) const {
  const Type four_vectors{Kind::f32, 4 * fn_.lanes};
  const Variable sum(b_, b_.real(0, four_vectors));
  b_.loop(0, round_up(layout_.length, kRecordElements), four_vectors.lanes, [&](const Reg& k) {
    const Reg reals = load(gep(values, Kind::f32, k), four_vectors);
    sum.set(sum.get() + reals);
    store(gep(rows_.at(row, 0), element_, k), convert(convert(reals, Kind::i32), element_));
  });
  store(gep(row_sums_, Kind::i32, row),
        convert(reduce_lanes(ir::Reduction::sum, sum.get()), Kind::i32));
}

/// Writes one vector of the panel's columns as the microkernel's words.
void WholeRowProduct::unpack(const PackedReader& reader, const Matrix& to) const {
  constexpr int kStep = ir::PackedBlocks::kStep;
  std::optional<Reg> raise;
  if (choices_.words == Words::small_bytes) {
    const Reg difference = (ir::PackedBlocks::kSmallStep - zero_points(reader)) & 0xff;
    raise = bitcast(difference * 0x01010101, Kind::i8);
  }
  b_.loop(0, layout_.span, kStep, [&](const Reg& step) {
    const Matrix words = to.from(step / (4 / bytes_of(element_)), 0);
    for (int number = 0; number < kStep / 4; ++number) {
      const Reg quad = reader.quad(step, number);
      if (element_ == Kind::i16) {
        for (const int half : {0, 1})
          store(words.at(2 * number + half, 0), widen_pair(quad, 2 * half));
      } else {
        store(words.at(number, 0), raise ? bitcast(quad, Kind::i8) + *raise : quad);
      }
    }
  });
}

/// Turns one vector of columns from sums of codes into sums of values.
void WholeRowProduct::scale_sums(const PackedReader& reader, const Reg& rows,
                                 const Matrix& sums) const {
  const Reg scale = reader.terms(0).scale;
  const Reg zero =
      choices_.words == Words::small_bytes ? ir::PackedBlocks::kSmallStep : zero_points(reader);
  b_.loop(0, rows, 1, [&](const Reg& row) {
    const Reg excess = zero * load(gep(row_sums_, Kind::i32, row), {Kind::i32});
    const Reg steps = load(sums.at(row, 0), b_.vector(Kind::i32)) - excess;
    store(sums.at(row, 0), convert(steps, Kind::f32) * scale);
  });
}

void WholeRowProduct::multiply(const QuantizedProduct& product) const {
  const std::int64_t width = std::ssize(product.weight_rows) * fn_.lanes;
  const Matrix panel{fn_.local(choices_.b.offset), width};
  std::vector<PackedReader> readers;
  for (const Reg& row : product.weight_rows) {
    const std::int64_t column = std::ssize(readers) * fn_.lanes;
    unpack(readers.emplace_back(layout_, weight_, row, 0, fn_.lanes), panel.from(0, column));
  }

  // These two Dims pose as parameters with a known divisor: any number of rows, and whole panels.
  TileProduct tiles{.tile = choices_.tile,
                    .words = choices_.words,
                    .all_rows = {1, 0},
                    .all_columns = {width, 0},
                    .a = rows_.data,
                    .a_row = rows_.row,
                    .b = panel.data,
                    .b_step = width,
                    .c = product.sums,
                    .rows = product.rows,
                    .columns = width,
                    .depth = layout_.span * bytes_of(element_) / 4};
  // Each strip prefetches its share of the weights that follow this panel's.
  const std::int64_t bytes = product.prefetch_bytes;
  const Reg next = gep(weight_, Kind::i8, product.weight_rows[0] * layout_.row_bytes() + bytes);
  const Reg each_row = ceil_div(bytes, max(product.rows, 1));
  tiles.before_strip = [&](const Reg& row, const Reg& height) {
    b_.loop(row * each_row, (row + height) * each_row, kCacheLine,
            [&](const Reg& byte) { prefetch(gep(next, Kind::i8, byte)); });
  };
  multiply_tiles(b_, tiles);

  for (std::int64_t vector = 0; vector < std::ssize(readers); ++vector) {
    scale_sums(readers[vector], product.rows, product.sums.from(0, vector * fn_.lanes));
  }
}

}  // namespace andon::codegen::cpu
