// The reduce skeleton, which runs a row program. A task takes a group of rows through one pass
// after another. Between passes, each row's results are kept in small arrays in scratch memory, as
// are its row values: those that are computed from the results and don't vary along the row.
#include <algorithm>
#include <map>

#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/skeletons.hpp"
#include "ir/module/cpu_abi.hpp"

namespace andon::codegen::cpu {
namespace {

using ir::ExprId;
using ir::kNoExpr;

/// After this many additions, an f32 accumulator is added to an f64 total and cleared. That bounds
/// the rounding error of a long sum.
constexpr std::int64_t kSumSteps = 64;
/// With vectors across rows the accumulators are in memory, so this many positions along the row
/// are combined before each update.
constexpr int kPositionsAtOnce = 4;

/// One pass over the rows. The last has no stages, and runs the stores of each element.
struct Pass {
  int number = 0;
  std::vector<int> stages;
  ir::Hook all;                    ///< All that the pass computes, listed as effects.
  std::vector<ExprId> row_values;  ///< The row values that it uses.
};

/// A widened vector, as vectors of the usual length.
Regs registers_of(const Reg& wide) {
  const int lanes = wide.builder->register_lanes();
  Regs parts;
  for (int first = 0; first < wide.type.lanes; first += lanes) {
    parts.push_back(extract_lanes(wide, first, lanes));
  }
  return parts;
}

class RowProgram {
 public:
  /// With staged loads, the task has one row, which is row `staged_row` of their tiles.
  RowProgram(FunctionBuilder& fn, const Task& task, const Reg& staged_row)
      : fn_(fn),
        b_(fn.b),
        expr_(fn.kernel.expr),
        body_(std::get<ir::ReduceBody>(fn.kernel.body)),
        choices_(std::get<RowsChoices>(fn.code.body)),
        task_(task),
        rows_(task.ranges[choices_.row_axis]),
        reduced_(task.ranges.back()),
        staged_row_(staged_row),
        passes_(body_.stages.empty() ? 0 : body_.stages.back().pass + 1) {}

  /// Emits every pass. When rows are split, a phase instead runs only its own pass, after it merges
  /// the partial results of the earlier ones.
  void run(int phase) {
    for (int number = 0; number <= passes_; ++number) {
      const Pass pass = describe(number);
      if (choices_.split && number < phase) merge_parts(pass);
      if (choices_.split && number != phase) continue;
      if (number == passes_) finish_rows();
      if (pass.all.effects.empty()) continue;
      compute_row_values(pass);
      if (choices_.across_rows) {
        run_across(pass);
      } else {
        run_along(pass);
      }
    }
  }

 private:
  Kind kind(ExprId id) const { return kind_of(expr_[id].type, fn_.code.wide_offsets); }
  Kind stage_kind(int stage) const { return kind(body_.stages[stage].hook.value); }
  ir::Reduction reduction(int stage) const { return body_.stages[stage].reduction; }
  Reg identity_of(int stage) {
    return identity(b_, reduction(stage), b_.vector(stage_kind(stage)));
  }
  int stage_count() const { return static_cast<int>(body_.stages.size()); }

  /// Whether a stage is an f32 sum that needs an f64 total, when each addition covers `span`
  /// positions.
  bool is_long_sum(int stage, std::int64_t span) const {
    const ir::Dim& length = fn_.kernel.extents.back();
    return reduction(stage) == ir::Reduction::sum && stage_kind(stage) == Kind::f32 &&
           (!length.is_constant() || length.value > kSumSteps * span) &&
           (choices_.across_rows || !choices_.grouped);
  }

