// The row-program skeleton. A task takes a group of rows through one pass after another. Between
// passes, each row's results, and the values that follow from them alone, wait in small arrays.
#include <algorithm>
#include <map>

#include "codegen/cpu/blocks.hpp"
#include "codegen/cpu/entry.hpp"
#include "ir/graph.hpp"

namespace andon::codegen::cpu {
namespace {

using ir::ExprId;
using ir::kNoExpr;

/// An f32 sum takes this many steps before it moves into an f64 one, which bounds its error.
constexpr std::int64_t kSumSteps = 64;
/// Across rows, this many positions are combined for each update of the results in memory.
constexpr int kPositionsAtOnce = 4;

/// The stages of one pass; or none, for the final stores.
struct Pass {
  int number = 0;
  std::vector<int> stages;
  ir::Hook all;                    ///< Everything that it computes, as effects.
  std::vector<ExprId> row_values;  ///< What it takes from the results.
};

class RowProgram {
 public:
  RowProgram(Routine& routine, const Task& task)
      : routine_(routine),
        b_(routine.b),
        expr_(routine.kernel.expr),
        body_(std::get<ir::ReduceBody>(routine.kernel.body)),
        choice_(std::get<planner::CpuRows>(routine.choices.body)),
        task_(task),
        rows_(task.ranges[choice_.row_axis]),
        along_(task.ranges.back()),
        passes_(body_.stages.empty() ? 0 : body_.stages.back().pass + 1) {}

  void run(int phase) {
    for (int number = 0; number <= passes_; ++number) {
      const Pass pass = describe(number);
      if (choice_.split && number < phase) merge_parts(pass);
      if (choice_.split && number != phase) continue;
      if (number == passes_) finish_rows();
      if (pass.all.effects.empty()) continue;
      compute_row_values(pass);
      if (choice_.across) {
        run_across(pass);
      } else {
        run_along(pass);
      }
    }
  }

 private:
  Kind kind(ExprId id) const { return kind_of(expr_[id].type, routine_.wide_offsets); }
  Kind stage_kind(int stage) const { return kind(body_.stages[stage].hook.value); }
  ir::Reduction reduction(int stage) const { return body_.stages[stage].reduction; }
  Reg start_of(int stage) { return identity(b_, reduction(stage), b_.vector(stage_kind(stage))); }
  int stage_count() const { return static_cast<int>(body_.stages.size()); }

  /// Whether a stage is an f32 sum that may take more steps of `span` positions than one block has.
  bool is_long_sum(int stage, std::int64_t span) const {
    const ir::Dim& length = routine_.kernel.extents.back();
    return reduction(stage) == ir::Reduction::sum && stage_kind(stage) == Kind::f32 &&
           (!length.is_constant() || length.value > kSumSteps * span) &&
           (choice_.across || !choice_.grouped);
  }

  Reg array(std::int64_t index) const {
    return at(routine_.local(choice_.arrays_at), Kind::i8,
              routine_.dim(choice_.array_bytes) * index);
  }
  Reg results(int stage) const { return array(stage); }
  Reg totals(int stage) const { return array(stage_count() + stage); }
  Reg row_array(ExprId id) {
    const auto place = row_arrays_.try_emplace(id, std::ssize(row_arrays_)).first;
    return array(2 * std::int64_t{stage_count()} + place->second);
  }
  Reg part_results(const Reg& task, int stage) const {
    return at(routine_.pointer(kSharedSlot), Kind::i8,
              (task * stage_count() + stage) * routine_.dim(choice_.array_bytes));
  }
  Reg destination(int stage) const {
    return choice_.split ? part_results(task_.index, stage) : results(stage);
  }

