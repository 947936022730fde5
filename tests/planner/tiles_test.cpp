// The public tile calculator on its own. tests/cpu/schedule_test.cpp checks the CPU against it.
#include "andon/tiles.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "andon/target.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

Tiling random_tiling(Random& random) {
  const auto grown = [&](TileSize size) {
    return TileSize{size.m * random.integer(1, 4), size.n * random.integer(1, 4),
                    size.k * random.integer(1, 4)};
  };
  const TileSize micro = grown({random.integer(1, 2), random.integer(1, 2), 1});
  const TileSize midi = grown(micro);
  return {grown(midi), midi, micro};
}

std::vector<Tile> tiles_within(const TileCalculator& tiles, TileLevel level, const Tile& parent) {
  std::vector<Tile> all;
  for (std::int64_t i = 0; i < tiles.count(level); ++i) {
    all.push_back(level == TileLevel::midi ? tiles.midi_tile(parent, i)
                                           : tiles.micro_tile(parent, i));
  }
  return all;
}

/// Whether `parts` cover each element of `whole` exactly once, and just those smaller than `full`
/// are marked as boundary tiles.
bool cover_once(const std::vector<Tile>& parts, const Tile& whole, const TileSize& full) {
  std::vector<int> seen(static_cast<std::size_t>(whole.rows * whole.columns));
  for (const Tile& part : parts) {
    if (part.boundary != (part.rows != full.m || part.columns != full.n)) return false;
    for (std::int64_t i = 0; i < part.rows * part.columns; ++i) {
      const std::int64_t row = part.row + i / part.columns - whole.row;
      const std::int64_t column = part.column + i % part.columns - whole.column;
      if (row < 0 || row >= whole.rows || column < 0 || column >= whole.columns) return false;
      ++seen[row * whole.columns + column];
    }
  }
  return std::ranges::count(seen, 1) == std::ssize(seen);
}

bool inner_levels_cover_once(const TileCalculator& tiles, const Tile& macro) {
  const auto midis = tiles_within(tiles, TileLevel::midi, macro);
  return cover_once(midis, macro, tiles.tiling().midi) &&
         std::ranges::all_of(midis, [&](const Tile& midi) {
           return cover_once(tiles_within(tiles, TileLevel::micro, midi), midi,
                             tiles.tiling().micro);
         });
}

TEST(Tiles, CoverAnyProblemExactlyOnceAtEveryLevel) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const TileProblem problem{random.integer(0, 90), random.integer(0, 90), random.integer(0, 200)};
    const TileCalculator tiles(problem, random_tiling(random));
    std::vector<Tile> macros;
    for (std::int64_t i = 0; i < tiles.count(TileLevel::macro); ++i) {
      macros.push_back(tiles.macro_tile(i));
      ASSERT_TRUE(inner_levels_cover_once(tiles, macros.back())) << seed;
    }
    ASSERT_TRUE(cover_once(macros, {0, 0, problem.m, problem.n}, tiles.tiling().macro)) << seed;

    std::int64_t depth = 0;
    for (std::int64_t i = 0; i < tiles.k_blocks(); ++i) {
      const KBlock block = tiles.k_block({.row = 3, .column = 5}, i, {1000, 1}, {7, 2});
      ASSERT_EQ(block.a_offset, 3000 + depth);
      ASSERT_EQ(block.b_offset, depth * 7 + 10);
      ASSERT_GT(block.depth, 0);
      depth += block.depth;
    }
    ASSERT_EQ(depth, problem.k);
  }
}

TEST(Tiles, MeetEdgeToEdgeInProblemsPastFourBillionElements) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const TileProblem problem{random.integer(1LL << 17, 1LL << 34),
                              random.integer(1 << 17, 1 << 27), 9};
    const TileCalculator tiles(problem, random_tiling(random));
    const std::int64_t count = tiles.count(TileLevel::macro);
    const std::int64_t across = tiles.grid(TileLevel::macro).n;
    EXPECT_EQ(TileCalculator::offset(tiles.macro_tile(0), {problem.n, 1}), 0);
    for (const std::int64_t i :
         {random.integer(0, count - 1), across - 1, count - across, count - 1}) {
      // Each tile ends where its neighbour, or the problem, does; so all of them leave no gap.
      const Tile tile = tiles.macro_tile(i);
      ASSERT_EQ(tile.column + tile.columns,
                (i + 1) % across == 0 ? problem.n : tiles.macro_tile(i + 1).column);
      ASSERT_EQ(tile.row + tile.rows,
                i + across >= count ? problem.m : tiles.macro_tile(i + across).row);
      ASSERT_EQ(TileCalculator::offset(tile, {problem.n, 1}), tile.row * problem.n + tile.column);
      ASSERT_TRUE(inner_levels_cover_once(tiles, tile)) << seed;
    }
  }
}

TEST(Tiles, ChosenOnesFitTheirTargetAndCoverTheLastMacroTile) {
  Random random(1);
  for (const char* name : {"x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "vulkan-plain",
                           "vulkan-coopmat", "vulkan-coopmat2"}) {
    for (int i = 0; i < 12; ++i) {
      const auto side = [&] { return random.integer(1, 1 << random.integer(0, 17)); };
      const TileCalculator tiles(find_target(name),
                                 {side(), side(), side(), random.pick({f32, f16})});
      EXPECT_TRUE(
          inner_levels_cover_once(tiles, tiles.macro_tile(tiles.count(TileLevel::macro) - 1)))
          << name << ": " << to_string(tiles.tiling());
    }
  }
}

TEST(Tiles, ThatDoNotNestOrFitAreRefused) {
  const TileProblem problem{100, 100, 100};
  EXPECT_TRUE(fails([&] { TileCalculator(problem, {{64, 64, 8}, {24, 32, 8}, {8, 8, 1}}); },
                    ErrorKind::input, {"nest", "24x32x8"}));
  EXPECT_TRUE(
      fails([&] { TileCalculator(problem, {{8, 8, 8}, {8, 8, 8}, {0, 8, 1}}); }, ErrorKind::input));
  const TileSize huge{1024, 1024, 1024};
  for (const char* name : {"x86-64-v3", "vulkan-plain"}) {
    EXPECT_TRUE(fails([&] { TileCalculator(find_target(name), problem, {huge, huge, huge}); },
                      ErrorKind::input));
  }
}

}  // namespace
}  // namespace andon::test
