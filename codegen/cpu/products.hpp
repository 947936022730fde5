// The inner loops of matmul and attention.
#pragma once

#include <functional>
#include <optional>

#include "codegen/cpu/site.hpp"

namespace andon::codegen::cpu {

/// Rows of memory to fetch into L2, a little in each round of the register tiles, so that reading
/// the next block overlaps the arithmetic on this one.
struct Lookahead {
  Reg start;
  Reg row;      ///< Bytes from one row to the next.
  Reg bytes;    ///< Of a row.
  Reg step{};   ///< Bytes for each round, up to kMostLookaheadStep.
  Reg strip{};  ///< Bytes from where one strip of A starts fetching to where the next does.
};
inline constexpr std::int64_t kMostLookaheadStep = 128;

/// A matmul's store hook, run on a tile while it is still in registers.
struct DirectStore {
  const Routine* routine = nullptr;
  Regs origin{};  ///< Of the product's first element.
  int rows = 0;   ///< The axes.
  int columns = 0;
};

/// c = a * b by register tiles, all three being 32-bit words in memory.
struct TileProduct {
  planner::RegisterTile tile{};
  bool pairs = false;
  /// The sizes of the whole problem, which say what edges can occur.
  ir::Dim all_rows{};
  ir::Dim all_columns{};

  Reg a{};
  Reg a_row{};
  Reg a_step = 1;  ///< Along the depth.
  Reg b{};
  Reg b_step{};
  Reg b_panel{};        ///< From one tile's columns to the next one's.
  bool b_ends = false;  ///< Nothing may be read past its last column.
  Matrix c{};           ///< It has a tile's rows to spare, and whole vectors of columns.
  Reg rows{};
  Reg columns{};
  Reg depth{};
  Reg adds{};                           ///< Whether the product is added to what c holds.
  std::optional<Reg> scales{};          ///< When it is: a factor for each column of what c holds.
  std::optional<DirectStore> direct{};  ///< It takes the place of c.
  std::optional<Lookahead> lookahead{};
  Reg first_row{};  ///< Among all that share the lookahead.
  /// Memory in c's shape that is needed next. Each tile fetches its part before it starts.
  std::vector<Matrix> used_later{};
  bool fetches_a = false;  ///< Each panel also fetches one row of the next strip of A.
  /// Runs before each strip, with its first row and its height.
  std::function<void(const Reg& row, const Reg& height)> before_strip{};
};

/// How many of `remaining` rows the next tile takes. Eight rows are better cut as 4 + 4 than as
/// 6 + 2, since a tile with too few sums waits on their latency.
Reg strip_height(const planner::RegisterTile& tile, const Reg& remaining);
void multiply_tiles(Builder& b, const TileProduct& product);

/// Two multiply-add units with a latency of four keep this many sums busy. It is also as many
/// streams as hardware prefetchers follow well. A skinny product's ranges end at a multiple of it,
/// or with their axis.
inline constexpr int kMostStreams = 8;

/// c = a * b for a few rows of a, with b read through its hook.
struct SkinnyProduct {
  planner::ProductMethod method{};
  int most_rows = 1;
  Reg rows{};
  Matrix a{};
  const ir::Hook* b = nullptr;
  Regs origin{};
  Range depth{};
  Range columns{};
  Matrix c{};
};
void multiply_skinny(Routine& routine, const SkinnyProduct& product);

}  // namespace andon::codegen::cpu
