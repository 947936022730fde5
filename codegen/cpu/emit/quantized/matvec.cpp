#include "codegen/cpu/emit/quantized/matvec.hpp"

#include <algorithm>

#include "codegen/cpu/emit/blocks.hpp"

namespace andon::codegen::cpu {
namespace {

constexpr int kDepthAxis = 1;
/// Hardware prefetchers stop at the end of each page, so the weights are asked for well ahead.
constexpr std::int64_t kTilePrefetchBytes = 8192;

}  // namespace

QuantizedMatvec::QuantizedMatvec(FunctionBuilder& fn)
    : fn_(fn),
      b_(fn.b),
      choices_(std::get<MatvecChoices>(fn.code.body)),
      bytes_(fn.local(choices_.byte_row), 1) {
  const Reg row = fn.matrix(choices_.row).data;
  const std::int64_t length = fn.kernel.extents[kDepthAxis].value;
  pad_row(row, length);
  if (choices_.byte_operand != ir::ByteOperand::none)
    bytes_.fill(0, row, length, choices_.byte_operand);
  for (const TileTable& table : choices_.tables) {
    b_.loop(0, fn.kernel.buffers[table.buffer].packed->tiles(), kCacheLine, [&](const Reg& tile) {
      store(gep(fn.local(table.known), Kind::i8, tile), b_.as(0, {Kind::i8, kCacheLine}));
    });
  }
}

ir::ExprId QuantizedMatvec::weight_of(const ir::MatvecBody::Product& product) const {
  return ir::quantized_operand(fn_.kernel, product.b, kDepthAxis);
}

void QuantizedMatvec::multiply_tile(const ir::MatvecBody::Product& product, const Reg& first_row,
                                    const Matrix& sums) {
  QuantizedProduct tile{.weight = weight_of(product),
                        .rows = 1,
                        .values = fn_.matrix(choices_.row),
                        .sums = sums,
                        .prefetch_bytes = kTilePrefetchBytes};
  if (product.byte_operand != ir::ByteOperand::none) tile.bytes = bytes_;
  for (std::int64_t row = 0; row < MatvecChoices::kUnit; row += fn_.lanes)
    tile.weight_rows.push_back(first_row + row);
  multiply_quantized(fn_, tile);
}

void QuantizedMatvec::sum(const ir::MatvecBody::Product& product, const Range& block,
                          const Matrix& sums) {
  const ir::ExprId weight = weight_of(product);
  const auto table =
      std::ranges::find(choices_.tables, fn_.kernel.access(weight).buffer, &TileTable::buffer);
  if (table != choices_.tables.end()) {
    sum_through_table(product, *table, block, sums);
    return;
  }
  b_.loop(block.begin, block.end, MatvecChoices::kUnit, [&](const Reg& column) {
    const Reg row = ExprEmitter(fn_, {column, 0}).value(fn_.kernel.expr[weight].row())[0];
    multiply_tile(product, convert(row, Kind::i64), sums.from(0, column - block.begin));
  });
}

void QuantizedMatvec::sum_through_table(const ir::MatvecBody::Product& product,
                                        const TileTable& table, const Range& block,
                                        const Matrix& sums) {
  const Matrix all{fn_.local(table.sums), 0};
  b_.loop(block.begin, block.end, 1, [&](const Reg& column) {
    const ir::ExprId row_id = fn_.kernel.expr[weight_of(product)].row();
    const Reg row = convert(ExprEmitter(fn_, {column, 0}).value(row_id)[0], Kind::i64);
    const Reg tile = row / MatvecChoices::kUnit;
    const Reg known = gep(fn_.local(table.known), Kind::i8, tile);
    b_.if_then(equal(load(known, {Kind::i8}), 0), [&] {
      const Reg first = tile * MatvecChoices::kUnit;
      multiply_tile(product, first, all.from(0, first));
      store(known, b_.as(1, {Kind::i8}));
    });
    store(sums.at(0, column - block.begin), load(all.at(0, row), {Kind::f32}));
  });
}

}  // namespace andon::codegen::cpu
