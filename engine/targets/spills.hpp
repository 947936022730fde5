// Asks a Vulkan driver whether a schedule spills registers, and remembers the answer.
#pragma once

#include "codegen/sizing/sized_plan.hpp"

namespace andon::engine {

/// Empty if the driver of the device of that number doesn't report spills. The counter builds a
/// kernel's pipelines to learn its count, which then stays in the disk cache for that driver.
codegen::SpillCounter spill_counter(int device, const Target& target);

}  // namespace andon::engine
