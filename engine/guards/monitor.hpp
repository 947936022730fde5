// The guards' entry point, which the engine calls after the kernels have run. It diagnoses tripped
// guards, makes the strict mode's checks, and then stops the call or logs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "andon/guard.hpp"
#include "codegen/pipeline.hpp"

namespace andon::engine {

/// The results of a run in which no buffer was reused, copied to the host.
struct Trace {
  std::shared_ptr<const codegen::SizedPlan> sized;
  /// One for each of the plan's buffers, in its node's type and shape.
  std::vector<Tensor> buffers;
  std::vector<std::uint32_t> status;
};

/// A call whose outputs have been computed, and whose inputs are still as the caller gave them.
struct FinishedCall {
  const ir::Graph& original;  ///< The graph as the user built it.
  const ir::Graph& prepared;  ///< The graph after the passes. Node ids refer to this one.
  const SizeValues& sizes;
  std::span<const Tensor> inputs;  ///< The inputs, weights and outputs may be on a device.
  std::span<const Tensor> weights;
  std::span<const Tensor> outputs;
  /// The guard nodes whose status words were set.
  std::span<const ir::NodeId> tripped;
  /// Runs the compiled kernels again and keeps their results. The nodes in `also` are stored too,
  /// which needs a new plan. It is empty on the reference device, which has no kernels and no
  /// status words.
  std::function<Trace(std::span<const ir::NodeId> also)> trace;
};

/// One executable's guards. Thread-safe.
class Monitor {
 public:
  explicit Monitor(const Options& options);
  ~Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  /// Called when a guard has tripped, and after every call in strict mode or on the reference
  /// device. A bad index throws an index error. Any other fault throws a GuardError or is logged,
  /// as the options say. After a false alarm it just returns.
  void examine(const FinishedCall& call);
  /// Stops the call or logs as `examine` does, for guards whose fault can't be searched for.
  void report_without_origin(const FinishedCall& call, std::string_view why);
  std::vector<GuardReport> reports() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace andon::engine
