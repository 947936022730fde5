// What happens after the kernels have run: diagnosis, strict checks, and the guard action.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "andon/guard.hpp"
#include "codegen/planner/planner.hpp"

namespace andon::runtime {

/// A run that kept everything, on the host.
struct Trace {
  std::shared_ptr<const planner::SizedPlan> sized;
  /// One for each of the plan's buffers, in its node's type and shape.
  std::vector<Tensor> buffers;
  std::vector<std::uint32_t> status;
};

/// A call whose outputs have been computed, and whose inputs are still as the caller gave them.
struct FinishedCall {
  const ir::Graph& original;  ///< As the user built it.
  const ir::Graph& prepared;  ///< What the plan was made from; node numbers refer to it.
  const SizeValues& sizes;
  std::span<const Tensor> inputs;  ///< These three may be on a device.
  std::span<const Tensor> weights;
  std::span<const Tensor> outputs;
  /// The guard nodes whose status words were set.
  std::span<const ir::NodeId> tripped;
  /// Runs the compiled kernels again and keeps their results. The nodes in `also` get buffers too,
  /// which costs a new plan. Empty on the reference device, which has no kernels and sets no
  /// status.
  std::function<Trace(std::span<const ir::NodeId> also)> trace;
};

/// One executable's guards. Thread-safe.
class Monitor {
 public:
  explicit Monitor(const Options& options);
  ~Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  /// Called when a guard tripped, and after every call in strict mode or on the reference device.
  /// Throws an index error or a GuardError, or logs, or returns when the alarm was a false one.
  void examine(const FinishedCall& call);
  std::vector<GuardReport> reports() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace andon::runtime
