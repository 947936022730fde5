#include "codegen/vulkan/schedule/choices.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "support/checked.hpp"
#include "support/fields.hpp"

namespace andon::codegen::vulkan {

Schedule make_schedule(const ScheduleRequest& request, std::string method, const Tiling& tiling,
                       std::int64_t workspace_bytes, GpuChoices choices) {
  Schedule schedule{.method = std::move(method),
                    .tiling = tiling,
                    .wide_offsets = request.wide_offsets,
                    .workspace_bytes = workspace_bytes,
                    .variant = key_of(choices.code, request.wide_offsets)};
  schedule.gpu = std::make_shared<const GpuChoices>(std::move(choices));
  return schedule;
}

Schedule with_share(Schedule schedule, const GpuShare& share) {
  // The emitter doesn't read the budget, so two budgets that give the same code share it.
  schedule.variant += key_of(share.subgroup.size, share.matrices);
  auto choices = std::make_shared<GpuChoices>(*schedule.gpu);
  choices->share = share;
  schedule.gpu = std::move(choices);
  return schedule;
}

std::vector<ir::Grid> make_grids(const GpuTarget& target, std::span<const GpuPass> passes) {
  // A shader numbers a grid's workgroups in 32 bits, including the idle ones that pad it.
  constexpr std::int64_t kMostInOneGrid = std::int64_t{1} << 28;
  std::array<std::int64_t, 3> limits{};
  std::int64_t capacity = 1;
  for (std::size_t axis = 0; axis < limits.size(); ++axis) {
    limits[axis] = std::clamp<std::int64_t>(target.max_workgroups[axis], 1, kMostInOneGrid);
    capacity = std::min(capacity * limits[axis], kMostInOneGrid);
  }
  std::vector<ir::Grid> grids;
  for (int index = 0; const GpuPass& pass : passes) {
    for (std::int64_t first = 0; first < pass.workgroups; first += capacity) {
      const std::int64_t count = std::min(capacity, pass.workgroups - first);
      const std::int64_t z = ceil_div(count, limits[0] * limits[1]);
      const std::int64_t y = ceil_div(count, limits[0] * z);
      const std::int64_t x = ceil_div(count, y * z);
      const std::array groups{static_cast<std::uint32_t>(x), static_cast<std::uint32_t>(y),
                              static_cast<std::uint32_t>(z)};
      const bool waits = pass.waits && !grids.empty() && first == 0;
      grids.push_back({pass.shader, index, waits, groups, first, first + count});
    }
    ++index;
  }
  return grids;
}

}  // namespace andon::codegen::vulkan
