#include "codegen/vulkan/schedule/map.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/vulkan/schedule/access.hpp"
#include "codegen/vulkan/schedule/choices.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"
#include "codegen/vulkan/schedule/traffic.hpp"
#include "support/checked.hpp"

namespace andon::codegen::vulkan {
namespace {

/// A tile's side is as many elements as fill a cache line, but at least this many and at most twice
/// as many. Larger tiles measured slower.
constexpr int kTileSide = 32;
/// Along a shorter axis than this, the cache coalesces the accesses as well as a tile would.
constexpr int kShortestTileSide = 8;
/// A body with more loads than this has enough of them in flight with one chunk for each thread.
constexpr int kMostPrefetchedLoads = 4;

class MapScheduler final : public Scheduler<MapCandidate> {
 public:
  explicit MapScheduler(const ScheduleRequest& request)
      : request_(request),
        target_(request.target.gpu),
        kernel_(request.kernel),
        last_(kernel_.rank() - 1),
        traffic_(kernel_),
        loads_(outermost_loads(kernel_.expr, std::get<ir::MapBody>(kernel_.body).body.effects)),
        threads_(std::min(target_.unit.default_threads, largest_workgroup(target_))),
        pieces_(find_pieces(kernel_, request.parameters)) {}

  std::vector<MapCandidate> candidates() const override {
    std::vector<MapCandidate> list{cheapest()};
    for (const int side : {kTileSide / 2, kTileSide, 2 * kTileSide}) {
      if (const auto candidate = tiled(side)) add_if_new(list, *candidate);
    }
    if (const auto pieces = by_pieces()) add_if_new(list, *pieces);
    for (const int threads : {threads_, threads_ / 2, threads_ * 2}) {
      if (threads < 1 || threads > largest_workgroup(target_)) continue;
      add_if_new(list, one_chunk(threads));
      if (const auto chunked = several_chunks(threads)) add_if_new(list, *chunked);
    }
    return list;
  }

  MapCandidate cheapest() const override {
    const std::optional<MapCandidate> pieces = by_pieces();
    if (pieces && pieces_->code.count > kFewPieces) return *pieces;
    if (const auto candidate = tiled()) return *candidate;
    // With a few pieces, all that is gained is wide loads where the predicates differ by lane.
    if (pieces && pieces_->code.axis == last_ && pieces->lanes > 1) return *pieces;
    if (const auto candidate = several_chunks(threads_)) return *candidate;
    return one_chunk(threads_);
  }

  Schedule realize(const MapCandidate& candidate) && override {
    const std::optional<TransposeTile>& tile = candidate.tile;
    std::int64_t rows = 1;  // With a tile, this counts rows of tiles.
    for (int axis = 0; axis < last_; ++axis) {
      const std::int64_t size = extent(axis).in(request_.parameters);
      rows = checked_mul(rows, tile && axis == tile->axis ? ceil_div(size, tile->rows) : size);
    }
    const std::int64_t columns = extent(last_).in(request_.parameters);

    if (tile) {
      const TileSize size{tile->rows, tile->columns, 1};
      return make_schedule(
          request_, "through a shared tile", {size, size, {1, candidate.lanes, 1}},
          /*workspace_bytes=*/0,
          {.code = MapCode{candidate, transposed_loads(tile->axis)},
           .passes = {{.workgroups = checked_mul(rows, ceil_div(columns, size.n))}}});
    }
    const std::int64_t per_thread = std::int64_t{candidate.lanes} * candidate.chunks;
    const std::int64_t threads = checked_mul(rows, ceil_div(columns, per_thread));
    const Tiling tiling{{1, per_thread * candidate.threads, 1},
                        {1, per_thread * std::min(candidate.threads, target_.subgroup_size), 1},
                        {1, per_thread, 1}};
    MapCode code{candidate};
    if (candidate.chunks > 1) {
      code.prefetched_loads = std::move(loads_);
      std::erase_if(code.prefetched_loads, [&](ir::ExprId id) { return !varies_along_row(id); });
    }
    GpuChoices choices{.passes = {{.workgroups = ceil_div(threads, candidate.threads)}}};
    if (candidate.by_pieces && pieces_) {
      code.pieces = std::move(pieces_->code);
      choices.arguments = std::move(pieces_->table);
    }
    choices.code = std::move(code);
    return make_schedule(request_, candidate.by_pieces ? "piece by piece" : "direct", tiling,
                         /*workspace_bytes=*/0, std::move(choices));
  }

 private:
  const ir::Dim& extent(int axis) const { return kernel_.extents[static_cast<std::size_t>(axis)]; }
  bool varies_along_row(ir::ExprId id) const { return kernel_.expr[id].varies_along(last_); }

