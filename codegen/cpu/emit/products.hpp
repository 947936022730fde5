// The inner loops that matmul and attention share. A strip is as many rows of A as a register tile
// has, and a panel is as many columns of B.
#pragma once

#include <functional>
#include <optional>

#include "codegen/cpu/emit/expr_emitter.hpp"

namespace andon::codegen::cpu {

/// The next block of B, as rows of memory to prefetch into L2. Each iteration of the microkernel
/// prefetches a little, so that reading that block overlaps the arithmetic on this one.
struct BlockPrefetch {
  Reg start;
  Reg row;     ///< Bytes from one row to the next.
  Reg bytes;   ///< The length of a row.
  Reg step{};  ///< Bytes to prefetch in each iteration, up to kMaxPrefetchStep.
  /// Each strip of A prefetches its own share of the rows. This is the distance in bytes from one
  /// share to the next.
  Reg strip{};

  BlockPrefetch of_strip(const Reg& number) const {
    return {gep(start, Kind::i8, number * strip), row, bytes, step, strip};
  }
};
inline constexpr std::int64_t kMaxPrefetchStep = 128;

/// Walks through a BlockPrefetch.
class Prefetcher {
 public:
  Prefetcher(IrBuilder& b, const BlockPrefetch& block)
      : block_(block), row_(b, block.start), offset_(b, 0) {}
  /// Emits one iteration's prefetches.
  void advance() const;

 private:
  BlockPrefetch block_;
  Variable row_;
  Variable offset_;
};

/// Where a matmul's store hook runs, when it is inlined into the microkernel.
struct FusedStore {
  const FunctionBuilder* fn = nullptr;
  Regs origin{};  ///< The kernel's coordinates of the product's first element.
  int rows = 0;   ///< The kernel's axes for the rows and the columns.
  int columns = 0;
};

/// Adds `term` to a compensated sum: a total, and the remainder that rounding has kept out of it so
/// far. Both are in memory, and are first multiplied by `scale` if there is one.
void add_compensated(const Reg& total_address, const Reg& remainder_address, const Reg& term,
                     const std::optional<Reg>& scale = {});

/// An A whose rows are runs of consecutive words that lie anywhere in memory. TileProduct::a is
/// then a table of pointers, with `pitch` of them for each run. Each is offset so that adding a
/// position along the depth gives that element.
struct IndirectRows {
  int run = 0;
  std::int64_t pitch = 0;
  Reg skipped{};  ///< How much of the first run lies before the depth's start.
};

/// c = a * b by register tiles. All three are 32-bit words in memory, and strides count words.
struct TileProduct {
  RegisterTile tile{};
  Words words = Words::floats;
  /// The extents of the whole problem, which tell the emitter what edge tiles can occur.
  ir::Dim all_rows{};
  ir::Dim all_columns{};

  Reg a{};
  Reg a_row{};
  Reg a_step = 1;  ///< The stride along the depth, as is `b_step`.
  std::optional<IndirectRows> indirect{};
  Reg b{};
  Reg b_step{};
  Reg b_panel{};               ///< The stride from one panel to the next.
  bool b_is_unpadded = false;  ///< Nothing may be read past the last column.
  /// It must be padded with a register tile's rows, and to whole vectors of columns.
  Matrix c{};
  Reg rows{};
  Reg columns{};
  Reg depth{};
  Reg accumulates{};  ///< Whether the product is added to what c holds.
  /// When accumulating, a factor for each column that first scales what c holds.
  std::optional<Reg> scales{};
  /// When set, the sums are compensated, and each one's remainder lies this many words after it.
  std::optional<Reg> remainders_at{};
  /// When set, the sums go to the store hook, and c is unused.
  std::optional<FusedStore> fused_store{};
  std::optional<BlockPrefetch> b_prefetch{};
  /// The number of the first row among all those that share `b_prefetch`.
  Reg first_row{};
  /// Matrices of c's shape that will be accessed soon. Each microkernel prefetches its own tile of
  /// them before it starts.
  std::vector<Matrix> prefetched{};
  /// The microkernel for each panel prefetches one row of the next strip of A.
  bool prefetches_a = false;
  /// On AMX, A is packed, and this is the source of its next strip.
  std::optional<BlockPrefetch> a_prefetch{};
  bool streams_b = false;  ///< On AMX: B comes from L2, and should not push A out of L1.
  /// Emits code before each strip, given its first row and its height.
  std::function<void(const Reg& row, const Reg& height)> before_strip{};
};

/// How many of the `remaining` rows the next strip takes. Eight rows are better cut as 4 + 4 than
/// as 6 + 2, since a tile with too few accumulators stalls on their latency.
Reg strip_height(const RegisterTile& tile, const Reg& remaining);
void multiply_tiles(IrBuilder& b, const TileProduct& product);
/// What `multiply_tiles` does for an AMX tile. It must run under `with_amx`. All three matrices are
/// padded to whole tiles, and B's columns to whole panels. Along the depth, that must be with
/// zeros.
void multiply_with_amx(IrBuilder& b, const TileProduct& product);

/// How many rows or columns of B a skinny product reads at once. Two multiply-add units with a
/// latency of four need this many accumulators, and hardware prefetchers follow about this many
/// streams. A skinny product's ranges must end at a multiple of it, or at the end of their axis.
inline constexpr int kMaxStreams = 8;

/// c = a * b for a few rows of a. B is not packed: its hook runs in the inner loop.
struct SkinnyProduct {
  ProductMethod method{};
  int max_rows = 1;  ///< The code computes this many rows. Any beyond `rows` repeat the last one.
  Reg rows{};
  Matrix a{};
  const ir::Hook* b = nullptr;
  Regs origin{};
  Range depth{};
  Range columns{};
  Matrix c{};
  /// For axpys: B is narrow and its block stays in a cache, so it is read in panels whose sums stay
  /// in registers.
  bool by_panels = false;
  /// Emits code that is spread evenly over the product, such as prefetches. It is called for each
  /// few positions of the axis along which B is not contiguous, with their distance from the first.
  std::function<void(const Reg& done, int count)> alongside{};
};
void multiply_skinny(FunctionBuilder& fn, const SkinnyProduct& product);

}  // namespace andon::codegen::cpu
