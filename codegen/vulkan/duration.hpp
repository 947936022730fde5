// How long a kernel may keep a GPU busy, for splitting a long call into submissions.
#pragma once

#include "codegen/schedule.hpp"

namespace andon::codegen::vulkan {

/// In clocks. It errs on the long side, since too long a submission gets the GPU reset.
double estimate_clocks(const GpuTarget& target, const ir::Kernel& kernel, const Schedule& schedule,
                       ir::Parameters parameters);

}  // namespace andon::codegen::vulkan