  /// `side`, or a smaller power of two if that covers the whole axis.
  int fit_side(int side, int axis) const {
    if (!extent(axis).is_constant() || extent(axis).value >= side) return side;
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(extent(axis).value)));
  }

  /// The major loads that are contiguous along `axis`, and strided along the last axis.
  std::vector<ir::ExprId> transposed_loads(int axis) const {
    std::vector<ir::ExprId> loads;
    for (const ir::ExprId id : loads_) {
      const std::vector<ir::Dim>& strides = kernel_.access(id).strides;
      if (traffic_.is_major(id) && strides[static_cast<std::size_t>(axis)].is(1) &&
          varies_along_row(id) && !strides.back().is(1)) {
        loads.push_back(id);
      }
    }
    return loads;
  }

  /// Empty when no load needs a tile, or when none fits shared memory. With no `square`, the
  /// traffic decides the tile's sides.
  std::optional<MapCandidate> tiled(std::optional<int> square = {}) const {
    TransposeTile tile;
    std::vector<ir::ExprId> loads;
    for (int axis = 0; axis < last_; ++axis) {
      if (fit_side(kTileSide, axis) < kShortestTileSide) continue;
      if (auto along_axis = transposed_loads(axis); along_axis.size() > loads.size()) {
        loads = std::move(along_axis);
        tile.axis = axis;
      }
    }
    if (loads.empty()) return std::nullopt;

    const int line = target_.unit.cache_line_bytes / traffic_.element_bytes();
    const int side = std::clamp(line, kTileSide, 2 * kTileSide);
    const int lanes = traffic_.dividing_lanes(last_);
    // An unaligned row of a tile shares its first and last memory sectors with other workgroups,
    // and a partly written sector is expensive. Rows that are twice as long make half as many.
    const bool aligned = lanes * traffic_.element_bytes() >= kWidestAccess;
    tile.rows = fit_side(square.value_or(aligned ? side : kTileSide), tile.axis);
    tile.columns = fit_side(square.value_or(aligned ? side : 2 * side), last_);

    std::int64_t position_bytes = 0;
    for (const ir::ExprId id : loads) position_bytes += value_bytes(kernel_.expr[id].type);
    while (position_bytes * tile.columns * tile.pitch() > target_.shared_bytes) {
      (tile.rows >= tile.columns ? tile.rows : tile.columns) /= 2;
      if (tile.rows < kShortestTileSide) return std::nullopt;
    }
    if (tile.columns < kShortestTileSide) return std::nullopt;
    tile.lanes = traffic_.dividing_lanes(tile.axis);
    const int runs = tile.rows * tile.columns / std::max(lanes, tile.lanes);
    return MapCandidate{.threads = std::min(runs, threads_), .lanes = lanes, .tile = tile};
  }

  std::optional<MapCandidate> by_pieces() const {
    if (!pieces_) return std::nullopt;
    std::int64_t lanes = Traffic(pieces_->bodies.kernel).dividing_lanes(last_);
    // A run must lie within one piece.
    if (pieces_->code.axis == last_) lanes = std::gcd(lanes, pieces_->alignment);
    return MapCandidate{.threads = threads_, .lanes = static_cast<int>(lanes), .by_pieces = true};
  }

  MapCandidate one_chunk(int threads) const {
    return {.threads = threads, .lanes = traffic_.lanes(last_)};
  }

  /// Each thread should have as many bytes in flight as the widest access moves. Where alignment
  /// allows only narrower accesses, it takes several chunks. Empty when one chunk is enough.
  std::optional<MapCandidate> several_chunks(int threads) const {
    const auto chunks_for = [&](int lanes) {
      const ir::Dim& columns = extent(last_);
      const std::int64_t wanted =
          std::clamp(kWidestAccess / traffic_.element_bytes() / lanes, 1, 8);
      return static_cast<int>(
          columns.is_constant() ? std::min(wanted, ceil_div(columns.value, lanes)) : wanted);
    };
    const auto loads =
        std::ranges::count_if(loads_, [&](ir::ExprId id) { return varies_along_row(id); });
    if (chunks_for(traffic_.lanes(last_)) <= 1 || loads > kMostPrefetchedLoads) return std::nullopt;
    const int lanes = traffic_.dividing_lanes(last_);
    return MapCandidate{.threads = threads, .lanes = lanes, .chunks = chunks_for(lanes)};
  }

  const ScheduleRequest& request_;
  const GpuTarget& target_;
  const ir::Kernel& kernel_;
  int last_;
  Traffic traffic_;
  std::vector<ir::ExprId> loads_;
  int threads_;
  std::optional<Pieces> pieces_;
};

}  // namespace

std::unique_ptr<Scheduler<MapCandidate>> map_scheduler(const ScheduleRequest& request) {
  return std::make_unique<MapScheduler>(request);
}

}  // namespace andon::codegen::vulkan
