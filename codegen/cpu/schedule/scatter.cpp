// The CPU's scheduler for a scatter. Tasks divide the outer positions where those are enough, and
// otherwise the targets, which costs each of them a look at every source.
#include <algorithm>

#include "codegen/cpu/schedule/distance.hpp"
#include "codegen/cpu/schedule/lane_strides.hpp"
#include "codegen/cpu/schedule/schedulers.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

/// What it takes to apply one source alone, or one vector of them.
constexpr double kUpdateCycles = 8;
/// A task has about this many sources and targets, where whole rows are short.
constexpr std::int64_t kScatterTaskElements = 8192;

}  // namespace

ScatterScheduler::ScatterScheduler(const SizedKernel& sized)
    : sized_(sized), body_(std::get<ir::ScatterBody>(sized.kernel.body)), axes_(sized.kernel) {}

bool ScatterScheduler::updates_whole_vectors(int row_axis, bool across_rows) const {
  return across_rows && !sized_.kernel.expr[body_.index.value].varies_along(row_axis);
}

int ScatterScheduler::threads(int row_axis, bool across_rows) const {
  const auto per_vector = [&](double cycles) { return cycles / sized_.lanes; };
  const double update =
      updates_whole_vectors(row_axis, across_rows) ? per_vector(kUpdateCycles) : kUpdateCycles;
  const double fill = body_.initial.value == ir::kNoExpr ? 0 : per_vector(4);
  const double row = update * static_cast<double>(sized_.extent(axes_.source)) +
                     fill * static_cast<double>(sized_.extent(axes_.target));
  return sized_.threads_for(sized_.volume(axes_.source) * row);
}

ScatterCandidate ScatterScheduler::divided(int row_axis, bool across_rows) const {
  const int threads = this->threads(row_axis, across_rows);
  const std::int64_t targets = sized_.extent(axes_.target);
  ScatterCandidate candidate{row_axis, across_rows};
  std::int64_t groups = 1;
  if (row_axis >= 0) {
    const std::int64_t rows = std::max<std::int64_t>(sized_.extent(row_axis), 1);
    const std::int64_t others = std::max<std::int64_t>(sized_.positions(axes_.source, row_axis), 1);
    const std::int64_t fair = ceil_div(rows, ceil_div(threads, others));
    if (!across_rows) {
      const std::int64_t length = sized_.extent(axes_.source) + targets + 1;
      candidate.rows = even_block(rows, std::min(fair, kScatterTaskElements / length), 1);
    } else if (updates_whole_vectors(row_axis, true) && targets >= std::int64_t{64} * threads) {
      // One index serves a whole row, so it costs little that every task looks at all of them. The
      // rows stay whole, and are read and written in the order of their memory.
      candidate.rows = round_up(rows, kLineWords);
    } else {
      candidate.rows = even_block(rows, fair, kLineWords);
    }
    groups = others * ceil_div(rows, candidate.rows);
  }
  candidate.parts = std::clamp<std::int64_t>(ceil_div(threads, groups), 1, targets + 1);
  return candidate;
}

ScatterCandidate ScatterScheduler::preferred() const {
  for (int axis = axes_.source - 1; axis >= 0; --axis) {
    if (prefers_axis(sized_.kernel, body_.store, axis, axes_.target, sized_.lanes)) {
      return divided(axis, true);
    }
  }
  return divided(axes_.source - 1, false);
}

std::vector<ScatterCandidate> ScatterScheduler::alternatives() const {
  std::vector<ScatterCandidate> all{divided(axes_.source - 1, false)};
  for (int axis = 0; axis < axes_.source; ++axis) all.push_back(divided(axis, true));
  all.emplace_back(preferred()).parts *= 2;
  return all;
}

double ScatterScheduler::cost(const ScatterCandidate& candidate) const {
  return distance(candidate, preferred());
}

Schedule ScatterScheduler::realize(const ScatterCandidate& candidate) const {
  const auto [row_axis, across_rows, rows, parts] = candidate;
  ScatterChoices scatter{row_axis, across_rows, updates_whole_vectors(row_axis, across_rows)};
  ScheduleBuilder builder(sized_, threads(row_axis, across_rows));
  builder.partition_batch(axes_.source, row_axis);
  if (row_axis >= 0) {
    builder.partition(row_axis, ceil_div(sized_.extent(row_axis), rows), rows,
                      across_rows ? kLineWords : 1);
  }
  builder.share(parts);
  const double target_bytes = 4.0 * static_cast<double>(across_rows ? rows : 1) *
                              static_cast<double>(ceil_div(sized_.extent(axes_.target), parts));
  const bool outgrows_l2 = target_bytes > static_cast<double>(sized_.target.l2_bytes) / 2;
  scatter.prefetches_targets = builder.argument(outgrows_l2 ? 1 : 0, 1);
  builder.choices.code.body = scatter;

  std::string method = scatter.whole_vectors ? "a vector at a time" : "an element at a time";
  if (across_rows) method += ", across rows";
  if (parts > 1) method += ", targets split";
  const TileSize task{rows, ceil_div(sized_.extent(axes_.target), parts),
                      sized_.extent(axes_.source)};
  return builder.finish(std::move(method), {task, task, {1, sized_.lanes, 1}});
}

}  // namespace andon::codegen::cpu
