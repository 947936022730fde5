// A realized GPU schedule: what the emitter compiles into the shaders, and what a launch passes to
// them at run time.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "codegen/schedule.hpp"
#include "codegen/vulkan/schedule/attention.hpp"
#include "codegen/vulkan/schedule/kernel_gpu.hpp"
#include "codegen/vulkan/schedule/map.hpp"
#include "codegen/vulkan/schedule/matmul.hpp"
#include "codegen/vulkan/schedule/ordering/scatter.hpp"
#include "codegen/vulkan/schedule/ordering/sort.hpp"
#include "codegen/vulkan/schedule/reduce.hpp"
#include "codegen/vulkan/schedule/scan.hpp"
#include "codegen/vulkan/schedule/streamed/matvec.hpp"
#include "ir/module/module.hpp"

namespace andon::codegen::vulkan {

/// One run of one of a kernel's shaders, over workgroups numbered from 0.
struct GpuPass {
  int shader = 0;  ///< An index into what `generate_shaders` gives.
  std::int64_t workgroups = 0;
  /// Whether it reads what earlier passes wrote, and so needs a barrier before it.
  bool waits = true;
};

struct GpuChoices {
  /// All that the emitter reads. Schedule::variant is derived from every field of it, so a number
  /// that changes from one size to the next belongs in `arguments` instead.
  std::variant<MapCode, ReduceCode, ScanCode, MatmulCode, AttentionCode, MatvecCode, ScatterCode,
               SortCode>
      code;
  std::vector<GpuPass> passes;  ///< In the order in which they run.
  /// Numbers that the shaders read at run time, such as the count of splits. They follow the
  /// kernel's parameters in the argument table, and each skeleton's Code names their slots.
  std::vector<std::int64_t> arguments;
  /// The emitter reads this too, and it is a part of the variant.
  std::optional<GpuShare> share{};
};

/// Wraps `choices` in a Schedule, and derives its variant.
Schedule make_schedule(const ScheduleRequest& request, std::string method, const Tiling& tiling,
                       std::int64_t workspace_bytes, GpuChoices choices);

/// Notes in a schedule that it was made for this share of the GPU.
Schedule with_share(Schedule schedule, const GpuShare& share);

/// Folds each pass's workgroups into three dimensions, within the Target's limit on each. A pass
/// takes one grid, unless it has no workgroups, or more than the product of the limits.
std::vector<ir::Grid> make_grids(const GpuTarget& target, std::span<const GpuPass> passes);

}  // namespace andon::codegen::vulkan
