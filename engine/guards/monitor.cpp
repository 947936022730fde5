#include "engine/guards/monitor.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <new>
#include <set>
#include <utility>

#include "codegen/passes/masked_rows.hpp"
#include "engine/counters.hpp"
#include "engine/guards/report.hpp"
#include "engine/guards/reproducer.hpp"
#include "support/fork_gate.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using namespace guards;
using ir::GuardReason;
using ir::NodeId;

/// Guards are searched in increasing order of this. The user's own come first, and then the
/// outputs, whose search needs no new plan.
int search_order(GuardReason reason) {
  switch (reason) {
    case GuardReason::user: return 0;
    case GuardReason::output: return 1;
    case GuardReason::lost_nan: return 2;
    case GuardReason::made_inf: return 3;
    case GuardReason::index: return 4;
  }
  unhandled_enumerator();
}

/// The guards whose values must be searched for a bad element. A -Inf that was computed on a mask's
/// path matters only if it reaches an output, so the outputs downstream of it are searched in its
/// place; or if it may make a row look fully masked. The reference device sets no status, so there
/// every guard is searched.
std::vector<NodeId> guards_to_search(const FinishedCall& call) {
  const ir::Graph& graph = call.prepared;
  std::vector<bool> raised(graph.nodes.size(), !call.trace);
  std::vector<bool> downstream(graph.nodes.size());
  for (const NodeId id : call.tripped) {
    raised[id] = true;
    if (graph[id].guard.reason == GuardReason::made_inf) downstream[graph[id].operands[0]] = true;
  }
  std::vector<bool> fills_rows(graph.nodes.size());
  for (const codegen::MaskedRows& rows : codegen::find_masked_rows(graph)) {
    fills_rows[rows.product] = true;
  }
  std::vector<NodeId> guards;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (std::ranges::any_of(node.operands, [&](NodeId operand) { return downstream[operand]; })) {
      downstream[id] = true;
    }
    if (node.kind != ir::NodeKind::guard) continue;
    const GuardReason reason = node.guard.reason;
    if (reason == GuardReason::index) continue;
    if (reason == GuardReason::made_inf && !fills_rows[node.operands[0]]) continue;
    const bool lets_masks_out =
        reason == GuardReason::output && (node.guard.checks & ir::kNegativeInf) == 0;
    if (raised[id] || (lets_masks_out && downstream[id])) guards.push_back(id);
  }
  std::ranges::stable_sort(guards, {},
                           [&](NodeId id) { return search_order(graph[id].guard.reason); });
  return guards;
}

}  // namespace

struct Monitor::State {
  const Options options;
  ProbeCache probes{options};
  std::atomic<bool> weights_scanned{false};
  mutable std::mutex mutex{};
  /// What has been logged, and is not reported again: guard nodes, and in strict mode the nodes
  /// whose values were wrong.
  std::set<NodeId> reported{};
  std::vector<GuardReport> reports{};

  bool was_reported(NodeId id) const {
    const ForkGate gate;
    const std::scoped_lock lock(mutex);
    return reported.contains(id);
  }

  /// Throws the report or logs it, as the options say, after saving a reproducer if they ask for
  /// one.
  void act(const FinishedCall& call, NodeId id, GuardReport report) {
    if (options.action == GuardAction::log) {
      const ForkGate gate;
      const std::scoped_lock lock(mutex);
      if (!reported.insert(id).second) return;
    }
    if (!options.reproducer_dir.empty()) add_reproducer(call, report);
    if (options.action == GuardAction::stop) throw GuardError(std::move(report));
    log(LogLevel::warn, report.message);
    const ForkGate gate;
    const std::scoped_lock lock(mutex);
    reports.push_back(std::move(report));
  }

  /// A failure to save the reproducer is noted in the report, and does not replace it.
  void add_reproducer(const FinishedCall& call, GuardReport& report) const {
    try {
      report.reproducer = save_reproducer(call, options, report.message);
      report.message += cat("\n  replay it with: andon run ", report.reproducer);
    } catch (const std::exception& error) {
      report.message += cat("\n  no reproducer was saved: ", error.what());
    }
  }

