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
        dots_{fn.b.stack_array(2 * kCacheLine * kAmxRows * kAmxChunkSteps), kAmxRows},
        centres_(format_.zero_field < 0 && format_.zero > 0 && format_.zero <= 128 &&
                 (1 << format_.code_bits) - format_.zero <= 128) {}

  /// `columns` says how many of the tiles in `weight_rows` are wanted.
  void run(const Reg& columns) {
    const Reg first_rows = b_.stack_array(8 * std::ssize(product_.weight_rows));
    for (std::int64_t tile = 0; tile < std::ssize(product_.weight_rows); ++tile) {
      store(gep(first_rows, Kind::i64, tile), product_.weight_rows[tile]);
    }
    const auto weight_row = [&](const Reg& tile) {
      return load(gep(first_rows, Kind::i64, tile), {Kind::i64});
    };
    const std::int64_t all_steps = layout_.spans * layout_.span / kStep;
    b_.loop(0, all_steps, kAmxChunkSteps, [&](const Reg& first) {
      const Chunk chunk{first, all_steps % kAmxChunkSteps == 0
                                   ? kAmxChunkSteps
                                   : min(all_steps - first, kAmxChunkSteps)};
      b_.loop(0, ceil_div(columns, kAmxRows), 1,
              [&](const Reg& tile) { unpack(chunk, tile, weight_row(tile)); });
      // While the vectors scale one tile of the result, AMX multiplies the next.
      const Reg across = ceil_div(columns, kAmxRows);
      const Reg count = ceil_div(product_.rows, kAmxRows) * across;
      const auto place = [&](const Reg& number) {
        return Place{number / across * kAmxRows, number % across,
                     dots_.from(number % 2 * (kAmxChunkSteps * kAmxRows), 0)};
      };
      b_.loop(0, chunk.steps, kStepsAtOnce, [&](const Reg& step) {
        multiply(chunk, place(0), step);
        store_dots(place(0), step);
      });
      b_.loop(0, count, 1, [&](const Reg& number) {
        const Place here = place(number);
        const Place next = place(number + 1);
        const Reg has_next = number + 1 < count;
        const Reg ahead = next_chunk(chunk, all_steps, weight_row(here.tile));
        const std::vector<Variable> totals = load_totals(chunk, here);
        b_.loop(0, chunk.steps, kStepsAtOnce, [&](const Reg& start) {
          b_.if_then(has_next, [&] { multiply(chunk, next, start); });
          b_.loop(start, min(start + kStepsAtOnce, chunk.steps), 1,
                  [&](const Reg& step) { add_scaled(chunk, here, step, ahead, totals); });
          b_.if_then(has_next, [&] { store_dots(next, start); });
        });
        for (int row = 0; row < kAmxRows; ++row) store(sums_of(here).at(row, 0), totals[row].get());
      });
    });
  }

 private:
  static constexpr int kStep = ir::PackedBlocks::kStep;
  static constexpr int kStepsAtOnce = kRecordElements / kStep;
  /// The rows of an unpacked step that follow its codes.
  enum TermRow : std::uint8_t { kScaleRow = kAmxStepWords, kZeroRow, kBiasRow };

  struct Chunk {
    Reg first;  ///< It counts steps.
    Reg steps;
  };
  /// A tile of the result.
  struct Place {
    Reg top;
    Reg tile;     ///< Its number along the columns.
    Matrix dots;  ///< Each step's integer sums, one below the other.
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

  /// Multiplies the steps of one record, each into a register of its own. What it makes of steps
  /// past the depth's end is never read.
  void multiply(const Chunk& chunk, const Place& place, const Reg& first) const {
    const Matrix record = bytes_.step((chunk.first + first) * kStep).words(place.top);
    for (int i = 0; i < kStepsAtOnce; ++i) {
      const int a = TileRegisters::kA + i % 2;
      const int b = TileRegisters::kB + i % 2;
      tiles_.clear(TileRegisters::kSums + i);
      tiles_.load_tile(a, record.from(0, std::int64_t{i} * kAmxStepWords));
      tiles_.load_tile(b, unpacked(place.tile, first + i));
      tiles_.multiply(TileRegisters::kSums + i, a, b,
                      centres_ ? AmxOperands::signed_b : AmxOperands::unsigned_b);
    }
  }

  void store_dots(const Place& place, const Reg& first) const {
    for (int i = 0; i < kStepsAtOnce; ++i) {
      tiles_.store_tile(TileRegisters::kSums + i, place.dots.from((first + i) * kAmxRows, 0));
    }
  }

  Matrix sums_of(const Place& place) const {
    return product_.sums.from(place.top, place.tile * kAmxRows);
  }

  std::vector<Variable> load_totals(const Chunk& chunk, const Place& place) const {
    std::vector<Variable> totals;
    totals.reserve(kAmxRows);
    for (int row = 0; row < kAmxRows; ++row) {
      const Reg earlier = load(sums_of(place).at(row, 0), b_.vector());
      totals.emplace_back(b_, select(chunk.first > 0, earlier, 0));
    }
    return totals;
  }

  /// Adds one step to the totals. The first strip also prefetches that step of the weights `ahead`.
  void add_scaled(const Chunk& chunk, const Place& place, const Reg& step, const Reg& ahead,
                  const std::vector<Variable>& totals) const {
    b_.if_then(equal(place.top, 0), [&] {
      for (std::int64_t byte = 0; byte < step_bytes(); byte += kCacheLine) {
        prefetch(gep(ahead, Kind::i8, step * step_bytes() + byte));
      }
    });
    const auto term = [&](TermRow row) {
      return load(unpacked(place.tile, step).at(row, 0), b_.vector());
    };
    BlockTerms terms{term(kScaleRow), {}, {}};
    if (subtracts_zero()) terms.zero = term(kZeroRow);
    if (!format_.bias.empty()) terms.bias = term(kBiasRow);
    const ByteRows::Step rows = bytes_.step((chunk.first + step) * kStep).from_row(place.top);
    const Matrix dots = place.dots.from(step * kAmxRows, 0);
    for (int row = 0; row < kAmxRows; ++row) {
      const Reg dot = load(dots.at(row, 0), b_.vector(Kind::i32));
      const Reg part = dot_of_values(dot, rows.sum(row, 0, kStep), terms);
      totals[row].set(multiply_add(part, rows.scale(row), totals[row].get()));
    }
  }

  IrBuilder& b_;
  const QuantizedProduct& product_;
  const ByteRows& bytes_;
  const ir::PackedBlocks& layout_;
  const ir::BlockFormat& format_;
  Reg matrix_;
  TileRegisters tiles_;
  Matrix unpacked_;
  Matrix dots_;   // For two tiles, which take turns.
  bool centres_;  // The format's constant zero is taken off the codes, which are then signed.
};

}  // namespace

void multiply_steps_with_amx(FunctionBuilder& fn, const QuantizedProduct& product,
                             const ByteRows& bytes, const Reg& columns) {
  AmxSteps(fn, product, bytes).run(columns);
}

}  // namespace andon::codegen::cpu
