// A matmul with a quantised weight. A task prepares its rows of the other operand over the whole
// depth, and then takes its columns a block at a time.
#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/quantized/byte_dot.hpp"
#include "codegen/cpu/emit/quantized/product.hpp"
#include "codegen/cpu/emit/quantized/whole_rows.hpp"
#include "codegen/cpu/emit/skeletons.hpp"

namespace andon::codegen::cpu {
namespace {

class QuantizedMatmul {
 public:
  QuantizedMatmul(FunctionBuilder& fn, const Task& task)
      : fn_(fn),
        b_(fn.b),
        task_(task),
        body_(std::get<ir::MatmulBody>(fn.kernel.body)),
        choices_(std::get<MatmulChoices>(fn.code.body)),
        view_(fn.kernel, choices_.swapped),
        rows_(task.ranges[view_.rows]),
        product_{.weight = ir::quantized_operand(fn.kernel, *view_.b, view_.depth),
                 .rows = rows_.size(),
                 .values = fn.matrix(choices_.a)} {
    if (choices_.words != Words::floats) whole_rows_.emplace(fn, product_.weight);
  }

  void run() {
    prepare_rows();
    const Range& columns = task_.ranges[view_.columns];
    const Matrix sums = fn_.matrix(choices_.sums);
    std::optional<Matrix> temporary;
    if (choices_.transposes_store) temporary = fn_.matrix(choices_.temporary);
    const std::int64_t width = choices_.midi_columns.value;
    b_.loop(columns.begin, columns.end, width, [&](const Reg& start) {
      const Range block = columns.subrange(start, width, width);
      multiply(block, sums);
      store_block(fn_, body_.store, ir::MatmulBody::kResult, task_.origin, rows_, block, sums,
                  temporary);
    });
  }

 private:
  void prepare_rows() {
    const Range depth = fn_.full_range(view_.depth);
    const std::int64_t length = depth.end.literal;
    const Matrix& values = product_.values;
    if (body_.byte_operand == ir::ByteOperand::none) {
      pack_block(fn_, *view_.a, task_.origin, rows_, depth, values);
      b_.loop(0, rows_.size(), 1, [&](const Reg& row) { pad_row(values.at(row, 0), length); });
      return;
    }
    const ByteRows bytes(fn_.local(choices_.byte_rows), fn_.dim(fn_.code.task_shape[view_.rows]));
    if (!whole_rows_) product_.bytes = bytes;
    const std::int64_t height = choices_.midi_rows.value;
    b_.loop(rows_.begin, rows_.end, height, [&](const Reg& top) {
      const Range strip = rows_.subrange(top, height, height);
      pack_block(fn_, *view_.a, task_.origin, strip, depth, values);
      b_.loop(0, strip.size(), 1, [&](const Reg& row) {
        pad_row(values.at(row, 0), length);
        const Reg place = top - rows_.begin + row;
        if (whole_rows_) {
          whole_rows_->fill(place, values.at(row, 0));
        } else {
          bytes.fill(place, values.at(row, 0), length, body_.byte_operand);
        }
      });
    });
  }

  void multiply(const Range& block, const Matrix& sums) {
    const ir::PackedBlocks& layout = *fn_.kernel.buffer(product_.weight).packed;
    const bool splits = product_.bytes && ByteDot(b_, layout.format->code_bits).parts() > 1;
    const std::int64_t width = std::int64_t{splits ? 1 : choices_.tile.vectors} * fn_.lanes;
    // The next tiles are fetched while the rows pass over these.
    product_.prefetch_bytes = std::max<std::int64_t>(width, layout.tile_rows) * layout.row_bytes();
    const Reg last = (block.end - 1) / fn_.lanes * fn_.lanes;
    b_.loop(block.begin, block.end, width, [&](const Reg& first) {
      product_.weight_rows.clear();
      for (std::int64_t offset = 0; offset < width; offset += fn_.lanes) {
        ExprEmitter emitter(
            fn_, with_coordinate(task_.origin, view_.columns, min(first + offset, last)));
        product_.weight_rows.push_back(
            convert(emitter.value(fn_.kernel.expr[product_.weight].row())[0], Kind::i64));
      }
      product_.sums = sums.from(0, first - block.begin);
      if (whole_rows_) {
        whole_rows_->multiply(product_);
      } else {
        multiply_quantized(fn_, product_);
      }
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const Task& task_;
  const ir::MatmulBody& body_;
  const MatmulChoices& choices_;
  ProductView view_;
  const Range& rows_;
  QuantizedProduct product_;
  std::optional<WholeRowProduct> whole_rows_;
};

}  // namespace

void emit_quantized_matmul(FunctionBuilder& fn, const Task& task) {
  QuantizedMatmul(fn, task).run();
}

}  // namespace andon::codegen::cpu