  /// The per-row arrays are each stage's results, then each stage's f64 totals, and then one for
  /// each row value.
  Reg array(std::int64_t index) const {
    return gep(fn_.local(choices_.arrays_offset), Kind::i8, fn_.dim(choices_.array_bytes) * index);
  }
  Reg results(int stage) const { return array(stage); }
  Reg totals(int stage) const { return array(stage_count() + stage); }
  Reg row_array(ExprId id) {
    const auto place = row_arrays_.try_emplace(id, std::ssize(row_arrays_)).first;
    return array(2 * std::int64_t{stage_count()} + place->second);
  }
  /// Where a task leaves a stage's partial results when rows are split, in the shared workspace.
  Reg part_results(const Reg& task, int stage) const {
    return gep(fn_.pointer(ir::cpu_abi::kSharedSlot), Kind::i8,
               (task * stage_count() + stage) * fn_.dim(choices_.array_bytes));
  }
  Reg destination(int stage) const {
    return choices_.split ? part_results(task_.index, stage) : results(stage);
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
      return id != kNoExpr && from_results[id] && !expr_[id].varies_along(reduced_.axis) &&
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

  /// Emits `body` for the group's rows, a vector of them at a time if there are several. The
  /// results of the passes before `pass` are bound in its emitter.
  void for_rows(int pass, const std::function<void(ExprEmitter&, const Reg& row)>& body) {
    const auto visit = [&](const VectorRun& run) {
      const Reg row = run.axis < 0 ? 0 : run.start - rows_.begin;
      ExprEmitter emitter(fn_, task_.origin, run);
      for (int stage = 0; stage < stage_count() && body_.stages[stage].pass < pass; ++stage) {
        const Kind element = stage_kind(stage);
        emitter.bind_result(stage, load_run(gep(results(stage), element, row), run, element));
      }
      body(emitter, row);
    };
    if (choices_.grouped) {
      fn_.for_runs(rows_, 1, visit);
    } else {
      visit({});
    }
  }

  /// Bools are kept in the arrays as 32-bit words.
  Kind array_kind(ExprId id) const { return kind(id) == Kind::i1 ? Kind::i32 : kind(id); }

  void compute_row_values(const Pass& pass) {
    if (pass.row_values.empty()) return;
    for_rows(pass.number, [&](ExprEmitter& emitter, const Reg& row) {
      for (const ExprId id : pass.row_values) {
        const Reg value = convert(emitter.value(id)[0], array_kind(id));
        store(gep(row_array(id), array_kind(id), row), value);
      }
    });
  }

  /// Runs the per-row hook. When rows are split, only the task with their first part does.
  void finish_rows() {
    if (body_.per_row.effects.empty()) return;
    b_.if_then(equal(reduced_.begin, 0), [&] {
      for_rows(passes_, [&](ExprEmitter& emitter, const Reg&) { emitter.run(body_.per_row); });
    });
  }

  /// Loads a pass's row values, for one row or for a run of rows.
  std::vector<Unrolled> load_row_values(const Pass& pass, const Reg& row, const VectorRun& run) {
    std::vector<Unrolled> values;
    for (const ExprId id : pass.row_values) {
      values.push_back(load_run(gep(row_array(id), array_kind(id), row), run, array_kind(id)));
      for (Reg& value : values.back()) value = convert(value, kind(id));
    }
    return values;
  }

  /// Emits a pass for one run, at `row` of the group and `position` along it. Gives the terms that
  /// each of its stages must accumulate.
  std::vector<Unrolled> visit(const Pass& pass, const Reg& row, const Reg& position,
                              const VectorRun& run, const std::vector<Unrolled>& row_values) {
    const Regs place = with_coordinate(with_coordinate(task_.origin, rows_.axis, rows_.begin + row),
                                       reduced_.axis, position);
    ExprEmitter emitter(fn_, place, run);
    bind_staged(fn_, choices_.staged, emitter, staged_row_, position, run);
    auto next = row_values.begin();
    for (const ExprId id : pass.row_values) emitter.bind(id, *next++);
    const auto cache = [&](const CachedValue& value) {
      if (value.store != kNoExpr) return emitter.address(value.store);
      const Matrix matrix = fn_.matrix(value.values);
      return choices_.across_rows ? matrix.at(position, row) : matrix.at(row, position);
    };
    for (const CachedValue& value : choices_.cached) {
      if (value.pass >= pass.number) continue;
      const Reg address = cache(value);
      emitter.bind(value.id, value.store != kNoExpr && run.active_lanes
                                 ? Unrolled{load_masked(address, b_.vector(), fn_.mask(run))}
                                 : load_run(address, run));
    }
    if (choices_.prefetches_loads && pass.number == 1 && !run.active_lanes)
      prefetch_next_group(place, run);
    if ((choices_.across_rows || passes_ == 1 || choices_.searches) && !run.active_lanes)
      prefetch_along_row(pass, place, run);
    emitter.run(pass.all);
    for (const CachedValue& value : choices_.cached) {
      if (value.pass != pass.number) continue;
      const Unrolled values = emitter.value(value.id);
      const Reg address = cache(value);
      if (value.store != kNoExpr && run.active_lanes) {
        store_masked(address, values[0], fn_.mask(run));
      } else {
        store_run(address, values);
      }
    }
    std::vector<Unrolled> terms;
    terms.reserve(pass.stages.size());
    for (const int stage : pass.stages)
      terms.push_back(emitter.value(body_.stages[stage].hook.value));
    return terms;
  }

  /// Prefetches what the next group of rows will read in its first pass, and what this group will
  /// write in its last.
  void prefetch_next_group(const Regs& place, const VectorRun& run) {
    const ir::Kernel& kernel = fn_.kernel;
    for (ExprId id = 0; id < expr_.size(); ++id) {
      if (!is_access(expr_[id]) || expr_[id].offset() != kNoExpr) continue;
      const ir::Access& access = kernel.access(id);
      if (!access.strides.back().is(1) || access.strides[rows_.axis].is(0)) continue;
      const bool is_load = expr_[id].form == ir::Form::load;
      // An output row that holds a cached value is already being written, so the next group's is
      // prefetched instead.
      const bool is_for_next_group =
          is_load || std::ranges::count(choices_.cached, id, &CachedValue::store) > 0;
      const std::int64_t ahead = !is_for_next_group ? 0 : choices_.grouped ? fn_.lanes : 1;
      if (!is_load && !choices_.prefetches_stores) continue;
      const Reg address =
          ExprEmitter(fn_, with_coordinate(place, rows_.axis, place[rows_.axis] + ahead), run)
              .address(id);
      prefetch_run(fn_, id, address, run);
    }
  }

  /// Prefetches positions further along the row. With vectors across rows, each position starts a
  /// new stream, which the hardware prefetcher is slow to detect. Along a row, it stops at the end
  /// of each page.
  void prefetch_along_row(const Pass& pass, const Regs& place, const VectorRun& run) {
    constexpr int kPageWords = 1024;
    const int distance = choices_.across_rows ? kPositionsAtOnce : kPageWords;
    for (const ExprId id : ir::needed(expr_, pass.all)) {
      if (!is_access(expr_[id]) || expr_[id].offset() != kNoExpr) continue;
      const ir::Access& access = fn_.kernel.access(id);
      if (!access.strides[run.axis].is(1) || access.strides.back().is(0)) continue;
      const Regs further = with_coordinate(with_coordinate(place, run.axis, run.start),
                                           reduced_.axis, place[reduced_.axis] + distance);
      prefetch_run(fn_, id, ExprEmitter(fn_, further).address(id), run);
    }
  }

  /// Emits the loop over part of one row.
  void for_row_runs(const Pass& pass, const Range& range, int unroll,
                    const std::function<void(const VectorRun&)>& body) {
    if (choices_.period > 0) {
      b_.loop_by(range.begin, range.end, [&](const Reg& start) {
        const Range segment = range.subrange(start, choices_.period - start % choices_.period, 1);
        fn_.for_runs(segment, unroll, [&](VectorRun run) {
          run.period = choices_.period;
          run.period_start = start;
          body(run);
        });
        return segment.size();
      });
      return;
    }
    // A max or a min may take an element twice.
    const bool may_overlap =
        !choices_.grouped && choices_.cached.empty() && choices_.staged.empty() &&
        std::ranges::none_of(pass.stages,
                             [&](int stage) { return reduction(stage) == ir::Reduction::sum; });
    if (may_overlap && unroll == fn_.unroll(pass.all, range.axis)) {
      // The copies are combined while they are narrow, so more of them leave less to widen.
      fn_.for_wide_runs(range, pass.all, /*copies=*/8, body);
    } else {
      fn_.for_runs(range, unroll, body);
    }
  }

  /// The first pass of a search. Each lane notes the run in which its max last grew, and the first
  /// of those that hold the row's max becomes `near_max_`.
  Reg find_max(const Pass& pass, int unroll) {
    const Kind index = kind_of(ir::Type::index, fn_.code.wide_offsets);
    const Variable running(b_, identity_of(0));
    const Variable grew_at(b_, b_.as(0, b_.vector(index)));
    fn_.for_runs(reduced_, unroll, [&](const VectorRun& run) {
      Unrolled terms = visit(pass, 0, run.start, run, {})[0];
      terms[0] = fn_.padded(run, terms[0], identity_of(0));
      const Reg before = running.get();
      const Reg after = accumulate(ir::Reduction::max, before, terms);
      running.set(after);
      grew_at.set(select(after > before, convert(b_.as(run.start, {}), index), grew_at.get()));
    });
    const Reg maxima = running.get();
    const Reg top = reduce_lanes(ir::Reduction::max, maxima);
    const Reg never = identity(b_, ir::Reduction::min, b_.vector(index));
    const Reg starts = select(equal(maxima, top), grew_at.get(), never);
    const Reg first = convert(reduce_lanes(ir::Reduction::min, starts), Kind::i64);
    // No lane equals a NaN, which may be anywhere.
    const Reg is_found = first < reduced_.end;
    const Reg end = min(first + std::int64_t{unroll} * fn_.lanes, reduced_.end);
    near_max_ = {reduced_.axis, select(is_found, first, 0), select(is_found, end, reduced_.end),
                 fn_.lanes};
    return top;
  }

  /// Reduces part of one row. Gives a vector for each stage, which is still to be reduced across
  /// its lanes.
  Regs reduce_range(const Pass& pass, const Reg& row, const Range& range, int unroll,
                    const std::vector<Unrolled>& row_values) {
    // When the range needs no loop, its terms are combined directly, with no accumulator or
    // identity.
    const bool straight = choices_.period == 0 && range.size().is_literal() &&
                          range.size().literal <= std::int64_t{unroll} * fn_.lanes;
    std::vector<Regs> terms(pass.stages.size());
    std::vector<Variable> running;
    running.reserve(pass.stages.size());
    for (const int stage : pass.stages) running.emplace_back(b_, identity_of(stage));
    for_row_runs(pass, range, unroll, [&](const VectorRun& run) {
      const std::vector<Unrolled> values = visit(pass, row, run.start, run, row_values);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const int stage = pass.stages[i];
        Unrolled live = values[i];
        if (run.active_lanes) live[0] = fn_.padded(run, live[0], identity_of(stage));
        if (fn_.lanes > b_.register_lanes())
          live = registers_of(combine_all(reduction(stage), live));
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

  /// The same for the task's whole share of a row, with long sums taken in blocks.
  Regs reduce_row(const Pass& pass, const Reg& row) {
    const std::vector<Unrolled> row_values = load_row_values(pass, row, {});
    const bool is_made_dense = choices_.period > 0 || !choices_.staged.empty();
    const int unroll =
        is_made_dense ? fn_.dense_unroll(pass.all) : fn_.unroll(pass.all, reduced_.axis);
    if (choices_.searches && pass.number == 0) return {find_max(pass, unroll)};
    if (near_max_ && pass.number == 1) return reduce_range(pass, row, *near_max_, 1, row_values);
    const std::int64_t span = std::int64_t{unroll} * fn_.lanes;
    if (std::ranges::none_of(pass.stages, [&](int stage) { return is_long_sum(stage, span); })) {
      return reduce_range(pass, row, reduced_, unroll, row_values);
    }
    std::vector<Variable> totals;
    totals.reserve(pass.stages.size());
    for (const int stage : pass.stages) {
      const Kind total = is_long_sum(stage, span) ? Kind::f64 : stage_kind(stage);
      totals.emplace_back(b_, convert(identity_of(stage), total));
    }
    const std::int64_t block = kSumSteps * span;
    b_.loop(reduced_.begin, reduced_.end, block, [&](const Reg& start) {
      const Regs sums =
          reduce_range(pass, row, reduced_.subrange(start, block, block), unroll, row_values);
      for (std::size_t i = 0; i < sums.size(); ++i) {
        const Reg total = totals[i].get();
        totals[i].set(combine(reduction(pass.stages[i]), total, convert(sums[i], total.type.kind)));
      }
    });
    Regs vectors;
    for (const Variable& total : totals) vectors.push_back(total.get());
    return vectors;
  }

  /// Emits a pass with the vectors along the rows.
  void run_along(const Pass& pass) {
    if (!choices_.grouped) {
      const Regs vectors = reduce_row(pass, 0);
      for (std::size_t i = 0; i < vectors.size(); ++i) {
        const int stage = pass.stages[i];
        const Reg result = convert(reduce_lanes(reduction(stage), vectors[i]), stage_kind(stage));
        store(destination(stage), result);
      }
      return;
    }
    const std::int64_t lanes = fn_.lanes;
    // Each row's vector is saved, so that the whole group can be reduced across lanes at once.
    Regs partials;
    for (const int stage : pass.stages) {
      partials.push_back(b_.stack_array(lanes * lanes * bytes_of(stage_kind(stage))));
    }
    b_.loop(0, rows_.size(), 1, [&](const Reg& row) {
      const Regs vectors = reduce_row(pass, row);
      for (std::size_t i = 0; i < vectors.size(); ++i) {
        store(gep(partials[i], vectors[i].type.kind, row * lanes), vectors[i]);
      }
    });
    for (std::size_t i = 0; i < partials.size(); ++i) {
      const int stage = pass.stages[i];
      Regs vectors;
      for (std::int64_t row = 0; row < lanes; ++row) {
        const Reg live = rows_.size().is_literal() ? min(row, rows_.size() - 1) : row;
        const Reg address = gep(partials[i], stage_kind(stage), live * lanes);
        vectors.push_back(load(address, b_.vector(stage_kind(stage))));
      }
      const Reg reduced = reduce_lanes_of_each(reduction(stage), vectors);
      store(destination(stage), reduced);
    }
  }

  /// Emits `body` for each of a pass's stages, and each vector of the group's rows.
  void for_results(const Pass& pass, const std::function<void(int stage, const Reg& row)>& body) {
    if (pass.stages.empty()) return;
    b_.loop(0, choices_.grouped ? rows_.size() : 1, fn_.lanes, [&](const Reg& row) {
      for (const int stage : pass.stages) body(stage, row);
    });
  }

  /// Adds `positions` consecutive positions of every row of the group to the accumulators.
  void accumulate_across(const Pass& pass, const Reg& position, int positions) {
    const int unroll = positions == 1 && pass.stages.empty() ? fn_.unroll(pass.all, rows_.axis) : 1;
    fn_.for_runs(rows_, unroll, [&](const VectorRun& run) {
      const Reg row = run.start - rows_.begin;
      const std::vector<Unrolled> row_values = load_row_values(pass, row, run);
      std::vector<Regs> terms(pass.stages.size());
      for (int step = 0; step < positions; ++step) {
        const std::vector<Unrolled> values = visit(pass, row, position + step, run, row_values);
        for (std::size_t i = 0; i < values.size(); ++i) terms[i].push_back(values[i][0]);
      }
      for (std::size_t i = 0; i < terms.size(); ++i) {
        const int stage = pass.stages[i];
        const Reg address = gep(destination(stage), stage_kind(stage), row);
        store(address, accumulate(reduction(stage), load(address, terms[i][0].type), terms[i]));
      }
    });
  }

  /// Emits a pass with a row in each lane.
  void run_across(const Pass& pass) {
    const int positions =
        pass.stages.empty() ? 1 : std::min(kPositionsAtOnce, fn_.unroll(pass.all, rows_.axis));
    const auto is_long = [&](int stage) { return is_long_sum(stage, positions); };
    const auto walk = [&](const Range& range) {
      const Reg stop = range.end - range.size() % positions;
      b_.loop(range.begin, stop, positions,
              [&](const Reg& position) { accumulate_across(pass, position, positions); });
      if (positions == 1 || fn_.kernel.extents.back().is_multiple_of(positions)) return;
      b_.loop(stop, range.end, 1,
              [&](const Reg& position) { accumulate_across(pass, position, 1); });
    };
    const Type wide = b_.vector(Kind::f64);
    for_results(pass, [&](int stage, const Reg& row) {
      store(gep(destination(stage), stage_kind(stage), row), identity_of(stage));
      if (is_long(stage)) store(gep(totals(stage), Kind::f64, row), b_.as(0, wide));
    });
    if (std::ranges::none_of(pass.stages, is_long)) {
      walk(reduced_);
      return;
    }
    const std::int64_t block = kSumSteps * positions;
    b_.loop(reduced_.begin, reduced_.end, block, [&](const Reg& start) {
      const Range range = reduced_.subrange(start, block, block);
      walk(range);
      for_results(pass, [&](int stage, const Reg& row) {
        if (!is_long(stage)) return;
        const Reg sum = gep(destination(stage), Kind::f32, row);
        const Reg total = gep(totals(stage), Kind::f64, row);
        const Reg before = load(total, wide);
        const Reg after = before + convert(load(sum, b_.vector()), Kind::f64);
        store(total, after);
        const Reg rounded = convert(after, Kind::f32);
        // The f32 accumulator is cleared for the next block, or after the last one holds the
        // result.
        store(sum, select(range.end < reduced_.end, 0, rounded));
      });
    });
  }

  /// Combines the partial results that an earlier phase left for these rows. The order is fixed, so
  /// the result doesn't depend on which thread ran which part.
  void merge_parts(const Pass& pass) {
    const Reg parts = fn_.tasks().tasks_along(reduced_.axis);
    const Reg first = task_.index - task_.index % parts;
    for_results(pass, [&](int stage, const Reg& row) {
      const Type type{stage_kind(stage), choices_.grouped ? fn_.lanes : 1};
      const Variable merged(b_, identity(b_, reduction(stage), type));
      b_.loop(first, first + parts, 1, [&](const Reg& task) {
        const Reg part = load(gep(part_results(task, stage), type.kind, row), type);
        merged.set(combine(reduction(stage), merged.get(), part));
      });
      const Reg address = gep(results(stage), type.kind, row);
      store(address, merged.get());
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::Expr& expr_;
  const ir::ReduceBody& body_;
  const RowsChoices& choices_;
  const Task& task_;
  const Range& rows_;
  const Range& reduced_;
  Reg staged_row_;
  int passes_;
  std::optional<Range> near_max_;  // In a search: all that its second pass must look at.
  std::map<ExprId, std::int64_t> row_arrays_;
};

}  // namespace

void emit_reduce(FunctionBuilder& fn, int phase) {
  fn.for_tasks([&](const Task& whole) {
    for_staged_rows(fn, whole, [&](const Task& task, const Reg& staged_row) {
      RowProgram(fn, task, staged_row).run(phase);
    });
  });
}

}  // namespace andon::codegen::cpu
