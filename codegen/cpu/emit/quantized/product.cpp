#include "codegen/cpu/emit/quantized/product.hpp"

#include <algorithm>
#include <cmath>

#include "codegen/cpu/emit/arithmetic.hpp"
#include "codegen/cpu/emit/quantized/byte_dot.hpp"
#include "codegen/cpu/emit/quantized/packed_reader.hpp"
#include "ir/module/cpu_abi.hpp"

namespace andon::codegen::cpu {
namespace {

class QuantizedLoops {
 public:
  QuantizedLoops(FunctionBuilder& fn, const QuantizedProduct& product)
      : b_(fn.b),
        product_(product),
        layout_(*fn.kernel.buffer(product.weight).packed),
        matrix_(
            fn.pointer(ir::cpu_abi::kFirstBufferSlot + fn.kernel.access(product.weight).buffer)),
        dot_(fn.b, layout_.format->code_bits),
        vectors_(static_cast<int>(product.weight_rows.size())) {}

  void run() {
    const Reg zero = b_.real(0, b_.vector());
    if (product_.rows.is(1)) {
      while (std::ssize(one_row_) < vectors_) one_row_.emplace_back(b_, zero);
    }
    b_.loop(0, product_.rows, 1, [&](const Reg& row) {
      for (int vector = 0; vector < vectors_; ++vector) set_sum(row, vector, zero);
    });
    b_.loop(0, layout_.spans, 1, [&](const Reg& span) {
      std::vector<PackedReader> readers;
      for (const Reg& row : product_.weight_rows)
        readers.emplace_back(layout_, matrix_, row, span, b_.lanes());
      b_.loop(0, layout_.span, kStep,
              [&](const Reg& step) { run_step(readers, step, span * layout_.span + step); });
    });
    for (int vector = 0; vector < std::ssize(one_row_); ++vector)
      store(address(0, vector), sum(0, vector));
  }

 private:
  static constexpr int kStep = ir::PackedBlocks::kStep;
  /// How many values of each column are in registers at once, when they are floats.
  static constexpr int kValuesAtOnce = 8;

  /// The registers that hold a part of one vector of columns.
  struct Unpacked {
    int vector = 0;
    BlockTerms terms;
    std::vector<Regs> pieces{};  ///< Quads that are cut for a dot product, or single values.
  };

  Reg address(const Reg& row, int vector) const {
    return product_.sums.at(row, std::int64_t{vector} * b_.lanes());
  }
  Reg sum(const Reg& row, int vector) const {
    return one_row_.empty() ? load(address(row, vector), b_.vector()) : one_row_[vector].get();
  }
  void set_sum(const Reg& row, int vector, const Reg& value) const {
    if (one_row_.empty()) {
      store(address(row, vector), value);
    } else {
      one_row_[vector].set(value);
    }
  }

  /// Prefetches as many bytes as one step reads. `position` counts from the start of a row.
  void prefetch_step(const Reg& position) const {
    const auto bytes = static_cast<std::int64_t>(
        std::ceil(layout_.bytes_per_element() * kStep * vectors_ * b_.lanes()));
    const Reg start = gep(matrix_, Kind::i8, product_.weight_rows[0] * layout_.row_bytes());
    const Reg here = gep(start, Kind::i8, position / kStep * bytes);
    for (std::int64_t byte = 0; byte < bytes; byte += kCacheLine) {
      prefetch(gep(here, Kind::i8, product_.prefetch_bytes + byte));
    }
  }

