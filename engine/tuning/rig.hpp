// Runs one kernel alone, under any schedule. It reads the executable's weights, and random values
// in place of every other buffer, so it never touches a caller's tensor or a call's guards.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codegen/sizing/build_module.hpp"
#include "runtime/backend.hpp"

namespace andon::engine {

struct TuningDevice {
  const Target& target;
  int number = -1;              ///< Of the Vulkan device, or -1.
  int threads = 1;              ///< For kernels on the CPU, and for compiling.
  std::vector<Tensor> weights;  ///< As the kernels read them: quantised ones are repacked.
};

/// Compiles kernels in parallel, for a Rig to load quickly as long as the result lives.
std::shared_ptr<const void> build_ahead(const TuningDevice& device,
                                        std::span<const codegen::CodeRequest> requests);

/// The range of a Rig's random values. Integers also stay within any axis that they may index.
struct ValueRange {
  float low = -1;
  float high = 1;
  std::int64_t integers = 1000;  ///< They count from 0 to below this.
};

class Rig {
 public:
  /// A schedule that is ready to run. It has a context of its own, so that its packed weights and
  /// its pipelines are freed with it.
  struct Loaded {
    std::unique_ptr<runtime::Context> context;
    std::unique_ptr<runtime::LoadedModule> module;
    int runs = 1;
  };

  /// For the plan's step numbered `step`. The arguments must outlive this. `sized` needs no
  /// schedules.
  Rig(const TuningDevice& device, const codegen::SizedPlan& sized, int step);

  /// Gives new values to all the buffers but weights and constants. Call it before any run.
  void fill(const ValueRange& range);

  /// Thread-safe. The module runs the kernel at least `runs` times, one after another.
  Loaded load(const codegen::Schedule& schedule, int runs) const;
  /// The bytes of weights that a module reads, of which it may hold a packed copy.
  std::int64_t weight_bytes() const { return weight_bytes_; }

  /// Runs the module, and gives the seconds for one run of the kernel.
  double time(const Loaded& loaded);
  /// Whether a guard tripped in the last run.
  bool tripped() const;
  /// What the written buffers hold before a run, and after one. Both are of rank 1, on the host.
  const std::vector<Tensor>& before() const { return before_; }
  std::vector<Tensor> results(const Loaded& loaded);

 private:
  int add_buffer(int planned, bool written);
  void add_layer(const ir::Step& other);

  const TuningDevice& device_;
  const codegen::SizedPlan& sized_;
  const ir::Step& step_;
  const Dims& parameters_;
  ir::Module module_;         ///< With its buffers, and no dispatches.
  std::vector<int> planned_;  ///< For each of the module's buffers, the plan's.
  /// The buffers of successive runs. In a model each layer has weights of its own, which have left
  /// the cache by the time that they are needed again. So the runs take those of equal steps in
  /// turn.
  std::vector<std::vector<ir::BufferUse>> layers_;
  std::vector<Tensor> weights_;
  std::int64_t weight_bytes_ = 0;

  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Tensor> output_memory_;  ///< All that each output spans.
  std::vector<Tensor> before_;
  std::vector<std::uint32_t> status_;
};

}  // namespace andon::engine
