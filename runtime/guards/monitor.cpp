#include "runtime/guards/monitor.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <new>
#include <set>
#include <utility>

#include "ir/strings.hpp"
#include "runtime/counters.hpp"
#include "runtime/guards/report.hpp"
#include "runtime/guards/reproducer.hpp"
#include "runtime/log.hpp"

namespace andon::runtime {
namespace {

using namespace guards;
using ir::GuardReason;
using ir::NodeId;

/// The guards whose values need a search. A -Inf that was made on a mask's path matters only if it
/// reaches an output, so that alarm goes to those outputs. With no kernels, every guard needs one.
std::vector<NodeId> alarms(const FinishedCall& call) {
  const ir::Graph& graph = call.prepared;
  std::vector<bool> raised(graph.nodes.size(), !call.trace);
  std::vector<bool> downstream(graph.nodes.size());
  for (const NodeId id : call.tripped) {
    raised[id] = true;
    if (graph[id].guard.reason == GuardReason::made_inf) downstream[graph[id].operands[0]] = true;
  }
  std::vector<NodeId> guards;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (std::ranges::any_of(node.operands, [&](NodeId operand) { return downstream[operand]; })) {
      downstream[id] = true;
    }
    if (node.kind != ir::NodeKind::guard) continue;
    const GuardReason reason = node.guard.reason;
    if (reason == GuardReason::made_inf || reason == GuardReason::index) continue;
    const bool lets_masks_out =
        reason == GuardReason::output && (node.guard.checks & ir::kNegativeInf) == 0;
    if (raised[id] || (lets_masks_out && downstream[id])) guards.push_back(id);
  }
  // The user's own guards come first, then the outputs, whose search needs no new plan.
  std::ranges::stable_sort(guards, {}, [&](NodeId id) { return graph[id].guard.reason; });
  return guards;
}

}  // namespace

struct Monitor::State {
  const Options options;
  std::atomic<bool> weights_scanned{false};
  mutable std::mutex mutex{};
  /// Guard nodes, and in strict mode the nodes whose values were checked.
  std::set<NodeId> reported{};
  std::vector<GuardReport> reports{};

  bool was_reported(NodeId id) const {
    const std::scoped_lock lock(mutex);
    return reported.contains(id);
  }

  void act(const FinishedCall& call, NodeId id, GuardReport report) {
    if (options.action == GuardAction::log) {
      const std::scoped_lock lock(mutex);
      if (!reported.insert(id).second) return;
    }
    if (!options.reproducer_dir.empty()) add_reproducer(call, report);
    if (options.action == GuardAction::stop) throw GuardError(std::move(report));
    log(LogLevel::warn, report.message);
    const std::scoped_lock lock(mutex);
    reports.push_back(std::move(report));
  }

  /// A failure to save must not hide the report.
  void add_reproducer(const FinishedCall& call, GuardReport& report) const {
    try {
      report.reproducer = save_reproducer(call, options, report.message);
      report.message += ir::cat("\n  replay it with: andon run ", report.reproducer);
    } catch (const std::exception& error) {
      report.message += ir::cat("\n  no reproducer was saved: ", error.what());
    }
  }

  void check_guards(Evidence& evidence) {
    const FinishedCall& call = evidence.call();
    std::vector<NodeId> guards = alarms(call);
    std::erase_if(guards, [&](NodeId guard) { return was_reported(guard); });
    if (guards.empty()) return;

    const planner::MaskPaths masks(call.prepared);
    bool counted = false;
    for (const NodeId guard : guards) {
      std::optional<GuardReport> report = investigate(evidence, masks, guard);
      // To run the kernels again is a diagnosis, even if it finds the alarm false.
      const bool diagnosed = report || (evidence.has_kernels() && evidence.probed());
      if (diagnosed && !std::exchange(counted, true)) ++counters().diagnoses;
      if (report) act(call, guard, std::move(*report));
    }
  }

  static std::optional<GuardReport> investigate(Evidence& evidence, const planner::MaskPaths& masks,
                                                NodeId guard) {
    std::optional<Sighting> seen;
    try {
      seen = search(evidence, masks, guard);
      if (!seen) return std::nullopt;
      return report_fault(evidence, guard, *seen, diagnose(evidence, masks, *seen));
    } catch (const std::bad_alloc&) {
      return report_undiagnosed(evidence, guard, seen, "out of memory");
    } catch (const Error& error) {
      // Keeping every result takes more than the call did, and the fault still has to be told.
      if (error.kind() != ErrorKind::out_of_memory && error.kind() != ErrorKind::limit) throw;
      return report_undiagnosed(evidence, guard, seen, error.what());
    }
  }

  void check_ports(Evidence& evidence, std::span<const NodeId> ports,
                   std::span<const Tensor> tensors) {
    for (const Sighting& seen : scan_ports(evidence.call().prepared, ports, tensors)) {
      const Link link{seen.element, seen.value, seen.value};
      const NodeId port = seen.element.node;
      act(evidence.call(), port, report_fault(evidence, port, seen, {&link, 1}));
    }
  }

  void check_strictly(Evidence& evidence) {
    const FinishedCall& call = evidence.call();
    check_ports(evidence, call.prepared.inputs, call.inputs);
    if (!weights_scanned) check_ports(evidence, call.prepared.weights, call.weights);
    weights_scanned = true;
    if (!evidence.has_kernels()) return;
    for (const Deviation& deviation : find_deviations(evidence, options)) {
      act(call, deviation.element.node, report_deviation(evidence, deviation));
    }
  }
};

Monitor::Monitor(const Options& options) : state_(new State{options}) {
  if (options.sample_rate < 1) {
    ir::fail(ErrorKind::input, "sample_rate is ", options.sample_rate,
             ", and must be at least 1: strict guards check every sample_rate-th element");
  }
  if (!std::isfinite(options.epsilon) || options.epsilon < 0) {
    ir::fail(ErrorKind::input, "epsilon is ", options.epsilon,
             ", and must be finite and at least 0");
  }
}

Monitor::~Monitor() = default;

void Monitor::examine(const FinishedCall& call) {
  Evidence evidence(call);
  // What a bad index loads is meaningless, so this comes before any other finding.
  std::vector<NodeId> tripped(call.tripped.begin(), call.tripped.end());
  std::ranges::sort(tripped);
  for (const NodeId guard : tripped) {
    if (call.prepared[guard].guard.reason == GuardReason::index) check_indices(evidence, guard);
  }
  state_->check_guards(evidence);
  if (state_->options.guard == GuardMode::strict) state_->check_strictly(evidence);
}

std::vector<GuardReport> Monitor::reports() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->reports;
}

}  // namespace andon::runtime