  void run_step(const std::vector<PackedReader>& readers, const Reg& step, const Reg& position) {
    prefetch_step(position);
    const auto shared = static_cast<int>(layout_.shared_run());
    const int count = product_.bytes ? shared : kValuesAtOnce;
    for (int first = 0; first < kStep; first += count) {
      std::vector<Unpacked> unpacked;
      for (int vector = 0; vector < vectors_; ++vector) {
        const PackedReader& reader = readers[vector];
        Unpacked& own =
            unpacked.emplace_back(Unpacked{vector, reader.terms(step + (first - first % shared))});
        for (int i = first; i < first + count; i += 4) {
          const Reg quad = reader.quad(step, i / 4);
          if (product_.bytes) own.pieces.push_back(dot_.cut(quad));
          for (int byte = 0; byte < 4 && !product_.bytes; ++byte) {
            own.pieces.push_back({value_of_byte(quad, byte, own.terms)});
          }
        }
        // One row shares nothing between the vectors, so each can free its registers at once.
        if (product_.rows.is(1) || vector + 1 == vectors_) {
          add_to_rows(unpacked, position, first, count);
          unpacked.clear();
        }
      }
    }
  }

  void add_to_rows(const std::vector<Unpacked>& unpacked, const Reg& position, int first,
                   int count) {
    const auto add = [&](const Reg& top, int height) {
      Regs rows;
      for (int i = 0; i < height; ++i) rows.push_back(top + i);
      if (product_.bytes) {
        add_byte_products(unpacked, product_.bytes->step(position), rows, first, count);
      } else {
        add_float_products(unpacked, position + first, rows);
      }
    };
    // Several rows at once hide the latency of a sum's chain of instructions.
    const int height = product_.bytes && !dot_.accumulates() ? 2 : 4;
    const Reg whole = product_.rows - product_.rows % height;
    b_.loop(0, whole, height, [&](const Reg& top) { add(top, height); });
    b_.loop(whole, product_.rows, 1, [&](const Reg& top) { add(top, 1); });
  }

  void add_float_products(const std::vector<Unpacked>& unpacked, const Reg& position,
                          const Regs& rows) {
    Regs parts(rows.size() * unpacked.size());
    for (int i = 0; i < kValuesAtOnce; ++i) {
      auto part = parts.begin();
      for (const Reg& row : rows) {
        const Reg element = gep(product_.values.at(row, position), Kind::f32, i);
        const Reg factor = b_.as(load(element, {Kind::f32}), b_.vector());
        for (const Unpacked& own : unpacked) {
          const Reg& value = own.pieces[i][0];
          *part = i == 0 ? factor * value : multiply_add(factor, value, *part);
          ++part;
        }
      }
    }
    auto part = parts.begin();
    for (const Reg& row : rows) {
      for (const Unpacked& own : unpacked) set_sum(row, own.vector, sum(row, own.vector) + *part++);
    }
  }

  void add_byte_products(const std::vector<Unpacked>& unpacked, const ByteRows::Step& step,
                         const Regs& rows, int first, int count) {
    std::vector dots(rows.size() * unpacked.size(), ByteDot::Sum(dot_));
    for (int quad = 0; quad < count / 4; ++quad) {
      auto dot = dots.begin();
      for (const Reg& row : rows) {
        const Reg bytes = step.quad(row, first / 4 + quad);
        for (const Unpacked& own : unpacked) (dot++)->add(own.pieces[quad], bytes);
      }
    }
    auto dot = dots.begin();
    for (const Reg& row : rows) {
      const Reg byte_sum = step.sum(row, first, count);
      const Reg scale = step.scale(row);
      for (const auto& [vector, terms, pieces] : unpacked) {
        // These integers are below 2^24, so taking off the zeros is exact.
        Reg part = convert((dot++)->total(), Kind::f32);
        if (terms.zero) part = multiply_add(negate(*terms.zero), byte_sum, part);
        part = part * terms.scale;
        if (terms.bias) part = multiply_add(*terms.bias, byte_sum, part);
        set_sum(row, vector, multiply_add(part, scale, sum(row, vector)));
      }
    }
  }

  IrBuilder& b_;
  const QuantizedProduct& product_;
  const ir::PackedBlocks& layout_;
  Reg matrix_;
  ByteDot dot_;
  int vectors_;
  std::vector<Variable> one_row_;  // The sums stay in registers when there is just one row.
};

}  // namespace

void multiply_quantized(FunctionBuilder& fn, const QuantizedProduct& product) {
  QuantizedLoops(fn, product).run();
}

}  // namespace andon::codegen::cpu
