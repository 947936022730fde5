#include <algorithm>

#include "codegen/planner/gpu_choices.hpp"
#include "ir/checked.hpp"

namespace andon::planner {

std::vector<GpuDispatch> fold_workgroups(const GpuTarget& target, std::int64_t workgroups) {
  // Shaders number the workgroups of one dispatch in 32 bits, the idle ones included.
  constexpr std::int64_t kMostInOneDispatch = std::int64_t{1} << 28;
  std::array<std::int64_t, 3> limits{};
  std::int64_t capacity = 1;
  for (std::size_t axis = 0; axis < limits.size(); ++axis) {
    limits[axis] = std::clamp<std::int64_t>(target.max_workgroups[axis], 1, kMostInOneDispatch);
    capacity = std::min(capacity * limits[axis], kMostInOneDispatch);
  }
  std::vector<GpuDispatch> dispatches;
  for (std::int64_t first = 0; first < workgroups; first += capacity) {
    const std::int64_t count = std::min(capacity, workgroups - first);
    const std::int64_t z = ir::ceil_div(count, limits[0] * limits[1]);
    const std::int64_t y = ir::ceil_div(count, limits[0] * z);
    const std::int64_t x = ir::ceil_div(count, y * z);
    dispatches.push_back({.groups = {static_cast<std::uint32_t>(x), static_cast<std::uint32_t>(y),
                                     static_cast<std::uint32_t>(z)},
                          .first = first,
                          .end = first + count});
  }
  return dispatches;
}

Schedule schedule_for_gpu(const ScheduleRequest& request) {
  const auto& body = request.kernel.body;
  if (std::holds_alternative<ir::MapBody>(body)) return schedule_gpu_map(request);
  if (std::holds_alternative<ir::ReduceBody>(body)) return schedule_gpu_reduce(request);
  if (std::holds_alternative<ir::ScanBody>(body)) return schedule_gpu_scan(request);
  if (std::holds_alternative<ir::MatmulBody>(body)) return schedule_gpu_matmul(request);
  return schedule_gpu_attention(request);
}

}  // namespace andon::planner
