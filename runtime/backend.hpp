// What the runtime asks of the CPU and of Vulkan.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "andon/tensor.hpp"
#include "codegen/planner/planner.hpp"

namespace andon::runtime {

struct Timings {
  bool per_step = false;  ///< Asks for `steps` too, which may slow the run.
  double device_seconds = 0;
  std::vector<double> steps;  ///< Seconds for each of the plan's.
};

/// One run. The tensors have been checked, match the plan's layouts, and no output overlaps another
/// tensor. For Vulkan each is on that device, or is row-major on the host and needs staging.
struct Call {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  /// The plan's status words, all zero. Those of the guards that trip become nonzero.
  std::span<std::uint32_t> status;
  std::byte* scratch_copy = nullptr;  ///< When set, gets the arena as the run left it.
  Timings* timings = nullptr;
};

/// A sized plan with its code ready. Many threads may run it at once. `run` returns when the
/// outputs are complete, and a repeated one allocates nothing.
class Launch {
 public:
  virtual ~Launch() = default;
  virtual void run(const Call& call) const = 0;
};

/// One executable's state on a device: its weights and constants, packed or uploaded once, and its
/// arenas, which all of its launches share. It outlives them. `prepare` is thread-safe.
class Program {
 public:
  virtual ~Program() = default;
  virtual std::unique_ptr<Launch> prepare(std::shared_ptr<const planner::SizedPlan> sized) = 0;
};

/// `weights` are in the graph's order, row-major, and on the host or on that device.
std::unique_ptr<Program> make_cpu_program(const Target& target, std::vector<Tensor> weights);
std::unique_ptr<Program> make_vulkan_program(int device, const Target& target,
                                             std::vector<Tensor> weights);

/// This machine's processor, and whether it can run code for `target`.
DeviceInfo cpu_device();
bool cpu_can_run(const CpuTarget& target);
/// ANDON_NUM_THREADS, or the cores that affinity and the container's quota allow.
int default_thread_count();

/// In the loader's order. Empty when there is no loader or driver, and `why_none` then says which.
std::vector<DeviceInfo> vulkan_devices(std::string* why_none = nullptr);
/// Opens a device. Gives its Target, less any matrix path that fails the self-test.
Target open_vulkan_device(int device);

}  // namespace andon::runtime
