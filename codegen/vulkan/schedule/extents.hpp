// Arithmetic on a kernel's extents that several schedulers need.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "codegen/schedule.hpp"
#include "support/checked.hpp"

namespace andon::codegen::vulkan {

/// The extent of `axis` at the request's sizes.
inline std::int64_t extent_at(const ScheduleRequest& request, int axis) {
  return request.kernel.extents[static_cast<std::size_t>(axis)].in(request.parameters);
}

/// The product of the extents before `axis`: a reduction's rows, or a product's batch.
inline std::int64_t count_before(const ScheduleRequest& request, int axis) {
  std::int64_t count = 1;
  for (int outer = 0; outer < axis; ++outer) count = checked_mul(count, extent_at(request, outer));
  return count;
}

inline bool has_constant_extents(const ir::Kernel& kernel) {
  return std::ranges::all_of(kernel.extents, &ir::Dim::is_constant);
}

/// The smallest power of two that is at least `count`, or at least `most` if that is less.
inline int power_of_two_for(std::int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most))));
}

}  // namespace andon::codegen::vulkan
