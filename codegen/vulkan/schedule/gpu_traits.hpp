// What the schedulers need to know about a GPU beyond what its Target states. These are guesses
// from the Target's fields, or figures measured on one device, and they belong only in this file.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "andon/target.hpp"

namespace andon::codegen::vulkan {

/// Whether each thread is likely to have about 256 registers. GPUs with narrow subgroups or little
/// shared memory have far fewer.
inline bool has_many_registers(const GpuTarget& target) {
  return target.subgroup_size >= 32 && target.shared_bytes >= 32 << 10;
}

/// Whether to keep loops rolled and tiles small, and not to prefetch. A driver that limits loop
/// iterations runs shaders on a CPU, where unrolled code takes seconds to compile and is no faster.
inline bool wants_compact_code(const GpuTarget& target) { return target.max_loop_iterations != 0; }

/// The largest workgroup whose size is a power of two.
inline int largest_workgroup(const GpuTarget& target) {
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::max(target.max_workgroup_threads, 1))));
}

/// Rough figures for one compute unit. They are an NVIDIA H100's, and stand in for every GPU's.
struct MachineModel {
  int cache_line_bytes = 128;
  std::int64_t registers = 64 << 10;
  /// A workgroup that is large enough to hide the cost of its launch, and small enough that several
  /// share a compute unit.
  int default_threads = 256;

  // The resident threads that keep a compute unit busy, for each kind of kernel.
  std::int64_t row_threads = 1024;
  std::int64_t skinny_matmul_threads = 480;
  std::int64_t attention_threads = 256;

  // Throughputs, per clock.
  double matrix_multiply_adds = 1400;
  double plain_multiply_adds = 128;
  double shared_bytes = 128;
  double cache_bytes = 48;
  double stored_results = 4;

  // Latencies, in clocks.
  double load_latency = 450;
  double workgroup_latency = 2500;
  double dispatch_latency = 5000;
};

inline MachineModel machine_model(const GpuTarget& /*target*/) { return {}; }

}  // namespace andon::codegen::vulkan