  Pass describe(int number) const {
    Pass pass{.number = number};
    std::vector<ExprId>& roots = pass.all.effects;
    if (number == passes_) roots = body_.per_element.effects;
    for (int stage = 0; stage < stage_count(); ++stage) {
      const ir::Hook& hook = body_.stages[stage].hook;
      if (body_.stages[stage].pass != number) continue;
      pass.stages.push_back(stage);
      roots.insert(roots.end(), hook.effects.begin(), hook.effects.end());
      roots.push_back(hook.value);
    }
    std::vector<bool> from_results(expr_.size());
    const auto is_row_value = [&](ExprId id) {
      return id != kNoExpr && from_results[id] && !expr_[id].varies_along(along_.axis) &&
             expr_[id].form != ir::Form::store && expr_[id].form != ir::Form::guard;
    };
    const auto add = [](std::vector<ExprId>& ids, ExprId id) {
      if (std::ranges::count(ids, id) == 0) ids.push_back(id);
    };
    for (const ExprId id : ir::needed(expr_, roots)) {
      const ir::Instr& instr = expr_[id];
      from_results[id] =
          instr.form == ir::Form::result || std::ranges::any_of(instr.args, [&](ExprId argument) {
            return argument != kNoExpr && from_results[argument];
          });
      if (is_row_value(id)) {
        if (std::ranges::count(roots, id) > 0) add(pass.row_values, id);
        continue;
      }
      for (const ExprId argument : instr.args) {
        if (is_row_value(argument)) add(pass.row_values, argument);
      }
    }
    return pass;
  }

  /// Visits the group's rows, a vector of them at a time if there are several, with the results of
  /// the passes before `pass` supplied.
  void for_rows(int pass, const std::function<void(Site&, const Reg& row)>& body) {
    const auto visit = [&](const Run& run) {
      const Reg row = run.axis < 0 ? 0 : run.start - rows_.begin;
      Site site(routine_, task_.origin, run);
      for (int stage = 0; stage < stage_count() && body_.stages[stage].pass < pass; ++stage) {
        const Kind element = stage_kind(stage);
        site.supply_result(stage, load_run(at(results(stage), element, row), run, element));
      }
      body(site, row);
    };
    if (choice_.grouped) {
      routine_.for_runs(rows_, 1, visit);
    } else {
      visit({});
    }
  }

  /// Bools wait in memory as 32-bit words.
  Kind array_kind(ExprId id) const { return kind(id) == Kind::i1 ? Kind::i32 : kind(id); }

  void compute_row_values(const Pass& pass) {
    if (pass.row_values.empty()) return;
    for_rows(pass.number, [&](Site& site, const Reg& row) {
      for (const ExprId id : pass.row_values) {
        const Reg value = convert(site.value(id)[0], array_kind(id));
        store(at(row_array(id), array_kind(id), row), value);
      }
    });
  }

  void finish_rows() {
    if (body_.per_row.effects.empty()) return;
    b_.when(equal(along_.begin, 0),
            [&] { for_rows(passes_, [&](Site& site, const Reg&) { site.run(body_.per_row); }); });
  }

  /// A pass's row values, for one row or for a run of them.
  std::vector<Bundle> load_row_values(const Pass& pass, const Reg& row, const Run& run) {
    std::vector<Bundle> values;
    for (const ExprId id : pass.row_values) {
      values.push_back(load_run(at(row_array(id), array_kind(id), row), run, array_kind(id)));
      for (Reg& value : values.back()) value = convert(value, kind(id));
    }
    return values;
  }

