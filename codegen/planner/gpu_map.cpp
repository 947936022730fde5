#include "codegen/planner/gpu_map.hpp"

#include <algorithm>
#include <bit>

#include "codegen/planner/gpu_access.hpp"
#include "codegen/planner/gpu_traffic.hpp"
#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

/// A tile's side spans a cache line, and is from one to two times kTileSide. Larger tiles measured
/// slower.
constexpr int kLineBytes = 128;
constexpr int kTileSide = 32;
/// Along a shorter axis, the cache gathers what a tile would.
constexpr int kShortestTileSide = 8;
/// A body with more loads than this has enough in flight without chunks.
constexpr std::size_t kMostEarlyLoads = 4;

const ir::Dim& extent_of(const ir::Kernel& kernel, int axis) {
  return kernel.extents[static_cast<std::size_t>(axis)];
}

int fitted(int side, const ir::Dim& extent) {
  if (!extent.is_constant() || extent.value >= side) return side;
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(extent.value)));
}

/// The major loads that are consecutive along `axis`, and would be scattered along the last.
std::vector<ir::ExprId> loads_across(const ir::Kernel& kernel, const Traffic& traffic,
                                     std::vector<ir::ExprId> loads, int axis) {
  std::erase_if(loads, [&](ir::ExprId id) {
    const std::vector<ir::Dim>& strides = kernel.access(id).strides;
    return !traffic.is_major(id) || !strides[static_cast<std::size_t>(axis)].is(1) ||
           !kernel.expr[id].varies_along(kernel.rank() - 1) || strides.back().is(1);
  });
  return loads;
}

std::int64_t tile_bytes(const ir::Kernel& kernel, const GpuMapChoices& choices) {
  std::int64_t cell = 0;
  for (const ir::ExprId id : choices.early_loads) {
    cell += kernel.expr[id].type == ir::Type::i64 ? 8 : 4;
  }
  return cell * choices.tile_columns * (choices.tile_rows + 1);
}

/// Sets up a tile, if some loads need one and it fits.
bool choose_tile(const GpuTarget& target, const ir::Kernel& kernel, const Traffic& traffic,
                 const std::vector<ir::ExprId>& loads, GpuMapChoices& choices) {
  const int last = kernel.rank() - 1;
  GpuMapChoices tiled;
  for (int axis = 0; axis < last; ++axis) {
    if (fitted(kTileSide, extent_of(kernel, axis)) < kShortestTileSide) continue;
    std::vector<ir::ExprId> across = loads_across(kernel, traffic, loads, axis);
    if (across.size() > tiled.early_loads.size()) {
      tiled.early_loads = std::move(across);
      tiled.tile_axis = axis;
    }
  }
  if (tiled.tile_axis < 0) return false;
  // An unaligned row of a tile shares its first and last sectors with other workgroups, and a
  // sector written in parts is dear. Rows twice as long halve their number.
  const int side = std::clamp(kLineBytes / traffic.element_bytes(), kTileSide, 2 * kTileSide);
  const bool aligned = traffic.dividing_lanes(last) * traffic.element_bytes() >= kWidestAccess;
  tiled.tile_rows = fitted(aligned ? side : kTileSide, extent_of(kernel, tiled.tile_axis));
  tiled.tile_columns = fitted(aligned ? side : 2 * side, extent_of(kernel, last));
  while (tile_bytes(kernel, tiled) > target.shared_bytes) {
    (tiled.tile_rows >= tiled.tile_columns ? tiled.tile_rows : tiled.tile_columns) /= 2;
    if (tiled.tile_rows < kShortestTileSide) return false;
  }
  if (tiled.tile_columns < kShortestTileSide) return false;
  tiled.lanes = traffic.dividing_lanes(last);
  tiled.tile_lanes = traffic.dividing_lanes(tiled.tile_axis);
  const int runs = tiled.tile_rows * tiled.tile_columns / std::max(tiled.lanes, tiled.tile_lanes);
  tiled.threads = std::min({runs, kUsualThreads, most_threads(target)});
  choices = std::move(tiled);
  return true;
}

/// Each thread keeps one widest access's worth of bytes in flight, in several chunks if it must.
void choose_chunks(const GpuTarget& target, const ir::Kernel& kernel, const Traffic& traffic,
                   std::vector<ir::ExprId> loads, GpuMapChoices& choices) {
  const int last = kernel.rank() - 1;
  const auto chunks_for = [&](int lanes) {
    const ir::Dim& extent = extent_of(kernel, last);
    const std::int64_t wanted = std::clamp(kWidestAccess / traffic.element_bytes() / lanes, 1, 8);
    return static_cast<int>(
        extent.is_constant() ? std::min(wanted, ir::ceil_div(extent.value, lanes)) : wanted);
  };
  std::erase_if(loads, [&](ir::ExprId id) { return !kernel.expr[id].varies_along(last); });
  choices.threads = std::min(kUsualThreads, most_threads(target));
  choices.lanes = traffic.lanes(last);
  if (chunks_for(choices.lanes) <= 1 || loads.size() > kMostEarlyLoads) return;
  choices.lanes = traffic.dividing_lanes(last);
  choices.chunks = chunks_for(choices.lanes);
  choices.early_loads = std::move(loads);
}

}  // namespace

Schedule schedule_gpu_map(const ScheduleRequest& request) {
  const ir::Kernel& kernel = request.kernel;
  const GpuTarget& target = request.target.gpu;
  const Traffic traffic(kernel);
  const auto loads = outermost_loads(kernel.expr, std::get<ir::MapBody>(kernel.body).body.effects);
  auto choices = std::make_shared<GpuMapChoices>();
  const bool tiled = choose_tile(target, kernel, traffic, loads, *choices);
  if (!tiled) choose_chunks(target, kernel, traffic, loads, *choices);

  std::int64_t rows = 1;  // Or rows of tiles.
  for (int axis = 0; axis + 1 < kernel.rank(); ++axis) {
    const std::int64_t extent = extent_of(kernel, axis).in(request.parameters);
    rows = ir::checked_mul(
        rows, axis == choices->tile_axis ? ir::ceil_div(extent, choices->tile_rows) : extent);
  }
  const std::int64_t columns = kernel.extents.back().in(request.parameters);
  const std::int64_t per_thread = std::int64_t{choices->lanes} * choices->chunks;

  Schedule schedule{.wide_offsets = request.wide_offsets};
  std::int64_t workgroups = 0;
  if (tiled) {
    const TileSize tile{choices->tile_rows, choices->tile_columns, 1};
    workgroups = ir::checked_mul(rows, ir::ceil_div(columns, tile.n));
    schedule.method = "through a shared tile";
    schedule.tiling = {tile, tile, {1, choices->lanes, 1}};
  } else {
    workgroups =
        ir::ceil_div(ir::checked_mul(rows, ir::ceil_div(columns, per_thread)), choices->threads);
    schedule.method = "direct";
    schedule.tiling = {{1, per_thread * choices->threads, 1},
                       {1, per_thread * std::min(choices->threads, target.subgroup_size), 1},
                       {1, per_thread, 1}};
  }
  schedule.variant = ir::cat(tiled ? "tile" : "direct", request.wide_offsets ? " wide" : "");
  choices->passes = {{.workgroups = workgroups}};
  schedule.gpu = std::move(choices);
  return schedule;
}

}  // namespace andon::planner