  void check_guards(Replay& replay) {
    const FinishedCall& call = replay.call();
    std::vector<NodeId> guards = guards_to_search(call);
    std::erase_if(guards, [&](NodeId guard) { return was_reported(guard); });
    if (guards.empty()) return;

    const codegen::MaskPaths masks(call.prepared);
    bool counted = false;
    for (const NodeId guard : guards) {
      std::optional<GuardReport> report = investigate(replay, masks, guard);
      // Running the kernels again counts as a diagnosis, even if the alarm turns out to be false.
      const bool diagnosed = report || (replay.has_kernels() && replay.has_interpreter());
      if (diagnosed && !std::exchange(counted, true)) ++counters().diagnoses;
      if (report) act(call, guard, std::move(*report));
    }
  }

  static std::optional<GuardReport> investigate(Replay& replay, const codegen::MaskPaths& masks,
                                                NodeId guard) {
    std::optional<ElementValue> found;
    try {
      found = search(replay, masks, guard);
      if (!found) return std::nullopt;
      return report_fault(replay, guard, *found, diagnose(replay, masks, *found));
    } catch (const std::bad_alloc&) {
      return report_undiagnosed(replay, guard, found, "out of memory");
    } catch (const Error& error) {
      // The second run keeps every result, and so may run out of memory where the call did not. The
      // fault must still be reported.
      if (error.kind() != ErrorKind::out_of_memory && error.kind() != ErrorKind::limit) throw;
      return report_undiagnosed(replay, guard, found, error.what());
    }
  }

  void check_ports(Replay& replay, std::span<const NodeId> ports, std::span<const Tensor> tensors) {
    for (const ElementValue& found : scan_ports(replay.call().prepared, ports, tensors)) {
      const ChainLink link{found.element, found.value, found.value};
      const NodeId port = found.element.node;
      act(replay.call(), port, report_fault(replay, port, found, {&link, 1}));
    }
  }

  void check_strictly(Replay& replay) {
    const FinishedCall& call = replay.call();
    check_ports(replay, call.prepared.inputs, call.inputs);
    if (!weights_scanned) check_ports(replay, call.prepared.weights, call.weights);
    weights_scanned = true;
    if (!replay.has_kernels()) return;
    for (const Deviation& deviation : find_deviations(replay, options)) {
      act(call, deviation.element.node, report_deviation(replay, deviation));
    }
  }
};

Monitor::Monitor(const Options& options) : state_(new State{options}) {
  if (options.sample_rate < 1) {
    fail(ErrorKind::input, "sample_rate is ", options.sample_rate,
         ", and must be at least 1: strict guards check every sample_rate-th element");
  }
  if (!std::isfinite(options.epsilon) || options.epsilon < 0) {
    fail(ErrorKind::input, "epsilon is ", options.epsilon, ", and must be finite and at least 0");
  }
}

Monitor::~Monitor() = default;

void Monitor::examine(const FinishedCall& call) {
  Replay replay(call, state_->probes);
  // A gather with a bad index gives meaningless values, so bad indices are reported before anything
  // else.
  std::vector<NodeId> tripped(call.tripped.begin(), call.tripped.end());
  std::ranges::sort(tripped);
  for (const NodeId guard : tripped) {
    if (call.prepared[guard].guard.reason == GuardReason::index) check_indices(replay, guard);
  }
  state_->check_guards(replay);
  if (state_->options.guard == GuardMode::strict) state_->check_strictly(replay);
}

void Monitor::report_without_origin(const FinishedCall& call, std::string_view why) {
  for (const NodeId guard : call.tripped) {
    if (call.prepared[guard].guard.reason != GuardReason::index) continue;
    fail(ErrorKind::index, ir::describe(call.prepared.source_of(guard)),
         ": an index was out of range, and can't be named: ", why);
  }
  const Replay replay(call, state_->probes);
  for (const NodeId guard : guards_to_search(call)) {
    state_->act(call, guard, report_undiagnosed(replay, guard, std::nullopt, why));
  }
}

std::vector<GuardReport> Monitor::reports() const {
  const ForkGate gate;
  const std::scoped_lock lock(state_->mutex);
  return state_->reports;
}

}  // namespace andon::engine
