// The CPU's schedule for a row program or a scan.
#include <algorithm>

#include "codegen/planner/cpu_draft.hpp"
#include "codegen/planner/cpu_lanes.hpp"
#include "ir/checked.hpp"

namespace andon::planner {
namespace {

using ir::ExprId;

/// Up to this length, folding a row's lanes and the arithmetic on its results would cost about as
/// much as the row, so a vector of rows shares them.
constexpr std::int64_t kShortRow = 256;
/// A store and a load are cheaper than this many instructions.
constexpr int kWorthCaching = 6;
/// Shorter parts don't pay for a phase for each pass.
constexpr std::int64_t kPartElements = 16384;

/// What each pass runs; the last entry is for the stores.
std::vector<std::vector<ExprId>> roots_by_pass(const ir::Kernel& kernel) {
  std::vector<std::vector<ExprId>> passes;
  const auto add = [&](std::size_t pass, const ir::Hook& hook) {
    passes.resize(std::max(passes.size(), pass + 1));
    passes[pass].insert(passes[pass].end(), hook.effects.begin(), hook.effects.end());
    if (hook.value != ir::kNoExpr) passes[pass].push_back(hook.value);
  };
  if (const auto* scan = std::get_if<ir::ScanBody>(&kernel.body)) {
    add(0, scan->term);
    add(0, scan->store);
  } else {
    const auto& reduce = std::get<ir::ReduceBody>(kernel.body);
    for (const ir::Stage& stage : reduce.stages) add(stage.pass, stage.hook);
    add(passes.size(), reduce.per_element);
  }
  return passes;
}

/// The values that a pass would otherwise compute a second time, at some expense.
std::vector<CachedValue> worth_caching(const ir::Kernel& kernel, const LaneSteps& steps,
                                       const std::vector<std::vector<ExprId>>& passes) {
  const ir::Expr& expr = kernel.expr;
  const int along = kernel.rank() - 1;
  std::vector<int> cost(expr.size());
  for (ExprId id = 0; id < expr.size(); ++id) {
    const ir::Instr& instr = expr[id];
    if (!instr.varies_along(along)) continue;
    int own = steps.is_scattered(id) ? kWorthCaching : 1;
    if (instr.form == ir::Form::scalar) own = ir::info(instr.op).cost;
    for (const ExprId argument : instr.args) own += argument == ir::kNoExpr ? 0 : cost[argument];
    cost[id] = std::min(own, kWorthCaching);
  }
  std::vector<CachedValue> cached;
  std::vector<int> first_pass(expr.size(), -1);
  for (int pass = 0; pass < static_cast<int>(passes.size()); ++pass) {
    std::vector<bool> needed(expr.size());
    for (const ExprId root : passes[pass]) needed[root] = true;
    for (ExprId id = expr.size() - 1; id >= 0; --id) {
      if (!needed[id]) continue;
      const ir::Instr& instr = expr[id];
      const bool is_value = instr.form != ir::Form::store && instr.form != ir::Form::guard;
      if (first_pass[id] >= 0 && cost[id] == kWorthCaching && is_value &&
          instr.type == ir::Type::f32) {
        if (std::ranges::count(cached, id, &CachedValue::id) == 0) {
          cached.push_back({id, first_pass[id]});
        }
        continue;
      }
      if (first_pass[id] < 0) first_pass[id] = pass;
      for (const ExprId argument : instr.args) {
        if (argument != ir::kNoExpr) needed[argument] = true;
      }
    }
  }
  return cached;
}

/// A store whose rows can hold a cached value until it writes them, which halves what a long row
/// needs of the caches.
ExprId dense_f32_store(const ir::Kernel& kernel, const ir::ReduceBody& body) {
  for (const ExprId id : body.per_element.effects) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.form == ir::Form::store && instr.offset() == ir::kNoExpr &&
        kernel.buffer(id).dtype == f32 && kernel.access(id).strides.back().is(1)) {
      return id;
    }
  }
  return ir::kNoExpr;
}

/// Lays the vectors along the row, unless they take fewer gathers along an axis of the rows.
CpuRows choose_axes(const CpuDraft& draft, const std::vector<ExprId>& per_element) {
  const ir::Kernel& kernel = draft.kernel;
  const int along = kernel.rank() - 1;
  CpuRows rows{.row_axis = along - 1};
  int fewest = LaneSteps(kernel, along, draft.lanes).count_scattered(per_element);
  for (int axis = along - 1; axis >= 0 && fewest > 0; --axis) {
    if (kernel.extents[axis].is(1)) continue;
    const int scattered = LaneSteps(kernel, axis, draft.lanes).count_scattered(per_element);
    if (scattered >= fewest) continue;
    fewest = scattered;
    rows = {.row_axis = axis, .across = true};
  }
  return rows;
}

