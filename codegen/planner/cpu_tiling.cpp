#include "codegen/planner/cpu_tiling.hpp"

#include <algorithm>
#include <limits>

#include "codegen/planner/cpu_draft.hpp"
#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

/// Each row of a tile has its own pointer, and x86 has about this many registers to spare.
constexpr std::int64_t kMostTileRows = 8;
constexpr std::int64_t kMostForcedRows = 32;
constexpr std::int64_t kMostUnroll = 32;
/// Of the memory that a thread needs for one macro tile.
constexpr std::int64_t kMostForcedBytes = std::int64_t{1} << 28;

/// Beside the sums: a row of B, a broadcast of A, and without FMA a product.
std::int64_t spare_registers(const CpuTarget& target, std::int64_t vectors) {
  return vectors + (target.fma ? 1 : 2);
}

std::int64_t depth_per_word(const CpuTarget& target, const TileProblem& problem) {
  return target.bf16_dot && problem.operand == bf16 ? 2 : 1;
}

/// The depth of a block. It doesn't depend on m, n or the threads, so neither does a packed weight.
std::int64_t block_depth(const CpuTarget& target, const TileProblem& problem,
                         const RegisterTile& tile) {
  // A strip of A stays in half of L1 while B's panels stream past it.
  const std::int64_t words = target.l1_bytes / 2 / 4 / tile.rows;
  return even_block(problem.k, words * depth_per_word(target, problem), kDepthUnit);
}

/// Shrinks a macro tile until the threads finish soonest.
TileSize share_out(const TileProblem& problem, const TileSize& largest, const TileSize& unit,
                   bool packs_b) {
  // In rows and columns of multiply-adds: what fetching B and A again costs each tile.
  const double b_cost = packs_b ? 24 : 8;
  const double a_cost = 8;
  TileSize best = largest;
  double soonest = std::numeric_limits<double>::infinity();
  const auto next = [](std::int64_t extent, std::int64_t size, std::int64_t multiple) {
    return even_block(extent, std::min(size - multiple, size * 7 / 8), multiple);
  };
  const double enough = 16.0 * problem.threads;
  for (TileSize size = largest;; size.m = next(problem.m, size.m, unit.m)) {
    const double down =
        static_cast<double>(problem.batch) * static_cast<double>(ir::ceil_div(problem.m, size.m));
    const auto tasks = [&](std::int64_t columns) {
      return down * static_cast<double>(ir::ceil_div(problem.n, columns));
    };
    for (size.n = largest.n;; size.n = next(problem.n, size.n, unit.n)) {
      const double rounds = __builtin_ceil(tasks(size.n) / problem.threads);
      const double time =
          rounds * (static_cast<double>(size.m) + b_cost) * (static_cast<double>(size.n) + a_cost);
      if (time < soonest) {
        soonest = time;
        best = size;
      }
      if (size.n <= unit.n || tasks(size.n) >= enough) break;
    }
    if (size.m <= unit.m || tasks(largest.n) >= enough) return best;
  }
}

}  // namespace

RegisterTile register_tile(const CpuTarget& target, std::int64_t columns) {
  // Six rows load least for each multiply-add: 6x2 vectors in 16 registers, and 6x4 in 32.
  std::int64_t vectors = std::clamp(target.vector_registers / 8, 1, 4);
  if (columns > 0) vectors = std::min(vectors, ir::ceil_div(columns, target.vector_bytes / 4));
  const std::int64_t fit = (target.vector_registers - spare_registers(target, vectors)) / vectors;
  const int rows = static_cast<int>(std::min(fit, kMostTileRows));
  return {rows, (2 * rows + 2) / 3, static_cast<int>(vectors)};
}

Tiling tile_product(const CpuTarget& target, const TileProblem& problem, const RegisterTile& tile,
                    std::int64_t midi_rows, bool packs_b, bool streams_b) {
  const TileSize unit{midi_rows, std::int64_t{tile.vectors} * target.vector_bytes / 4, 1};
  TileSize macro;
  macro.k = streams_b ? kDepthUnit : block_depth(target, problem, tile);
  // A block of B stays in half of L2 while every strip of A passes it, and a strip's sums stay in
  // a quarter of L1.
  const std::int64_t b_words = target.l2_bytes / 2 / 4 * depth_per_word(target, problem);
  const std::int64_t columns =
      std::min(b_words / macro.k, target.l1_bytes / (streams_b ? 1 : 4) / 4 / tile.rows);
  macro.n = even_block(problem.n, columns, unit.n);
  // Packing B costs as much as some twenty rows, so tiles are tall. The limit bounds their sums.
  macro.m = even_block(problem.m, 2 * target.l2_bytes / 4 / macro.n, unit.m);
  if (problem.threads > 1) macro = share_out(problem, macro, unit, packs_b);
  return {macro, {midi_rows, macro.n, macro.k}, {tile.rows, unit.n, tile.unroll}};
}

Tiling choose_cpu_tiling(const CpuTarget& target, const TileProblem& problem) {
  const RegisterTile tile = register_tile(target, problem.n);
  return tile_product(target, problem, tile, tile.rows, true, false);
}

void check_cpu_tiling(const CpuTarget& target, const TileProblem& problem, const Tiling& tiling) {
  const auto refuse = [&](const auto&... why) {
    ir::fail(ErrorKind::input, "the tiling ", to_string(tiling), " doesn't fit this CPU: ", why...);
  };
  const TileSize& micro = tiling.micro;
  const int lanes = target.vector_bytes / 4;
  if (micro.n % lanes != 0) {
    refuse("the micro tile has ", micro.n, " columns; expected a multiple of the ", lanes,
           " lanes of a vector");
  }
  if (micro.m > kMostForcedRows || micro.k > kMostUnroll) {
    refuse("a micro tile may have up to ", kMostForcedRows, " rows and a depth of ", kMostUnroll);
  }
  const std::int64_t vectors = std::min<std::int64_t>(micro.n / lanes, 1 << 20);
  const std::int64_t registers = micro.m * vectors + spare_registers(target, vectors);
  if (registers > target.vector_registers) {
    refuse("the micro tile needs ", registers, " vector registers, and there are ",
           target.vector_registers);
  }
  if (tiling.midi.k % depth_per_word(target, problem) != 0) {
    refuse("the bf16 dot product needs a midi tile of even depth");
  }
  const auto area = [](std::int64_t a, std::int64_t b) {
    return 4 * static_cast<double>(a) * static_cast<double>(b);
  };
  const TileSize& macro = tiling.macro;
  if (area(macro.m, macro.n) + area(macro.k, macro.n) + area(macro.m, macro.k) > kMostForcedBytes) {
    refuse("a macro tile's operands and sums take more than ", kMostForcedBytes, " bytes");
  }
}

}  // namespace andon::planner
