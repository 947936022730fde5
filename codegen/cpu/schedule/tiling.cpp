#include "codegen/cpu/schedule/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "codegen/cpu/backend.hpp"
#include "codegen/cpu/schedule/schedule_builder.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// The microkernel keeps a pointer to each of its rows of A, and x86 has about this many general
/// registers free.
constexpr std::int64_t kMaxTileRows = 8;
/// Limits on a forced micro tile's rows and depth, which bound the size of its code.
constexpr std::int64_t kMaxForcedRows = 32;
constexpr std::int64_t kMaxUnroll = 32;
/// The limit on the scratch memory that a thread needs for one forced macro tile.
constexpr std::int64_t kMaxForcedBytes = std::int64_t{1} << 28;
/// Up to this many rows, fetching a weight is a good part of its product's time. Nothing hides the
/// fetching of a task's first block, so blocks are small even where L2 is large.
constexpr std::int64_t kFewRows = 256;
constexpr std::int64_t kFewRowsBlockBytes = 256 << 10;
/// The most columns of a macro tile on AMX. A strip's sums then still reach the store hook from L2.
constexpr std::int64_t kMaxAmxColumns = 1024;

/// The vector registers that a microkernel needs besides its accumulators: a row of B, a broadcast
/// element of A, and without FMA one for their product.
std::int64_t operand_registers(const CpuTarget& target, std::int64_t vectors) {
  return vectors + (target.fma ? 1 : 2);
}

/// How many elements along the depth share a 32-bit word of an operand.
std::int64_t depth_per_word(const CpuTarget& target, const TileProblem& problem) {
  return target.bf16_dot && problem.operand == bf16 ? 2 : 1;
}

/// The depth of a K block. It doesn't depend on m, n or the threads, so one prepacked weight serves
/// every size.
std::int64_t block_depth(const CpuTarget& target, const TileProblem& problem,
                         const RegisterTile& tile) {
  // A strip of A stays in half of L1 while B's panels stream past it.
  const std::int64_t words = target.l1_bytes / 2 / 4 / tile.rows;
  return even_block(problem.k, words * depth_per_word(target, problem), kDepthMultiple);
}

/// Smaller macro tiles read the operands more often. Reading a tile's part of B costs as much as
/// `rows` more rows of multiply-adds, and reading its part of A as `columns` more columns.
struct ReadingCost {
  double rows;
  double columns;
};

/// Searches the macro tiles no larger than `largest`, in multiples of `unit`, for the one with
/// which the last thread finishes soonest.
TileSize balance_across_threads(const TileProblem& problem, const TileSize& largest,
                                const TileSize& unit, const ReadingCost& reading) {
  // Of many threads one is usually slow, since it shares its core. Others can only relieve it of
  // whole tasks, so it is taken to finish up to half a task late.
  const double lateness = std::max(0.5 - 1.0 / problem.threads, 0.0);
  TileSize best = largest;
  double best_time = std::numeric_limits<double>::infinity();
  const auto next = [](std::int64_t extent, std::int64_t size, std::int64_t multiple) {
    return even_block(extent, std::min(size - multiple, size * 7 / 8), multiple);
  };
  // With this many tasks the load is well balanced, and smaller tiles would only cost more.
  const double enough = 16.0 * problem.threads;
  for (TileSize size = largest;; size.m = next(problem.m, size.m, unit.m)) {
    const double down =
        static_cast<double>(problem.batch) * static_cast<double>(ceil_div(problem.m, size.m));
    const auto tasks = [&](std::int64_t columns) {
      return down * static_cast<double>(ceil_div(problem.n, columns));
    };
    for (size.n = largest.n;; size.n = next(problem.n, size.n, unit.n)) {
      const double rounds = std::ceil(tasks(size.n) / problem.threads) + lateness;
      const double time = rounds * (static_cast<double>(size.m) + reading.rows) *
                          (static_cast<double>(size.n) + reading.columns);
      if (time < best_time) {
        best_time = time;
        best = size;
      }
      if (size.n <= unit.n || tasks(size.n) >= enough) break;
    }
    if (size.m <= unit.m || tasks(largest.n) >= enough) return best;
  }
}

/// AMX multiplies 16 times as fast as vectors do, from the same caches. So only L2 keeps up with
/// it, and the sums must stay there too.
Tiling tile_for_amx(const CpuTarget& target, const TileProblem& problem, bool packs_b) {
  TileSize macro;
  // A strip of A takes two thirds of L1.
  macro.k = even_block(problem.k, target.l1_bytes * 2 / 3 / 2 / kAmxBlock, kDepthMultiple);
  // Two threads may share L2, and each also prefetches its next block of B. So such a block takes
  // an eighth of it, and the sums a quarter. With one K block no sums are kept.
  const std::int64_t columns = target.l2_bytes / 8 / 2 / macro.k;
  macro.n = even_block(problem.n, std::min(columns, kMaxAmxColumns), kAmxBlock);
  const std::int64_t sums_bytes = problem.k > macro.k ? target.l2_bytes / 4 : 2 * target.l2_bytes;
  macro.m = even_block(problem.m, sums_bytes / 4 / macro.n, kAmxBlock);
  if (problem.threads > 1) {
    macro = balance_across_threads(problem, macro, kAmxMicro, {packs_b ? 128.0 : 64.0, 96});
  }
  return {macro, {kAmxBlock, macro.n, macro.k}, kAmxMicro};
}

}  // namespace