  /// Runs a pass on one run, at a row of the group and a position along it. Gives each stage's
  /// terms.
  std::vector<Bundle> visit(const Pass& pass, const Reg& row, const Reg& position, const Run& run,
                            const std::vector<Bundle>& row_values) {
    const Regs place =
        moved(moved(task_.origin, rows_.axis, rows_.begin + row), along_.axis, position);
    Site site(routine_, place, run);
    auto next = row_values.begin();
    for (const ExprId id : pass.row_values) site.supply(id, *next++);
    const auto cache = [&](const planner::CachedValue& value) {
      if (value.store != kNoExpr) return site.address(value.store);
      const Matrix matrix = routine_.matrix(value.values);
      return choice_.across ? matrix.at(position, row) : matrix.at(row, position);
    };
    for (const planner::CachedValue& value : choice_.cached) {
      if (value.pass >= pass.number) continue;
      const Reg address = cache(value);
      site.supply(value.id, value.store != kNoExpr && run.count
                                ? Bundle{load_masked(address, b_.vector(), routine_.mask(run))}
                                : load_run(address, run));
    }
    if (choice_.prefetches_loads && pass.number == 1 && !run.count) prefetch_ahead(place, run);
    if ((choice_.across || passes_ == 1) && !run.count) prefetch_further(pass, place, run);
    site.run(pass.all);
    for (const planner::CachedValue& value : choice_.cached) {
      if (value.pass != pass.number) continue;
      const Bundle values = site.value(value.id);
      const Reg address = cache(value);
      if (value.store != kNoExpr && run.count) {
        store_masked(address, values[0], routine_.mask(run));
      } else {
        store_run(address, values);
      }
    }
    std::vector<Bundle> terms;
    terms.reserve(pass.stages.size());
    for (const int stage : pass.stages) terms.push_back(site.value(body_.stages[stage].hook.value));
    return terms;
  }

  /// Asks for what the next group will read first, and for what this one will write last.
  void prefetch_ahead(const Regs& place, const Run& run) {
    const ir::Kernel& kernel = routine_.kernel;
    for (ExprId id = 0; id < expr_.size(); ++id) {
      if (!planner::is_access(expr_[id]) || expr_[id].offset() != kNoExpr) continue;
      const ir::Access& access = kernel.access(id);
      if (!access.strides.back().is(1) || access.strides[rows_.axis].is(0)) continue;
      const bool is_load = expr_[id].form == ir::Form::load;
      // An output that caches a value is written in this very pass.
      const bool waits =
          is_load || std::ranges::count(choice_.cached, id, &planner::CachedValue::store) > 0;
      const std::int64_t ahead = !waits ? 0 : choice_.grouped ? routine_.lanes : 1;
      if (!is_load && !choice_.prefetches_stores) continue;
      const Reg address =
          Site(routine_, moved(place, rows_.axis, place[rows_.axis] + ahead), run).address(id);
      prefetch_run(routine_, id, address, run);
    }
  }

  /// Asks for positions further along the row. The hardware is slow to notice the new streams that
  /// each step across rows starts, and stops at the end of each page.
  void prefetch_further(const Pass& pass, const Regs& place, const Run& run) {
    constexpr int kPageWords = 1024;
    const int distance = choice_.across ? kPositionsAtOnce : kPageWords;
    for (const ExprId id : ir::needed(expr_, pass.all)) {
      if (!planner::is_access(expr_[id]) || expr_[id].offset() != kNoExpr) continue;
      const ir::Access& access = routine_.kernel.access(id);
      if (!access.strides[run.axis].is(1) || access.strides.back().is(0)) continue;
      const Regs further =
          moved(moved(place, run.axis, run.start), along_.axis, place[along_.axis] + distance);
      prefetch_run(routine_, id, Site(routine_, further).address(id), run);
    }
  }

  /// Walks part of one row. Gives a vector for each stage, whose lanes are yet to be folded.
  Regs reduce_range(const Pass& pass, const Reg& row, const Range& range, int unroll,
                    const std::vector<Bundle>& row_values) {
    // Straight-line code needs no variable, and no identity to start from.
    const bool straight =
        range.size().is_literal() && range.size().literal <= std::int64_t{unroll} * routine_.lanes;
    std::vector<Regs> terms(pass.stages.size());
    std::vector<Variable> running;
    running.reserve(pass.stages.size());
    for (const int stage : pass.stages) running.emplace_back(b_, start_of(stage));
    routine_.for_runs(range, unroll, [&](const Run& run) {
      const std::vector<Bundle> values = visit(pass, row, run.start, run, row_values);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const int stage = pass.stages[i];
        Bundle live = values[i];
        live[0] = routine_.padded(run, live[0], start_of(stage));
        if (straight) {
          terms[i].insert(terms[i].end(), live.begin(), live.end());
        } else {
          running[i].set(accumulate(reduction(stage), running[i].get(), live));
        }
      }
    });
    Regs vectors;
    for (std::size_t i = 0; i < pass.stages.size(); ++i) {
      vectors.push_back(terms[i].empty() ? running[i].get()
                                         : combine_all(reduction(pass.stages[i]), terms[i]));
    }
    return vectors;
  }

