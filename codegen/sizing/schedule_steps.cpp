// Asks the backend for each step's schedule, after deciding how wide its offsets must be.
#include <algorithm>
#include <cmath>
#include <map>

#include "andon/error.hpp"
#include "codegen/backend.hpp"
#include "codegen/sizing/sized_plan.hpp"
#include "support/match.hpp"

namespace andon::codegen {
namespace {

using ir::Form;
using ir::Kernel;
using ir::Parameters;

/// Indices below this may be 32 bits wide. It is half of the signed range, since a skeleton also
/// forms the indices of its padding.
constexpr double kNarrowLimit = 0x1p30;

double magnitude(std::int64_t value) { return std::abs(static_cast<double>(value)); }

/// The axis that a kernel sums over, which may be empty when there is still something to store.
/// -1 when there is none.
int summed_axis(const Kernel& kernel, Parameters parameters) {
  return match(
      kernel.body, [](const ir::MapBody&) { return -1; }, [](const ir::ScanBody&) { return -1; },
      [&](const ir::ReduceBody& rows) {
        return rows.per_row.effects.empty() ? -1 : kernel.rank() - 1;
      },
      [&](const ir::MatmulBody&) { return ir::MatmulAxes(kernel).k; },
      [&](const ir::AttentionBody&) { return ir::AttentionAxes(kernel).key; },
      [](const ir::MatvecBody&) { return -1; }, [](const ir::SortBody&) { return -1; },
      [&](const ir::ScatterBody& body) {
        // With no targets, the sources' indices must still be found to be out of range.
        const ir::SourceTargetAxes axes(kernel);
        const bool has_sources = kernel.extents[axes.source].in(parameters) > 0;
        return has_sources || body.initial.value == ir::kNoExpr ? axes.target : axes.source;
      });
}

/// A skeleton numbers its work by the product of the extents of this many leading axes.
int numbered_axes(const Kernel& kernel) {
  return match(
      kernel.body, [&](const ir::MapBody&) { return kernel.rank(); },
      [&](const ir::ScanBody&) { return kernel.rank(); },
      [&](const ir::ReduceBody&) { return kernel.rank(); },
      [&](const ir::MatmulBody&) { return ir::MatmulAxes(kernel).k; },
      [&](const ir::AttentionBody&) { return ir::AttentionAxes(kernel).key; },
      [](const ir::MatvecBody&) { return 1; },
      [&](const ir::ScatterBody&) { return ir::SourceTargetAxes(kernel).target; },
      [&](const ir::SortBody&) { return ir::SourceTargetAxes(kernel).target; });
}

bool is_idle(const Kernel& kernel, Parameters parameters) {
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (axis != summed_axis(kernel, parameters) && kernel.extents[axis].in(parameters) == 0)
      return true;
  }
  return false;
}

/// A bound on the magnitude of an index instruction's value, given `bounds` on the earlier ones.
double index_bound(const Kernel& kernel, Parameters parameters, const ir::Instr& instr,
                   const std::vector<double>& bounds) {
  if (instr.form == Form::constant) return magnitude(instr.number.integer);
  if (instr.form == Form::parameter) return magnitude(parameters[instr.slot]);
  if (instr.form == Form::coordinate) return magnitude(kernel.extents[instr.slot].in(parameters));
  // A cast gives a gather's index, which is then clamped by a minimum. Counting the cast as 0 makes
  // that minimum's bound, a + b, equal to the limit that it clamps to.
  if (instr.op == ir::ScalarOp::cast) return 0;
  if (instr.op == ir::ScalarOp::where)
    return std::max(bounds[instr.args[1]], bounds[instr.args[2]]);
  const double a = bounds[instr.args[0]];
  const double b = bounds[instr.args[1]];
  if (instr.op == ir::ScalarOp::quotient) return a / std::max(b, 1.0);
  return instr.op == ir::ScalarOp::mul ? a * b : a + b;
}

bool needs_wide_offsets(const Kernel& kernel, Parameters parameters) {
  const int numbered = numbered_axes(kernel);
  double largest = 1;
  for (int axis = 0; axis < numbered; ++axis) {
    largest *= std::max(1.0, magnitude(kernel.extents[axis].in(parameters)));
  }
  for (const ir::Dim& extent : kernel.extents) {
    largest = std::max(largest, magnitude(extent.in(parameters)));
  }
  for (const std::int64_t value : parameters) largest = std::max(largest, magnitude(value));
  if (const auto* attention = std::get_if<ir::AttentionBody>(&kernel.body)) {
    largest = std::max(largest, magnitude(attention->causal_offset.value_or(ir::Dim{}).value));
  }

  std::vector<double> bounds(kernel.expr.instrs.size());
  for (ir::ExprId id = 0; id < kernel.expr.size(); ++id) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.type == ir::Type::index) bounds[id] = index_bound(kernel, parameters, instr, bounds);
    largest = std::max(largest, bounds[id]);
    if (instr.form != Form::load && instr.form != Form::store) continue;
    const ir::Access& access = kernel.access(id);
    double reach = magnitude(access.offset.in(parameters));
    if (instr.offset() != ir::kNoExpr) reach += bounds[instr.offset()];
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      reach += magnitude(access.strides[axis].in(parameters)) *
               std::max(1.0, magnitude(kernel.extents[axis].in(parameters)) - 1);
    }
    // The offset must fit in bytes too, since a backend may scale it before widening it. Halving it
    // lets a byte offset use the whole signed range.
    largest = std::max(largest, reach * size_of(kernel.buffer(id).dtype) / 2);
  }
  return largest >= kNarrowLimit;
}