bool suits_amx(const CpuTarget& target, DType operand, const TileSize& size) {
  const auto filled = [](std::int64_t extent, std::int64_t tile) {
    return extent == 0 ? 1
                       : static_cast<double>(extent) / static_cast<double>(round_up(extent, tile));
  };
  return has_amx(target) && operand == bf16 &&
         filled(size.m, kAmxRows) * filled(size.n, kAmxRows) * filled(size.k, kDepthMultiple) >=
             0.25;
}

RegisterTile register_tile(const CpuTarget& target, std::int64_t columns) {
  // Six rows give the fewest loads for each multiply-add: 6x2 vectors with 16 registers, and 6x4
  // with 32.
  std::int64_t vectors = std::clamp(target.vector_registers / 8, 1, 4);
  if (columns > 0) vectors = std::min(vectors, ceil_div(columns, target.vector_bytes / 4));
  const std::int64_t fit = (target.vector_registers - operand_registers(target, vectors)) / vectors;
  const int rows = static_cast<int>(std::min(fit, kMaxTileRows));
  return {rows, default_edge_rows(rows), static_cast<int>(vectors)};
}

Tiling tile_product(const CpuTarget& target, const TileProblem& problem, const RegisterTile& tile,
                    std::int64_t midi_rows, bool packs_b, bool streams_b) {
  if (tile.amx) return tile_for_amx(target, problem, packs_b);
  const TileSize unit{midi_rows, std::int64_t{tile.vectors} * target.vector_bytes / 4, 1};
  TileSize macro;
  macro.k = streams_b ? kDepthMultiple : block_depth(target, problem, tile);
  // A K block of B stays in half of L2 while every strip of A is multiplied by it. A strip's sums
  // take at most a quarter of L1, or all of it with `streams_b`.
  std::int64_t b_bytes = target.l2_bytes / 2;
  if (!packs_b && !streams_b && problem.m <= kFewRows)
    b_bytes = std::min(b_bytes, kFewRowsBlockBytes);
  const std::int64_t b_words = b_bytes / 4 * depth_per_word(target, problem);
  const std::int64_t columns =
      std::min(b_words / macro.k, target.l1_bytes / (streams_b ? 1 : 4) / 4 / tile.rows);
  macro.n = even_block(problem.n, columns, unit.n);
  // Packing B costs as much as about twenty rows of multiply-adds, so macro tiles are tall. Their
  // sums may take up to twice L2's size.
  macro.m = even_block(problem.m, 2 * target.l2_bytes / 4 / macro.n, unit.m);
  if (problem.threads > 1)
    macro = balance_across_threads(problem, macro, unit, {packs_b ? 24.0 : 8.0, 8});
  return {macro, {midi_rows, macro.n, macro.k}, {tile.rows, unit.n, tile.unroll}};
}

Tiling choose_tiling(const CpuTarget& target, const TileProblem& problem) {
  const bool amx = suits_amx(target, problem.operand, {problem.m, problem.n, problem.k});
  const RegisterTile tile = amx ? kAmxTile : register_tile(target, problem.n);
  return tile_product(target, problem, tile, tile.rows, true, false);
}

void check_tiling(const CpuTarget& target, const TileProblem& problem, const Tiling& tiling) {
  const auto refuse = [&](const auto&... why) {
    fail(ErrorKind::input, "the tiling ", to_string(tiling), " doesn't fit this CPU: ", why...);
  };
  const TileSize& micro = tiling.micro;
  const int lanes = target.vector_bytes / 4;
  if (micro.n % lanes != 0) {
    refuse("the micro tile has ", micro.n, " columns; expected a multiple of the ", lanes,
           " lanes of a vector");
  }
  if (micro.m > kMaxForcedRows || micro.k > kMaxUnroll) {
    refuse("a micro tile may have up to ", kMaxForcedRows, " rows and a depth of ", kMaxUnroll);
  }
  const std::int64_t vectors = std::min<std::int64_t>(micro.n / lanes, 1 << 20);
  const std::int64_t registers = micro.m * vectors + operand_registers(target, vectors);
  const bool is_amx = micro == kAmxMicro && suits_amx(target, problem.operand, micro);
  if (registers > target.vector_registers && !is_amx) {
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
  if (area(macro.m, macro.n) + area(macro.k, macro.n) + area(macro.m, macro.k) > kMaxForcedBytes) {
    refuse("a macro tile's operands and sums take more than ", kMaxForcedBytes, " bytes");
  }
}

}  // namespace andon::codegen::cpu
