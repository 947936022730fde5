// The CPU's scheduler for a matmul. Its counts of tiles and K blocks, and the sizes of its edge
// tiles, come from the tile calculator.
#include <algorithm>
#include <numeric>

#include "codegen/cpu/schedule/distance.hpp"
#include "codegen/cpu/schedule/lane_strides.hpp"
#include "codegen/cpu/schedule/matmul_realize.hpp"
#include "codegen/cpu/schedule/quantized.hpp"
#include "codegen/cpu/schedule/schedulers.hpp"
#include "codegen/cpu/schedule/tiling.hpp"
#include "codegen/long_sums.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// The K block of a skinny product of ordinary depth. A few rows of A this deep stay in L1.
constexpr std::int64_t kSkinnyDepth = 1024;

/// The transposed product is taken only when its estimate is below this fraction of the plain
/// one's.
constexpr double kSwapThreshold = 0.97;

/// How many threads there are for each macro tile, rounded down.
std::int64_t threads_per_tile(const TileProblem& problem, const TileCalculator& tiles) {
  const std::int64_t tasks = checked_mul(problem.batch, tiles.count(TileLevel::macro));
  return problem.threads / std::max<std::int64_t>(tasks, 1);
}

/// Splits K when there are too few macro tiles for the threads, and the depth is long enough to
/// repay the second phase. Gives the K blocks of one task, or 0 for no split.
std::int64_t choose_split(const TileProblem& problem, const TileCalculator& tiles) {
  const std::int64_t parts = threads_per_tile(problem, tiles);
  const std::int64_t block = tiles.tiling().macro.k;
  if (parts <= 1 || problem.k < 8 * block) return 0;
  return even_block(problem.k, ceil_div(problem.k, parts), block) / block;
}

/// Whether to inline the store hook into the microkernel. Over a short depth, passing the sums
/// through memory would be a large part of the work; over a long one it isn't worth the code.
bool has_light_store(const SizedKernel& sized, const ProductView& view) {
  constexpr std::int64_t kShortDepth = 256;
  constexpr int kLightCost = 4;
  const ir::Kernel& kernel = sized.kernel;
  const ir::Hook& store = std::get<ir::MatmulBody>(kernel.body).store;
  // A tail whose length is only known at run time needs masks, which 128-bit vectors lack.
  const bool has_cheap_tail = sized.lanes > 4 || sized.is_constant(view.columns);
  return sized.is_constant(view.depth) && sized.extent(view.depth) <= kShortDepth &&
         has_cheap_tail && ir::cost(kernel.expr, store) <= kLightCost &&
         count_scattered(kernel, store, view.columns, sized.lanes) == 0;
}

std::int64_t halved(std::int64_t size, std::int64_t multiple) {
  return round_up(ceil_div(size, 2), multiple);
}

}  // namespace

MatmulScheduler::MatmulScheduler(const SizedKernel& sized)
    : sized_(sized),
      batch_(sized.positions(ir::MatmulAxes(sized.kernel).m)),
      quantized_(quantized_matmul(sized)) {}

/// Whether this orientation may take a skinny method. Forced tiles rule that out.
bool MatmulScheduler::is_skinny(bool swapped) const {
  return !sized_.request.forced &&
         sized_.extent(ProductView(sized_.kernel, swapped).rows) <= kSkinnyRows;
}

/// The product as the tile calculator sees it, with the threads that this method can use.
TileProblem MatmulScheduler::problem(bool swapped, ProductMethod method) const {
  const ProductView view(sized_.kernel, swapped);
  const std::int64_t m = sized_.extent(view.rows);
  const double multiply_adds = sized_.volume(sized_.kernel.rank());
  // Register tiles do two vector multiply-adds a cycle. A skinny product is bound by reading B, at
  // about four cycles a vector. With its packing, AMX is about eight times as fast as vectors.
  const double cycles =
      method == ProductMethod::tiles
          ? multiply_adds / (takes_amx(sized_) ? 16 : 2) / sized_.lanes
          : multiply_adds / static_cast<double>(std::max<std::int64_t>(m, 1)) * 4 / sized_.lanes;
  return {.m = m,
          .n = sized_.extent(view.columns),
          .k = sized_.extent(view.depth),
          .operand = std::get<ir::MatmulBody>(sized_.kernel.body).operand,
          .batch = batch_,
          .threads = sized_.threads_for(cycles)};
}

