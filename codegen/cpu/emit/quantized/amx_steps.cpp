// A product of bytes with a quantised weight on AMX, where the scales change with each step of 32
// elements. The tile registers can't scale, so each step's integer sums pass through memory, and
// vectors scale and add them. The depth is taken in chunks, so that all of this stays in L1.
#include <cmath>

#include "codegen/cpu/emit/amx/tile_registers.hpp"
#include "codegen/cpu/emit/arithmetic.hpp"
#include "codegen/cpu/emit/quantized/packed_reader.hpp"
#include "codegen/cpu/emit/quantized/product.hpp"
#include "ir/module/cpu_abi.hpp"

namespace andon::codegen::cpu {
namespace {

class AmxSteps {
 public:
  AmxSteps(FunctionBuilder& fn, const QuantizedProduct& product, const ByteRows& bytes)
      : b_(fn.b),
        product_(product),
        bytes_(bytes),
        layout_(*fn.kernel.buffer(product.weight).packed),
        format_(*layout_.format),
        matrix_(
            fn.pointer(ir::cpu_abi::kFirstBufferSlot + fn.kernel.access(product.weight).buffer)),
        tiles_(fn.b, kAmxStepWords),
        unpacked_{fn.local(std::get<MatmulChoices>(fn.code.body).b.offset), kAmxRows},
        dots_{fn.b.stack_array(kCacheLine * kAmxRows * kAmxChunkSteps), kAmxRows},
        centres_(format_.zero_field < 0 && format_.zero > 0 && format_.zero <= 128 &&
                 (1 << format_.code_bits) - format_.zero <= 128) {}

  /// `columns` says how many of the tiles in `weight_rows` are wanted.
  void run(const Reg& columns) {
    const Reg first_rows = b_.stack_array(8 * std::ssize(product_.weight_rows));
    for (std::int64_t tile = 0; tile < std::ssize(product_.weight_rows); ++tile) {
      store(gep(first_rows, Kind::i64, tile), product_.weight_rows[tile]);
    }
    const auto for_tiles = [&](const auto& body) {
      b_.loop(0, ceil_div(columns, kAmxRows), 1, [&](const Reg& tile) {
        body(tile, load(gep(first_rows, Kind::i64, tile), {Kind::i64}));
      });
    };
    const std::int64_t all_steps = layout_.spans * layout_.span / kStep;
    b_.loop(0, all_steps, kAmxChunkSteps, [&](const Reg& first) {
      const Chunk chunk{first, all_steps % kAmxChunkSteps == 0
                                   ? kAmxChunkSteps
                                   : min(all_steps - first, kAmxChunkSteps)};
      for_tiles([&](const Reg& tile, const Reg& weight_row) { unpack(chunk, tile, weight_row); });
      b_.loop(0, product_.rows, kAmxRows, [&](const Reg& top) {
        for_tiles([&](const Reg& tile, const Reg& weight_row) {
          multiply(chunk, top, tile);
          add_scaled(chunk, top, tile, next_chunk(chunk, all_steps, weight_row));
        });
      });
    });
  }

 private:
  static constexpr int kStep = ir::PackedBlocks::kStep;
  /// The rows of an unpacked step that follow its codes.
  enum TermRow : std::uint8_t { kScaleRow = kAmxStepWords, kZeroRow, kBiasRow };

  struct Chunk {
    Reg first;  ///< It counts steps.
    Reg steps;
  };

  Matrix unpacked(const Reg& tile, const Reg& step) const {
    return unpacked_.from((tile * kAmxChunkSteps + step) * kAmxUnpackedRows, 0);
  }
  bool subtracts_zero() const {
    return !centres_ && (format_.zero != 0 || format_.zero_field >= 0);
  }
  std::int64_t step_bytes() const {
    return static_cast<std::int64_t>(std::ceil(layout_.bytes_per_element() * kStep * kAmxRows));
  }

  /// The weights that this tile's place will take next: its next chunk, or the next block's first.
  Reg next_chunk(const Chunk& chunk, std::int64_t all_steps, const Reg& weight_row) const {
    const Reg end = chunk.first + chunk.steps;
    const Reg offset = select(end < all_steps, end * step_bytes(), product_.prefetch_bytes);
    return gep(matrix_, Kind::i8, weight_row * layout_.row_bytes() + offset);
  }

