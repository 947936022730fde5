// The microkernel of a tiled product on AMX. It keeps two by two tiles of sums in registers, so
// each tile that it loads serves two products.
#include "codegen/cpu/emit/amx/tile_registers.hpp"
#include "codegen/cpu/emit/products.hpp"

namespace andon::codegen::cpu {
namespace {

class AmxStrip {
 public:
  /// A strip of `height` tiles, 1 or 2, from the product's row `first_row` on.
  AmxStrip(IrBuilder& builder, const TileProduct& product, const Reg& first_row, int height)
      : b_(builder),
        p_(product),
        tiles_(builder),
        height_(height),
        a_(Matrix{product.a, product.a_row}.from(first_row, 0)),
        c_(product.c.from(first_row, 0)) {
    if (p_.b_prefetch) {
      const Reg strip = (p_.first_row + first_row) / kAmxBlock;
      prefetches_.emplace_back(b_, p_.b_prefetch->of_strip(strip));
    }
    if (p_.a_prefetch) prefetches_.emplace_back(b_, *p_.a_prefetch);
  }

  void multiply_panel(const Reg& column) {
    const Matrix c = c_.from(0, column);
    const auto clear = [&] { for_sums(c, [&](int tile, const Matrix&) { tiles_.clear(tile); }); };
    const auto store_to = [&](const Matrix& sums) {
      for_sums(sums, [&](int tile, const Matrix& to) { tiles_.store_tile(tile, to); });
    };
    if (p_.scales || p_.remainders_at) {
      const Matrix block{b_.stack_array(std::int64_t{4} * kAmxBlock * kAmxBlock), kAmxBlock};
      clear();
      multiply_depth(column);
      store_to(block);
      add_with_vectors(block, c, column);
      return;
    }
    b_.if_then(
        p_.accumulates,
        [&] { for_sums(c, [&](int tile, const Matrix& from) { tiles_.load_tile(tile, from); }); },
        clear);
    multiply_depth(column);
    store_to(c);
  }

 private:
  /// Calls `body` with each register of sums, and its place in `sums`.
  void for_sums(const Matrix& sums, const std::function<void(int, const Matrix&)>& body) const {
    for (int tile = 0; tile < 2 * height_; ++tile) {
      body(TileRegisters::kSums + tile,
           sums.from(std::int64_t{tile / 2} * kAmxRows, std::int64_t{tile % 2} * kAmxRows));
    }
  }

  void multiply_depth(const Reg& column) const {
    const Matrix panel{gep(p_.b, Kind::f32, column / kAmxBlock * p_.b_panel), p_.b_step};
    b_.loop(0, p_.depth, kAmxRows, [&](const Reg& k) {
      // Tile registers are not renamed, so a load waits for the last product that read its
      // register. In this order, another product is running meanwhile.
      for (int down = 0; down < height_; ++down) {
        const int a = TileRegisters::kA + down;
        tiles_.load_tile(a, a_.from(std::int64_t{down} * kAmxRows, k));
        for (int across = 0; across < 2; ++across) {
          const int b = TileRegisters::kB + across;
          if (down == 0) {
            tiles_.load_tile(b, panel.from(k, std::int64_t{across} * kAmxRows), p_.streams_b);
          }
          tiles_.multiply(TileRegisters::kSums + 2 * down + across, a, b, p_.words);
        }
      }
      for (int done = 0; done < kAmxRows; done += p_.tile.unroll) {
        for (const Prefetcher& ahead : prefetches_) ahead.advance();
      }
    });
  }

  /// The tile registers can neither scale a sum nor compensate it.
  void add_with_vectors(const Matrix& block, const Matrix& c, const Reg& column) const {
    const auto add = [&](bool accumulates) {
      b_.loop(0, std::int64_t{height_} * kAmxRows, 1, [&](const Reg& row) {
        for (int first = 0; first < kAmxBlock; first += b_.lanes()) {
          const Reg term = load(block.at(row, first), b_.vector());
          const Reg total = c.at(row, first);
          const Reg remainder = gep(total, Kind::f32, p_.remainders_at.value_or(0));
          std::optional<Reg> scale;
          if (p_.scales) scale = load(gep(*p_.scales, Kind::f32, column + first), b_.vector());
          if (!accumulates) {
            if (p_.remainders_at) store(remainder, b_.real(0, b_.vector()));
            store(total, term);
          } else if (p_.remainders_at) {
            add_compensated(total, remainder, term, scale);
          } else {
            store(total, multiply_add(load(total, b_.vector()), scale.value_or(1), term));
          }
        }
      });
    };
    b_.if_then(p_.accumulates, [&] { add(true); }, [&] { add(false); });
  }

  IrBuilder& b_;
  const TileProduct& p_;
  TileRegisters tiles_;
  int height_;
  Matrix a_;
  Matrix c_;
  std::vector<Prefetcher> prefetches_;
};

}  // namespace

void multiply_with_amx(IrBuilder& b, const TileProduct& product) {
  const ir::Dim& all = product.all_rows;
  b.loop(0, product.rows, kAmxBlock, [&](const Reg& row) {
    const Reg rows = min(product.rows - row, kAmxBlock);
    if (product.before_strip) product.before_strip(row, rows);
    const auto multiply = [&](int height) {
      AmxStrip strip(b, product, row, height);
      b.loop(0, product.columns, kAmxBlock,
             [&](const Reg& column) { strip.multiply_panel(column); });
    };
    const bool is_one_tile = all.is_constant() && all.value <= kAmxRows;
    const Reg is_tall = all.is_multiple_of(kAmxBlock) ? 1 : is_one_tile ? 0 : rows > kAmxRows;
    b.if_then(is_tall, [&] { multiply(2); }, [&] { multiply(1); });
  });
}

}  // namespace andon::codegen::cpu