const Orientation& MatmulScheduler::orientation(bool swapped) {
  std::optional<Orientation>& way = swapped ? swapped_ : straight_;
  if (way) return *way;
  return way.emplace(sized_, swapped, problem(swapped, ProductMethod::tiles));
}

double MatmulScheduler::weighted_cycles(bool swapped) {
  return (swapped ? 1 : kSwapThreshold) * orientation(swapped).cycles;
}

MatmulCandidate MatmulScheduler::skinny(bool swapped, ProductMethod method) const {
  const TileProblem product = problem(swapped, method);
  const std::int64_t rows = skinny_rows(sized_, ProductView(sized_.kernel, swapped).rows);
  const bool dots = method == ProductMethod::dots;
  // Dot products read each column of B from end to end, so a task needs only a few. Axpys read B
  // by rows, so a task is as wide as it can be while its sums stay in half of L1.
  const std::int64_t most = dots ? kSkinnyColumnMultiple : sized_.target.l1_bytes / 2 / 4 / rows;
  const std::int64_t shares = ceil_div(product.threads, std::max<std::int64_t>(batch_, 1));
  const std::int64_t columns =
      even_block(product.n, std::min(most, ceil_div(product.n, shares)), kSkinnyColumnMultiple);
  // A block of a long sum is one chain, or with dot products one in each lane.
  const std::int64_t chains = dots ? sized_.lanes : 1;
  const TileSize task{rows, columns, is_long_sum(product.k) ? chains * kChainTerms : kSkinnyDepth};
  const Tiling tiling{task, task, {rows, dots ? 1 : sized_.lanes, dots ? sized_.lanes : 1}};
  return {.method = method,
          .swapped = swapped,
          .tiling = tiling,
          .split_blocks = choose_split(product, TileCalculator(product, tiling))};
}

/// The best candidate with register tiles in this orientation.
MatmulCandidate MatmulScheduler::tiled(bool swapped) {
  const Orientation& way = orientation(swapped);
  if (const std::optional<Tiling>& forced = sized_.request.forced) {
    const TileCalculator checked(sized_.request.target, way.problem, *forced);
    return {.swapped = swapped, .b_source = way.b_source, .tiling = checked.tiling()};
  }
  return tiled(way, way.b_source, way.tile);
}

MatmulCandidate MatmulScheduler::tiled(const Orientation& way, OperandSource b_source,
                                       const RegisterTile& tile) const {
  // A transposition accesses memory along the rows' axis, so it wants whole cache lines of rows.
  const std::int64_t midi_rows = way.transposes_a || way.transposes_store
                                     ? std::lcm<std::int64_t>(tile.rows, kLineWords)
                                     : tile.rows;
  return tiled(way, b_source,
               tile_product(sized_.target, way.problem, tile, midi_rows,
                            b_source == OperandSource::packed, way.streams_b(b_source)));
}

MatmulCandidate MatmulScheduler::tiled(const Orientation& way, OperandSource b_source,
                                       const Tiling& tiling) const {
  const TileCalculator tiles(way.problem, tiling);
  return {.swapped = way.swapped,
          .b_source = b_source,
          .stores_from_registers =
              !way.tile.amx && tiles.k_blocks() <= 1 && has_light_store(sized_, way.view),
          .tiling = tiling,
          .split_blocks = choose_split(way.problem, tiles)};
}

