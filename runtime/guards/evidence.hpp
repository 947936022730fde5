// What is known of a finished call. Each part is gathered when it is first needed, since that
// means running the call again.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "runtime/guards/monitor.hpp"
#include "runtime/guards/probe.hpp"

namespace andon::runtime::guards {

class Evidence {
 public:
  explicit Evidence(const FinishedCall& call) : call_(call), geometry_(call.prepared, call.sizes) {}

  const FinishedCall& call() const { return call_; }
  const Geometry& geometry() const { return geometry_; }
  bool has_kernels() const { return static_cast<bool>(call_.trace); }

  /// The results of the kernels. Only with `has_kernels`.
  const Trace& trace();
  /// Holds every value that the call's kernels store.
  std::shared_ptr<Probe> probe();
  /// Holds the value of `id`, or of what it is a view of, too. That may take a new plan.
  std::shared_ptr<Probe> probe_holding(ir::NodeId id);
  /// Holds what is fused into the kernel that computes `id` too. Null when that adds nothing.
  std::shared_ptr<Probe> probe_unfused(ir::NodeId id);
  /// Whether a probe was asked for.
  bool probed() const { return probe_ != nullptr; }

 private:
  std::shared_ptr<Probe> probe_of(const Trace& trace) const;
  std::shared_ptr<Probe> interpreted() const;

  const FinishedCall& call_;
  Geometry geometry_;
  std::optional<Trace> trace_;
  std::shared_ptr<Probe> probe_;
};

}  // namespace andon::runtime::guards