  Regs reduce_row(const Pass& pass, const Reg& row) {
    const std::vector<Bundle> row_values = load_row_values(pass, row, {});
    const int unroll = routine_.unroll(pass.all, along_.axis);
    const std::int64_t span = std::int64_t{unroll} * routine_.lanes;
    if (std::ranges::none_of(pass.stages, [&](int stage) { return is_long_sum(stage, span); })) {
      return reduce_range(pass, row, along_, unroll, row_values);
    }
    std::vector<Variable> totals;
    totals.reserve(pass.stages.size());
    for (const int stage : pass.stages) {
      const Kind total = is_long_sum(stage, span) ? Kind::f64 : stage_kind(stage);
      totals.emplace_back(b_, convert(start_of(stage), total));
    }
    const std::int64_t block = kSumSteps * span;
    b_.loop(along_.begin, along_.end, block, [&](const Reg& start) {
      const Regs sums =
          reduce_range(pass, row, along_.part(start, block, block), unroll, row_values);
      for (std::size_t i = 0; i < sums.size(); ++i) {
        const Reg total = totals[i].get();
        totals[i].set(combine(reduction(pass.stages[i]), total, convert(sums[i], total.type.kind)));
      }
    });
    Regs vectors;
    for (const Variable& total : totals) vectors.push_back(total.get());
    return vectors;
  }

  void run_along(const Pass& pass) {
    if (!choice_.grouped) {
      const Regs vectors = reduce_row(pass, 0);
      for (std::size_t i = 0; i < vectors.size(); ++i) {
        const int stage = pass.stages[i];
        const Reg result = convert(fold(reduction(stage), vectors[i]), stage_kind(stage));
        store(destination(stage), result);
      }
      return;
    }
    const std::int64_t lanes = routine_.lanes;
    Regs unfolded;
    for (const int stage : pass.stages) {
      unfolded.push_back(b_.stack(lanes * lanes * bytes_of(stage_kind(stage))));
    }
    b_.loop(0, rows_.size(), 1, [&](const Reg& row) {
      const Regs vectors = reduce_row(pass, row);
      for (std::size_t i = 0; i < vectors.size(); ++i) {
        store(at(unfolded[i], vectors[i].type.kind, row * lanes), vectors[i]);
      }
    });
    for (std::size_t i = 0; i < unfolded.size(); ++i) {
      const int stage = pass.stages[i];
      Regs vectors;
      for (std::int64_t row = 0; row < lanes; ++row) {
        const Reg live = rows_.size().is_literal() ? min(row, rows_.size() - 1) : row;
        const Reg address = at(unfolded[i], stage_kind(stage), live * lanes);
        vectors.push_back(load(address, b_.vector(stage_kind(stage))));
      }
      const Reg folded = fold_each(reduction(stage), vectors);
      store(destination(stage), folded);
    }
  }

  /// Visits the arrays of a pass's stages, in whole vectors.
  void for_results(const Pass& pass, const std::function<void(int stage, const Reg& row)>& body) {
    if (pass.stages.empty()) return;
    b_.loop(0, choice_.grouped ? rows_.size() : 1, routine_.lanes, [&](const Reg& row) {
      for (const int stage : pass.stages) body(stage, row);
    });
  }