MatmulCandidate MatmulScheduler::preferred() {
  if (sized_.request.forced) return tiled(false);
  if (quantized_) return *quantized_;
  for (const bool swapped : {false, true}) {
    if (!is_skinny(swapped)) continue;
    const ProductView view(sized_.kernel, swapped);
    const ProductMethod method = skinny_method(sized_, *view.b, view.depth, view.columns);
    // So short a dot product would leave most lanes empty.
    if (method == ProductMethod::dots && sized_.is_constant(view.depth) &&
        2 * sized_.extent(view.depth) <= sized_.lanes) {
      break;
    }
    return skinny(swapped, method);
  }
  return tiled(weighted_cycles(true) < weighted_cycles(false));
}

/// Adds the candidates that differ from `base` in the split, the store or one size of a tile.
void MatmulScheduler::add_neighbours(const MatmulCandidate& base,
                                     std::vector<MatmulCandidate>& all) {
  const TileProblem product = problem(base.swapped, base.method);
  const TileCalculator tiles(product, base.tiling);
  all.emplace_back(base).split_blocks = 0;
  if (product.threads > 1 && threads_per_tile(product, tiles) >= 1 && tiles.k_blocks() > 1) {
    all.emplace_back(base).split_blocks = ceil_div(tiles.k_blocks(), 2);
  }
  if (base.method != ProductMethod::tiles) return;

  all.emplace_back(base).stores_from_registers = false;
  const Orientation& way = orientation(base.swapped);
  for (std::int64_t vectors = 1; vectors < way.tile.vectors && !way.tile.amx; ++vectors) {
    all.push_back(tiled(way, base.b_source, register_tile(sized_.target, vectors * sized_.lanes)));
  }
  Tiling shorter = base.tiling;
  shorter.macro.m = halved(shorter.macro.m, shorter.midi.m);
  Tiling narrower = base.tiling;
  narrower.macro.n = narrower.midi.n = halved(narrower.macro.n, narrower.micro.n);
  Tiling shallower = base.tiling;
  shallower.macro.k = shallower.midi.k = halved(shallower.macro.k, kDepthMultiple);
  for (const Tiling& tiling : {shorter, narrower, shallower}) {
    all.push_back(tiled(way, base.b_source, tiling));
  }
}

std::vector<MatmulCandidate> MatmulScheduler::alternatives() {
  std::vector<MatmulCandidate> all;
  if (sized_.request.forced) return all;
  for (const bool swapped : {false, true}) {
    if (is_skinny(swapped)) {
      all.push_back(skinny(swapped, ProductMethod::dots));
      all.push_back(skinny(swapped, ProductMethod::axpys));
    }
    const Orientation& way = orientation(swapped);
    all.push_back(tiled(swapped));
    all.push_back(tiled(way, OperandSource::packed, way.tile));
    if (way.can_read_b_in_place) all.push_back(tiled(way, OperandSource::in_place, way.tile));
  }
  if (!quantized_) add_neighbours(preferred(), all);
  return all;
}

double MatmulScheduler::cost(const MatmulCandidate& candidate) {
  // Rules decide where a skinny or a quantised method applies. Otherwise the estimate ranks the two
  // orientations, and the rules rank the candidates within each.
  if (quantized_ || is_skinny(false) || is_skinny(true)) return distance(candidate, preferred());
  return weighted_cycles(candidate.swapped) * (1 + distance(candidate, tiled(candidate.swapped)));
}

Schedule MatmulScheduler::realize(const MatmulCandidate& candidate) {
  switch (candidate.method) {
    case ProductMethod::tiles:
      return realize_tiled_matmul(sized_, orientation(candidate.swapped), candidate);
    case ProductMethod::dots:
    case ProductMethod::axpys:
      return realize_skinny_matmul(sized_, problem(candidate.swapped, candidate.method), candidate);
    case ProductMethod::quantized: return realize_quantized_matmul(sized_, candidate);
  }
  unhandled_enumerator();
}

}  // namespace andon::codegen::cpu