/// How many rows a task takes when the vectors lie across them. Wide groups read memory in long
/// runs; the limit keeps their running results in L1.
std::int64_t group_across(const CpuDraft& draft, int axis, std::int64_t results) {
  const std::int64_t rows = draft.extent(axis);
  const double others =
      draft.outer(draft.kernel.rank() - 1) / static_cast<double>(std::max<std::int64_t>(rows, 1));
  std::int64_t most = draft.target.l1_bytes / 4 / 4 / results;
  if (others < draft.choices.threads) {
    most = std::min(most, std::max<std::int64_t>(ir::ceil_div(rows, draft.choices.threads), 256));
  }
  return even_block(rows, most, kLineWords);
}

}  // namespace

Schedule schedule_cpu_rows(CpuDraft& draft) {
  const ir::Kernel& kernel = draft.kernel;
  const auto* reduce = std::get_if<ir::ReduceBody>(&kernel.body);
  const int along = kernel.rank() - 1;
  const std::int64_t length = draft.extent(along);
  const auto passes = roots_by_pass(kernel);
  std::vector<ExprId> roots;
  for (const auto& pass : passes) roots.insert(roots.end(), pass.begin(), pass.end());
  const std::vector<ExprId> per_element = ir::needed(kernel.expr, roots);
  double cost = 4;
  for (const ir::Hook* hook : ir::hooks(kernel)) cost += ir::cost(kernel.expr, *hook);
  const int threads = draft.take_threads(draft.outer(along + 1) * cost / 2 / draft.lanes);

  CpuRows rows = choose_axes(draft, per_element);
  const auto stages = static_cast<std::int64_t>(reduce != nullptr ? reduce->stages.size() : 1);
  rows.grouped = draft.fixed(rows.across || (reduce != nullptr && length <= kShortRow &&
                                             !kernel.extents[rows.row_axis].is(1)));
  std::int64_t group = rows.grouped ? draft.lanes : 1;
  if (rows.across) group = group_across(draft, rows.row_axis, std::max<std::int64_t>(stages, 1));
  draft.cut_singly(along, rows.grouped ? rows.row_axis : -1);
  if (rows.grouped) draft.cut(rows.row_axis, group, draft.lanes);

  const std::int64_t width = rows.across ? group : 1;
  std::int64_t part = length;
  rows.split = draft.fixed(reduce != nullptr && draft.choices.tasks < 2 * std::int64_t{threads} &&
                           draft.choices.tasks % threads != 0 &&
                           length * width >= 2 * kPartElements && length > kShortRow);
  const std::int64_t array_bytes = ir::round_up(8 * group, kCacheLine);
  if (rows.split) {
    part = even_block(length, std::max(length / threads / 4, kPartElements / width), 64);
    draft.cut(along, part, 64);
    draft.choices.phases = static_cast<int>(passes.size());
    draft.choices.shared_bytes = draft.choices.tasks * stages * array_bytes;
  } else if (reduce != nullptr) {
    const LaneSteps steps(kernel, rows.across ? rows.row_axis : along, draft.lanes);
    rows.cached = worth_caching(kernel, steps, passes);
    const auto words = static_cast<std::int64_t>(rows.cached.size()) * group * length;
    // Past L2, reading a value back costs more than computing it again.
    if (!draft.fixed(4 * words <= draft.target.l2_bytes)) rows.cached.clear();
    if (!rows.grouped && !rows.cached.empty())
      rows.cached[0].store = dense_f32_store(kernel, *reduce);
    for (CachedValue& value : rows.cached) {
      if (value.store != ir::kNoExpr) continue;
      value.values = rows.across ? draft.matrix(length, group, false)
                                 : draft.matrix(group, length, draft.is_constant(along));
    }
  }
  // With several passes, memory would otherwise idle while the middle ones compute. A long row
  // leaves little room in L2 for the next, which is worth taking only beside much arithmetic.
  if (!rows.across && !rows.split && passes.size() > 2) {
    const bool is_heavy =
        !rows.cached.empty() || ir::cost(kernel.expr, ir::Hook{.effects = passes[1]}) >= 12;
    rows.prefetches_stores = draft.fixed(4 * length <= draft.target.l2_bytes / (is_heavy ? 3 : 8));
    rows.prefetches_loads = rows.prefetches_stores || is_heavy;
  }
  rows.array_bytes = rows.across ? draft.sized(array_bytes, kCacheLine) : draft.baked(array_bytes);
  // Two for each stage, and at most one for each instruction.
  const auto per_row = std::ranges::count_if(per_element, [&](ExprId id) {
    return !kernel.expr[id].varies_along(along) && kernel.expr[id].form != ir::Form::constant;
  });
  rows.arrays_at = draft.reserve((2 * stages + per_row) * array_bytes);

  const char* method = rows.grouped ? "short rows in groups" : "one row at a time";
  if (rows.across) method = "vectors across rows";
  if (rows.split) method = "rows split over threads";
  const TileSize micro = rows.across ? TileSize{draft.lanes, 1, 1} : TileSize{1, draft.lanes, 1};
  const TileSize task{group, ir::round_up(std::max<std::int64_t>(part, 1), micro.n), 1};
  draft.choices.body = std::move(rows);
  return draft.finish(method, {task, task, micro});
}

}  // namespace andon::planner