  void accumulate_across(const Pass& pass, const Reg& position, int positions) {
    const int unroll =
        positions == 1 && pass.stages.empty() ? routine_.unroll(pass.all, rows_.axis) : 1;
    routine_.for_runs(rows_, unroll, [&](const Run& run) {
      const Reg row = run.start - rows_.begin;
      const std::vector<Bundle> row_values = load_row_values(pass, row, run);
      std::vector<Regs> terms(pass.stages.size());
      for (int step = 0; step < positions; ++step) {
        const std::vector<Bundle> values = visit(pass, row, position + step, run, row_values);
        for (std::size_t i = 0; i < values.size(); ++i) terms[i].push_back(values[i][0]);
      }
      for (std::size_t i = 0; i < terms.size(); ++i) {
        const int stage = pass.stages[i];
        const Reg address = at(destination(stage), stage_kind(stage), row);
        store(address, accumulate(reduction(stage), load(address, terms[i][0].type), terms[i]));
      }
    });
  }

  void run_across(const Pass& pass) {
    const int positions =
        pass.stages.empty() ? 1 : std::min(kPositionsAtOnce, routine_.unroll(pass.all, rows_.axis));
    const auto is_long = [&](int stage) { return is_long_sum(stage, positions); };
    const auto walk = [&](const Range& range) {
      const Reg stop = range.end - range.size() % positions;
      b_.loop(range.begin, stop, positions,
              [&](const Reg& position) { accumulate_across(pass, position, positions); });
      if (positions == 1 || routine_.kernel.extents.back().is_multiple_of(positions)) return;
      b_.loop(stop, range.end, 1,
              [&](const Reg& position) { accumulate_across(pass, position, 1); });
    };
    const Type wide = b_.vector(Kind::f64);
    for_results(pass, [&](int stage, const Reg& row) {
      store(at(destination(stage), stage_kind(stage), row), start_of(stage));
      if (is_long(stage)) store(at(totals(stage), Kind::f64, row), b_.as(0, wide));
    });
    if (std::ranges::none_of(pass.stages, is_long)) {
      walk(along_);
      return;
    }
    const std::int64_t block = kSumSteps * positions;
    b_.loop(along_.begin, along_.end, block, [&](const Reg& start) {
      const Range range = along_.part(start, block, block);
      walk(range);
      for_results(pass, [&](int stage, const Reg& row) {
        if (!is_long(stage)) return;
        const Reg sum = at(destination(stage), Kind::f32, row);
        const Reg total = at(totals(stage), Kind::f64, row);
        const Reg before = load(total, wide);
        const Reg after = before + convert(load(sum, b_.vector()), Kind::f64);
        store(total, after);
        const Reg rounded = convert(after, Kind::f32);
        store(sum, select(range.end < along_.end, 0, rounded));
      });
    });
  }

  /// Combines, always in the same order, what each part of these rows gave in an earlier phase.
  void merge_parts(const Pass& pass) {
    const Reg parts = routine_.tasks_along(along_.axis);
    const Reg first = task_.index - task_.index % parts;
    for_results(pass, [&](int stage, const Reg& row) {
      const Type type{stage_kind(stage), choice_.grouped ? routine_.lanes : 1};
      const Variable merged(b_, identity(b_, reduction(stage), type));
      b_.loop(first, first + parts, 1, [&](const Reg& task) {
        const Reg part = load(at(part_results(task, stage), type.kind, row), type);
        merged.set(combine(reduction(stage), merged.get(), part));
      });
      const Reg address = at(results(stage), type.kind, row);
      store(address, merged.get());
    });
  }

  Routine& routine_;
  Builder& b_;
  const ir::Expr& expr_;
  const ir::ReduceBody& body_;
  const planner::CpuRows& choice_;
  const Task& task_;
  const Range& rows_;
  const Range& along_;
  int passes_;
  std::map<ExprId, std::int64_t> row_arrays_;
};

}  // namespace

void generate_reduce(Routine& routine, int phase) {
  routine.for_tasks([&](const Task& task) { RowProgram(routine, task).run(phase); });
}

}  // namespace andon::codegen::cpu
