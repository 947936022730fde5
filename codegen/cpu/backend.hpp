// All that the rest of the compiler asks of the backend for the CPU. None of it needs the device.
#pragma once

#include <string>

#include "codegen/schedule.hpp"
#include "ir/module/module.hpp"

namespace andon::codegen::cpu {

/// The cheapest of the kernel's candidate schedules.
Schedule schedule(const ScheduleRequest& request);

/// This backend's side of the public tile calculator. `check_tiling` is given levels that nest, and
/// throws an input error that names what doesn't fit.
Tiling choose_tiling(const CpuTarget& target, const TileProblem& problem);
void check_tiling(const CpuTarget& target, const TileProblem& problem, const Tiling& tiling);

/// All that decides the code that `emit` gives.
std::string code_key(const Target& target, const ir::Kernel& kernel, const Schedule& schedule);
/// Compiles a scheduled kernel. Thread-safe.
ir::Binary emit(const Target& target, const ir::Kernel& kernel, const Schedule& schedule);

/// Sets the `arguments` and the `work` of a dispatch that runs the kernel with these parameters.
void describe_dispatch(const Target& target, const ir::Kernel& kernel, const Schedule& schedule,
                       ir::Parameters parameters, ir::Dispatch& dispatch);

}  // namespace andon::codegen::cpu