/// The first of ever smaller schedules that doesn't spill, or else the one that spills least.
DefaultSchedule schedule_without_spills(ScheduleRequest request, const SpillCounter& count_spills) {
  const auto schedule = backend_for(request.target).schedule;
  Schedule best = schedule(request);
  int best_retries = 0;
  std::int64_t fewest = count_spills(request.kernel, best);
  while (fewest > 0 && request.spill_retries++ < kMostSpillRetries) {
    Schedule smaller;
    try {
      smaller = schedule(request);
    } catch (const Error& error) {
      // Narrower subgroups have tighter limits, and a kernel that spills still runs.
      if (error.kind() != ErrorKind::limit) throw;
      continue;
    }
    if (const std::int64_t spills = count_spills(request.kernel, smaller); spills < fewest) {
      fewest = spills;
      best = std::move(smaller);
      best_retries = request.spill_retries;
    }
  }
  request.spill_retries = best_retries;
  return {request, std::move(best)};
}

}  // namespace

std::optional<DefaultSchedule> default_schedule(const Kernel& kernel, Parameters parameters,
                                                const Target& target, const Sizing& sizing) {
  if (is_idle(kernel, parameters)) return std::nullopt;
  const bool is_matmul = std::holds_alternative<ir::MatmulBody>(kernel.body);
  const ScheduleRequest request{target,         kernel,
                                parameters,     needs_wide_offsets(kernel, parameters),
                                sizing.threads, is_matmul ? sizing.tiling : std::nullopt};
  if (sizing.count_spills && !request.forced) {
    return schedule_without_spills(request, sizing.count_spills);
  }
  return DefaultSchedule{request, backend_for(target).schedule(request)};
}

std::optional<Schedule> schedule_step(const Kernel& kernel, Parameters parameters,
                                      const Target& target, const Sizing& sizing) {
  std::optional<DefaultSchedule> usual = default_schedule(kernel, parameters, target, sizing);
  if (!usual) return std::nullopt;
  if (!sizing.tuned) return std::move(usual->schedule);
  return sizing.tuned(usual->request, std::move(usual->schedule));
}

void schedule_steps(SizedPlan& sized, const Target& target, const Sizing& sizing) {
  // Equal layers have the same kernel and parameters, so they are scheduled once.
  std::map<std::pair<const Kernel*, Dims>, const SizedStep*> first_like;
  for (std::size_t i = 0; i < sized.steps.size(); ++i) {
    const Kernel& kernel = *sized.plan->steps[i].kernel;
    SizedStep& step = sized.steps[i];
    const SizedStep* first =
        first_like.try_emplace({&kernel, step.parameters}, &step).first->second;
    if (first != &step) {
      step = *first;
      continue;
    }
    std::optional<Schedule> schedule = schedule_step(kernel, step.parameters, target, sizing);
    step.skipped = !schedule;
    if (schedule) step.schedule = *std::move(schedule);
  }
}

}  // namespace andon::codegen
