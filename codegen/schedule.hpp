// How one kernel runs on one Target at given sizes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "andon/target.hpp"
#include "andon/tiles.hpp"
#include "ir/kernel/kernel.hpp"

namespace andon {
struct Tuning;
}

namespace andon::codegen {

// The decisions that only one backend's emitter understands.
namespace cpu {
struct CpuChoices;
}
namespace vulkan {
struct GpuChoices;
}

struct Schedule {
  std::string method;  ///< A few words for people: "packed", "rows in registers", "split K".
  /// For a map or a row program, m counts rows and n the elements along one.
  Tiling tiling{};
  /// Whether `index` values need 64 bits.
  bool wide_offsets = false;
  /// Memory in the plan's arena that the kernel uses while it runs, as for partial results.
  std::int64_t workspace_bytes = 0;
  /// A key for the choices that are compiled into the code. With the kernel, the Target and
  /// `wide_offsets` it decides that code. Over any sweep of a named size it takes at most eight
  /// values for one kernel, unless it is tuned.
  std::string variant;
  std::shared_ptr<const cpu::CpuChoices> cpu;
  std::shared_ptr<const vulkan::GpuChoices> gpu;
  std::shared_ptr<const Tuning> tuning{};  ///< Set if timing chose it. Only inspection reads it.
};

/// What a scheduler is asked. Schedulers are pure and quick, since they run for every step at every
/// new size. What can't fit the Target is a limit error that names the limit.
struct ScheduleRequest {
  const Target& target;
  const ir::Kernel& kernel;
  ir::Parameters parameters;
  bool wide_offsets = false;
  int threads = 1;
  std::optional<Tiling> forced;  ///< For a matmul kernel, these tiles or an error.
  /// On a GPU, how many steps to take from the usual schedule toward those with fewer registers.
  int spill_retries = 0;
};

/// A scheduler has nothing smaller to offer after this many.
inline constexpr int kMostSpillRetries = 6;

}  // namespace andon::codegen