  void unpack(const Chunk& chunk, const Reg& tile, const Reg& weight_row) const {
    b_.loop(0, chunk.steps, 1, [&](const Reg& step) {
      const Reg position = (chunk.first + step) * kStep;
      const Reg within = layout_.span == kStep ? 0 : position % layout_.span;
      const PackedReader reader(layout_, matrix_, weight_row, position / layout_.span, kAmxRows);
      const Matrix to = unpacked(tile, step);
      for (int number = 0; number < kAmxStepWords; ++number) {
        const Reg codes = bitcast(reader.quad(within, number), Kind::i8);
        store(to.at(number, 0), codes - (centres_ ? format_.zero : 0));
      }
      const BlockTerms terms = reader.terms(within);
      store(to.at(kScaleRow, 0), terms.scale);
      if (terms.zero && subtracts_zero()) store(to.at(kZeroRow, 0), *terms.zero);
      if (terms.bias) store(to.at(kBiasRow, 0), *terms.bias);
    });
  }

  /// Leaves each step's integer sums in `dots_`. It takes whole records, whose four steps have a
  /// register each. What it makes of steps past the depth's end is never read.
  void multiply(const Chunk& chunk, const Reg& top, const Reg& tile) const {
    constexpr int kAtOnce = kRecordElements / kStep;
    b_.loop(0, chunk.steps, kAtOnce, [&](const Reg& first) {
      const Matrix record = bytes_.step((chunk.first + first) * kStep).words(top);
      for (int i = 0; i < kAtOnce; ++i) {
        const int a = TileRegisters::kA + i % 2;
        const int b = TileRegisters::kB + i % 2;
        tiles_.clear(TileRegisters::kSums + i);
        tiles_.load_tile(a, record.from(0, std::int64_t{i} * kAmxStepWords));
        tiles_.load_tile(b, unpacked(tile, first + i));
        tiles_.multiply(TileRegisters::kSums + i, a, b,
                        centres_ ? AmxOperands::signed_b : AmxOperands::unsigned_b);
      }
      for (int i = 0; i < kAtOnce; ++i) {
        tiles_.store_tile(TileRegisters::kSums + i, dots_.from((first + i) * kAmxRows, 0));
      }
    });
  }

  void add_scaled(const Chunk& chunk, const Reg& top, const Reg& tile, const Reg& next) const {
    const Matrix sums = product_.sums.from(top, tile * kAmxRows);
    std::vector<Variable> totals;
    totals.reserve(kAmxRows);
    for (int row = 0; row < kAmxRows; ++row) {
      totals.emplace_back(b_, select(chunk.first > 0, load(sums.at(row, 0), b_.vector()), 0));
    }
    b_.loop(0, chunk.steps, 1, [&](const Reg& step) {
      b_.if_then(equal(top, 0), [&] {
        for (std::int64_t byte = 0; byte < step_bytes(); byte += kCacheLine) {
          prefetch(gep(next, Kind::i8, step * step_bytes() + byte));
        }
      });
      const auto term = [&](TermRow row) {
        return load(unpacked(tile, step).at(row, 0), b_.vector());
      };
      BlockTerms terms{term(kScaleRow), {}, {}};
      if (subtracts_zero()) terms.zero = term(kZeroRow);
      if (!format_.bias.empty()) terms.bias = term(kBiasRow);
      const ByteRows::Step rows = bytes_.step((chunk.first + step) * kStep).from_row(top);
      const Matrix dots = dots_.from(step * kAmxRows, 0);
      for (int row = 0; row < kAmxRows; ++row) {
        const Reg dot = load(dots.at(row, 0), b_.vector(Kind::i32));
        const Reg part = dot_of_values(dot, rows.sum(row, 0, kStep), terms);
        totals[row].set(multiply_add(part, rows.scale(row), totals[row].get()));
      }
    });
    for (int row = 0; row < kAmxRows; ++row) store(sums.at(row, 0), totals[row].get());
  }

  IrBuilder& b_;
  const QuantizedProduct& product_;
  const ByteRows& bytes_;
  const ir::PackedBlocks& layout_;
  const ir::BlockFormat& format_;
  Reg matrix_;
  TileRegisters tiles_;
  Matrix unpacked_;
  Matrix dots_;
  bool centres_;  // The format's constant zero is taken off the codes, which are then signed.
};

}  // namespace

void multiply_steps_with_amx(FunctionBuilder& fn, const QuantizedProduct& product,
                             const ByteRows& bytes, const Reg& columns) {
  AmxSteps(fn, product, bytes).run(columns);
}

}  // namespace andon::codegen::cpu
