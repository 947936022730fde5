// What the schedulers conclude from a GPU's Target.
#pragma once

#include <algorithm>
#include <bit>

#include "andon/target.hpp"

namespace andon::codegen::vulkan {

/// Schedules are written for threads with these numbers of registers.
inline constexpr int kManyRegisters = 255;
inline constexpr int kEnoughRegisters = 128;
inline constexpr int kFewRegisters = 64;
inline constexpr int kFewestRegisters = 32;

/// The registers of each thread, in subgroups of `subgroup_size`.
inline int thread_registers(const GpuTarget& target) {
  for (const SubgroupSize& offered : target.subgroup_sizes) {
    if (offered.size == target.subgroup_size) return offered.registers;
  }
  // The Target doesn't say, as older saved descriptions don't.
  const bool large = target.subgroup_size >= 32 && target.shared_bytes >= 32 << 10;
  return large ? kManyRegisters : kFewRegisters;
}

inline bool has_many_registers(const GpuTarget& target) {
  return thread_registers(target) >= kManyRegisters;
}

/// Whether a subgroup's threads have as many registers in all as 32 with `kEnoughRegisters`.
/// Fragments are spread over the subgroup, so this says how many of them fit.
inline bool has_roomy_subgroups(const GpuTarget& target) {
  return thread_registers(target) * target.subgroup_size >= 32 * kEnoughRegisters;
}

/// Whether even the schedules for `kFewRegisters` are too large.
inline bool has_fewest_registers(const GpuTarget& target) {
  return thread_registers(target) < kFewRegisters;
}

/// Whether to keep loops rolled and tiles small, and not to prefetch. On a CPU, unrolled shaders
/// take seconds to compile and are no faster.
inline bool wants_compact_code(const GpuTarget& target) { return target.software; }

/// The largest workgroup whose size is a power of two.
inline int largest_workgroup(const GpuTarget& target) {
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::max(target.max_workgroup_threads, 1))));
}

}  // namespace andon::codegen::vulkan
