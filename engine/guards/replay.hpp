// Gives the diagnosis access to the intermediate values of a finished call. The call did not keep
// them, so it has to be run again; that is done only when they are first needed.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engine/guards/elements/element_interpreter.hpp"
#include "engine/guards/monitor.hpp"
#include "engine/guards/probe.hpp"

namespace andon::engine::guards {

class Replay {
 public:
  Replay(const FinishedCall& call, ProbeCache& probes)
      : call_(call), probes_(probes), sized_graph_(call.prepared, call.sizes) {}

  const FinishedCall& call() const { return call_; }
  const SizedGraph& sized_graph() const { return sized_graph_; }
  /// False on the reference device.
  bool has_kernels() const { return static_cast<bool>(call_.trace); }

  /// Every buffer of a second run of the call's kernels. Requires `has_kernels()`.
  const Trace& trace();
  /// An interpreter that reads every value that the call's kernels store from that second run.
  std::shared_ptr<ElementInterpreter> interpreter();
  /// Like `interpreter()`, but the device also stores the value of `id`, or of the node that it is
  /// a view of. That may need a new plan.
  std::shared_ptr<ElementInterpreter> interpreter_storing(ir::NodeId id);
  /// Like `interpreter()`, but the device also stores the intermediate values of the kernel that
  /// computes `id`. Null if there are none to add.
  std::shared_ptr<ElementInterpreter> unfused_interpreter(ir::NodeId id);
  /// Binds the results of the long reductions, scans and products that `id` depends on, where the
  /// call's kernels did not store them. One such element would take too long to interpret.
  void bind_long_results(ElementInterpreter& interpreter, ir::NodeId id) const;
  /// A probe of the values that `interpreter` sees.
  Probe probe(const ElementInterpreter& interpreter) const {
    return {probes_, interpreter, has_kernels()};
  }
  /// Whether `interpreter()` has been called, and so whether the call was run again for it.
  bool has_interpreter() const { return interpreter_ != nullptr; }

 private:
  std::shared_ptr<ElementInterpreter> interpreter_for(const Trace& trace) const;
  std::shared_ptr<ElementInterpreter> reference_interpreter() const;

  const FinishedCall& call_;
  ProbeCache& probes_;
  SizedGraph sized_graph_;
  std::optional<Trace> trace_;
  std::shared_ptr<ElementInterpreter> interpreter_;
};

}  // namespace andon::engine::guards
