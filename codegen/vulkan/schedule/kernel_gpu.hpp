// Each kernel picks one of the GPU's subgroup sizes and a budget of registers. Its scheduler and
// its emitter then see a GPU that has only those.
#pragma once

#include <optional>

#include "codegen/schedule.hpp"

namespace andon::codegen::vulkan {

/// What a kernel takes of the GPU.
struct GpuShare {
  SubgroupSize subgroup;
  bool matrices = false;  ///< Whether it may use the matrix units.
};

/// Nothing when the kernel takes the Target as it is.
std::optional<GpuShare> choose_share(const ScheduleRequest& request);
/// That of a tiled product that has not spilled.
std::optional<GpuShare> product_share(const GpuTarget& target);

GpuTarget narrowed_to(GpuTarget target, const std::optional<GpuShare>& share);

}  // namespace andon::codegen::vulkan
