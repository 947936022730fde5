// The public tile calculator. The choice of a tiling, and whether one fits, are left to each
// backend.
#include "andon/tiles.hpp"

#include <algorithm>

#include "andon/target.hpp"
#include "codegen/cpu/backend.hpp"
#include "codegen/vulkan/backend.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

std::string text(const TileSize& size) { return cat(size.m, 'x', size.n, 'x', size.k); }

const TileSize& size_at(const Tiling& tiling, TileLevel level) {
  switch (level) {
    case TileLevel::macro: return tiling.macro;
    case TileLevel::midi: return tiling.midi;
    case TileLevel::micro: return tiling.micro;
  }
  unhandled_enumerator();
}

/// The size of what the tiles of `level` divide: a tile of the level above, or the problem.
TileSize size_above(const TileProblem& problem, const Tiling& tiling, TileLevel level) {
  switch (level) {
    case TileLevel::macro: return {problem.m, problem.n, problem.k};
    case TileLevel::midi: return tiling.macro;
    case TileLevel::micro: return tiling.midi;
  }
  unhandled_enumerator();
}

void check_problem(const TileProblem& problem) {
  if (std::min({problem.m, problem.n, problem.k, problem.batch}) < 0 || problem.threads < 1) {
    fail(ErrorKind::input, "tiles: the problem ", text({problem.m, problem.n, problem.k}),
         " needs sizes of at least 0 and at least one thread");
  }
}

void check_nesting(const Tiling& tiling) {
  const auto divides = [](const TileSize& inner, const TileSize& outer) {
    return std::min({inner.m, inner.n, inner.k, outer.m, outer.n, outer.k}) > 0 &&
           outer.m % inner.m == 0 && outer.n % inner.n == 0 && outer.k % inner.k == 0;
  };
  if (!divides(tiling.micro, tiling.midi) || !divides(tiling.midi, tiling.macro)) {
    fail(ErrorKind::input, "tiles: the levels of ", to_string(tiling),
         " don't nest: each size must be positive, and divide the one above it");
  }
}

[[noreturn]] void refuse_reference() {
  fail(ErrorKind::input, "tiles: the reference interpreter has none");
}

}  // namespace

std::string to_string(const Tiling& tiling) {
  return cat(text(tiling.macro), " / ", text(tiling.midi), " / ", text(tiling.micro));
}

Tiling choose_tiling(const Target& target, const TileProblem& problem) {
  check_problem(problem);
  switch (target.backend) {
    case Backend::cpu: return codegen::cpu::choose_tiling(target.cpu, problem);
    case Backend::vulkan: return codegen::vulkan::choose_tiling(target.gpu, problem);
    case Backend::reference: refuse_reference();
  }
  unhandled_enumerator();
}

TileCalculator::TileCalculator(const TileProblem& problem, const Tiling& tiling)
    : problem_(problem), tiling_(tiling) {
  check_problem(problem);
  check_nesting(tiling);
}

TileCalculator::TileCalculator(const Target& target, const TileProblem& problem,
                               const Tiling& tiling)
    : TileCalculator(problem, tiling) {
  switch (target.backend) {
    case Backend::cpu: codegen::cpu::check_tiling(target.cpu, problem, tiling); break;
    case Backend::vulkan: codegen::vulkan::check_tiling(target.gpu, problem, tiling); break;
    case Backend::reference: refuse_reference();
  }
}

TileCalculator::TileCalculator(const Target& target, const TileProblem& problem)
    : TileCalculator(target, problem, choose_tiling(target, problem)) {}

TileSize TileCalculator::grid(TileLevel level) const {
  const TileSize above = size_above(problem_, tiling_, level);
  const TileSize& size = size_at(tiling_, level);
  return {ceil_div(above.m, size.m), ceil_div(above.n, size.n), ceil_div(above.k, size.k)};
}

std::int64_t TileCalculator::count(TileLevel level) const {
  const TileSize tiles = grid(level);
  return checked_mul(tiles.m, tiles.n);
}

Tile TileCalculator::tile(TileLevel level, const Tile& parent, std::int64_t index) const {
  if (index < 0 || index >= count(level)) {
    fail(ErrorKind::input, "tiles: there is no tile ", index, " among ", count(level));
  }
  const TileSize& size = size_at(tiling_, level);
  const std::int64_t across = grid(level).n;
  const std::int64_t down = index / across * size.m;
  const std::int64_t along = index % across * size.n;
  Tile tile{.row = checked_add(parent.row, down),
            .column = checked_add(parent.column, along),
            .rows = std::clamp<std::int64_t>(parent.rows - down, 0, size.m),
            .columns = std::clamp<std::int64_t>(parent.columns - along, 0, size.n)};
  tile.boundary = tile.rows < size.m || tile.columns < size.n;
  return tile;
}

Tile TileCalculator::macro_tile(std::int64_t index) const {
  return tile(TileLevel::macro, {.rows = problem_.m, .columns = problem_.n}, index);
}

Tile TileCalculator::midi_tile(const Tile& macro, std::int64_t index) const {
  return tile(TileLevel::midi, macro, index);
}

Tile TileCalculator::micro_tile(const Tile& midi, std::int64_t index) const {
  return tile(TileLevel::micro, midi, index);
}

std::int64_t TileCalculator::offset(const Tile& tile, MatrixStrides strides) {
  return checked_add(checked_mul(tile.row, strides.row), checked_mul(tile.column, strides.column));
}

std::int64_t TileCalculator::k_blocks() const { return grid(TileLevel::macro).k; }

KBlock TileCalculator::k_block(const Tile& tile, std::int64_t index, MatrixStrides a,
                               MatrixStrides b) const {
  if (index < 0 || index >= k_blocks()) {
    fail(ErrorKind::input, "tiles: there is no K block ", index, " among ", k_blocks());
  }
  const std::int64_t start = index * tiling_.macro.k;
  return {.a_offset = offset({.row = tile.row, .column = start}, a),
          .b_offset = offset({.row = start, .column = tile.column}, b),
          .depth = std::min(tiling_.macro.k, problem_.k - start)};
}

}  // namespace andon
