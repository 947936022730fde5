// The tile calculator: how a product is cut into three nested levels of tiles.
#pragma once

#include <cstdint>
#include <string>

#include "andon/dtype.hpp"

namespace andon {

struct Target;

/// Rows, columns and depth.
struct TileSize {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  bool operator==(const TileSize&) const = default;
};

/// The tile size at each level.
///
/// | level | CPU | GPU |
/// | macro | cache block, the unit of threading | workgroup tile |
/// | midi | L1 panel | subgroup tile |
/// | micro | register tile | matrix fragment, or one thread's block |
struct Tiling {
  TileSize macro;
  TileSize midi;
  TileSize micro;
  bool operator==(const Tiling&) const = default;
};
std::string to_string(const Tiling& tiling);

/// `batch` products of an m x k by a k x n matrix.
struct TileProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DType operand = f32;
  std::int64_t batch = 1;
  int threads = 1;  ///< On the CPU.
};

enum class TileLevel : std::uint8_t { macro, midi, micro };

/// A rectangle of the result, cut off at the problem's edge. One wholly outside has no elements.
struct Tile {
  std::int64_t row = 0;
  std::int64_t column = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool boundary = false;  ///< It is smaller than its level's full size.
  bool operator==(const Tile&) const = default;
};

struct MatrixStrides {
  std::int64_t row = 0;
  std::int64_t column = 1;
};

/// Where one K block of a tile starts in A and in B, in elements, and its depth after the edge
/// has cut it off.
struct KBlock {
  std::int64_t a_offset = 0;
  std::int64_t b_offset = 0;
  std::int64_t depth = 0;
};

/// The tiling that the planner takes for a general product on `target`.
Tiling choose_tiling(const Target& target, const TileProblem& problem);

/// Answers questions about one tiling of one problem. Tiles are numbered in row-major order
/// within the tile of the level above.
class TileCalculator {
 public:
  /// An error when the levels don't nest.
  TileCalculator(const TileProblem& problem, const Tiling& tiling);
  /// Also an error when the tiling doesn't fit `target`.
  TileCalculator(const Target& target, const TileProblem& problem, const Tiling& tiling);
  TileCalculator(const Target& target, const TileProblem& problem);

  const Tiling& tiling() const { return tiling_; }
  /// How many tiles of `level` lie along each axis of the level above, or of the problem.
  TileSize grid(TileLevel level) const;
  std::int64_t count(TileLevel level) const;
  Tile macro_tile(std::int64_t index) const;
  Tile midi_tile(const Tile& macro, std::int64_t index) const;
  Tile micro_tile(const Tile& midi, std::int64_t index) const;

  /// The linear offset of a tile's first element.
  static std::int64_t offset(const Tile& tile, MatrixStrides strides);
  std::int64_t k_blocks() const;
  KBlock k_block(const Tile& tile, std::int64_t index, MatrixStrides a, MatrixStrides b) const;

 private:
  Tile tile(TileLevel level, const Tile& parent, std::int64_t index) const;
  TileProblem problem_;
  Tiling tiling_;
};

}  // namespace andon
