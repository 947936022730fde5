// The scatter skeleton. A task gives its own targets their initial values, and then applies the
// sources that name one of them, in order.
#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/reorder/entries.hpp"
#include "codegen/cpu/emit/skeletons.hpp"

namespace andon::codegen::cpu {
namespace {

class Scatter {
 public:
  Scatter(FunctionBuilder& fn, const Task& task)
      : fn_(fn),
        b_(fn.b),
        body_(std::get<ir::ScatterBody>(fn.kernel.body)),
        choices_(std::get<ScatterChoices>(fn.code.body)),
        axes_(fn.kernel),
        origin_(task.origin),
        rows_(choices_.row_axis < 0 ? Range{-1, 0, 1} : task.ranges[choices_.row_axis]),
        sources_(task.ranges[axes_.source]),
        targets_(fn.tasks().part_of(task.ranges[axes_.target], task,
                                    choices_.across_rows ? 1 : kLineWords)) {}

  void run() {
    if (!choices_.across_rows) {
      for_positions(rows_, [&](const Regs& place) {
        initialize(place, targets_);
        apply_elements(place, sources_);
      });
      return;
    }
    for_positions(targets_, [&](const Regs& place) { initialize(place, rows_); });
    for_positions(sources_, [&](const Regs& place) {
      if (choices_.whole_vectors) {
        apply_vectors(place);
      } else {
        apply_elements(place, rows_);
      }
    });
  }

 private:
  void for_positions(const Range& range, const std::function<void(const Regs& place)>& body) {
    b_.loop(range.begin, range.end, 1,
            [&](const Reg& position) { body(with_coordinate(origin_, range.axis, position)); });
  }

  /// Prefetches further along each of a hook's contiguous accesses, since hardware prefetchers stop
  /// at the end of each page.
  void prefetch_ahead(const ir::Hook& hook, ExprEmitter& emitter, const VectorRun& run) {
    constexpr std::int64_t kBytesAhead = 4096;
    for (const ir::ExprId id : ir::needed(fn_.kernel.expr, hook)) {
      if (is_access(fn_.kernel.expr[id]) &&
          fn_.lane_strides(run.axis, run.aligned).of_access(id) == 1) {
        prefetch_run(fn_, id, gep(emitter.address(id), Kind::i8, kBytesAhead), run);
      }
    }
  }

  void initialize(const Regs& place, const Range& along) {
    if (body_.initial.value == ir::kNoExpr) return;
    fn_.for_runs(along, fn_.unroll(body_.initial, along.axis), [&](const VectorRun& run) {
      ExprEmitter emitter(fn_, place, run);
      emitter.bind_result(ir::ScatterBody::kResult, emitter.run(body_.initial));
      emitter.run(body_.store);
      prefetch_ahead(body_.initial, emitter, run);
      prefetch_ahead(body_.store, emitter, run);
    });
  }

  /// Replaces the targets at `place` with `values`, or adds those to them, through `store`.
  /// Gives their new values.
  Unrolled update(const ir::Hook& store, const Regs& place, const VectorRun& run, Unrolled values) {
    ExprEmitter emitter(fn_, place, run);
    if (body_.current.value != ir::kNoExpr) {
      const Unrolled current = emitter.run(body_.current);
      for (int i = 0; i < run.copies; ++i) values[i] = current[i] + values[i];
    }
    emitter.bind_result(ir::ScatterBody::kResult, values);
    emitter.run(store);
    return values;
  }

  /// Whether `index` names one of this task's targets, which -1 never does.
  Reg is_own(const Reg& index) {
    const auto bound = [&](const Reg& limit) { return convert(b_.as(limit, {}), index.type.kind); };
    const Reg from_first = index >= bound(targets_.begin);
    return from_first & (index < bound(targets_.end));
  }

  /// Applies the source at `place` to all of the task's rows, for which it has one index.
  void apply_vectors(const Regs& place) {
    // Only the index's guards can vary along the rows.
    const auto varies = [&](ir::ExprId id) { return fn_.kernel.expr[id].varies_along(rows_.axis); };
    ir::Hook uniform = body_.index;
    if (std::erase_if(uniform.effects, varies) > 0) {
      fn_.for_runs(rows_, 1,
                   [&](const VectorRun& run) { ExprEmitter(fn_, place, run).run(body_.index); });
    }
    const Reg index = ExprEmitter(fn_, place).run(uniform)[0];
    b_.if_then(is_own(index), [&] {
      const Regs target = with_coordinate(place, axes_.target, convert(index, Kind::i64));
      fn_.for_runs(rows_, fn_.unroll(body_.value, rows_.axis), [&](const VectorRun& run) {
        update(body_.store, target, run, ExprEmitter(fn_, place, run).run(body_.value));
      });
    });
  }

  /// Applies the sources in `along` one at a time. A block of them is first computed by vectors,
  /// and those for this task's targets are listed. The loop over that list then has no branch, so
  /// the processor overlaps its cache misses.
  void apply_elements(const Regs& place, const Range& along) {
    constexpr std::int64_t kBlock = ScatterChoices::kBlock;
    const Kind index_kind = kind_of(ir::Type::index, fn_.code.wide_offsets);
    const Kind value_kind = kind_of(fn_.kernel.expr[body_.value.value].type, fn_.code.wide_offsets);
    const Kind listed_kind = value_kind == Kind::i1 ? Kind::i32 : value_kind;
    const auto list = [&](Kind kind) { return b_.stack_array(kBlock * bytes_of(kind)); };
    const Reg indices = list(index_kind);
    const Reg values = list(listed_kind);
    const Reg rows = list(Kind::i32);
    b_.loop(along.begin, along.end, kBlock, [&](const Reg& start) {
      const Variable listed(b_, b_.as(0, {}));
      fn_.for_runs(along.subrange(start, kBlock, kBlock), 1, [&](const VectorRun& run) {
        ExprEmitter emitter(fn_, place, run);
        const Reg index = emitter.run(body_.index)[0];
        const Reg value = convert(emitter.run(body_.value)[0], listed_kind);
        prefetch_ahead(body_.index, emitter, run);
        prefetch_ahead(body_.value, emitter, run);
        const Reg own = fn_.padded(run, is_own(index), 0);
        const Reg end = listed.get();
        const auto list_by = [&](const auto& write) {
          const auto append = [&](const Reg& array, const Reg& vector) {
            write(gep(array, vector.type.kind, end), vector);
          };
          append(indices, index);
          append(values, value);
          if (choices_.across_rows) {
            const Reg first = convert(b_.as(run.start - start, {}), Kind::i32);
            append(rows, first + b_.iota(b_.vector(Kind::i32)));
          }
        };
        // Unless the targets are split, every source is listed, and most processors compress
        // slowly.
        b_.if_then(
            any_lane(!own),
            [&] { list_by([&](const Reg& to, const Reg& x) { store_compressed(to, x, own); }); },
            [&] { list_by(store); });
        listed.set(end + count_lanes(own));
      });
      apply_listed(listed.get(), values, listed_kind, [&](const Reg& entry) {
        const auto take = [&](const Reg& array, Kind kind) {
          return convert(load(gep(array, kind, entry), {kind}), Kind::i64);
        };
        Regs target = with_coordinate(place, axes_.target, take(indices, index_kind));
        if (choices_.across_rows) target[rows_.axis] = start + take(rows, Kind::i32);
        return target;
      });
    });
  }

  /// Applies `count` listed `values`, each to the coordinates that `target_of` gives for it.
  void apply_listed(const Reg& count, const Reg& values, Kind listed_kind,
                    const std::function<Regs(const Reg& entry)>& target_of) {
    const ir::Expr& expr = fn_.kernel.expr;
    const Kind value_kind = kind_of(expr[body_.value.value].type, fn_.code.wide_offsets);
    // A guard of the new value alone is cheaper on vectors, so those values go back into the list.
    ir::Hook stores;
    std::vector<ir::ExprId> guards;
    for (const ir::ExprId id : body_.store.effects) {
      const bool waits = expr[id].form == ir::Form::guard && value_kind == Kind::f32 &&
                         expr[expr[id].value()].form == ir::Form::result &&
                         expr[id].predicate() == ir::kNoExpr;
      (waits ? guards : stores.effects).push_back(id);
    }
    b_.if_then(fn_.dim(choices_.prefetches_targets) > 0, [&] {
      b_.loop(0, count, 1, [&](const Reg& entry) {
        ExprEmitter emitter(fn_, target_of(entry));
        for (const ir::ExprId id : stores.effects) {
          if (is_access(expr[id])) prefetch(emitter.address(id));
        }
      });
    });
    for_batches(b_, 0, count, [&](const Regs& batch) {
      std::vector<Regs> targets;
      for (const Reg& entry : batch) targets.push_back(target_of(entry));
      for (std::size_t i = 0; i < batch.size(); ++i) {
        const Reg listed = gep(values, listed_kind, batch[i]);
        const Reg value = convert(load(listed, {listed_kind}), value_kind);
        const Reg result = update(stores, targets[i], {}, {value})[0];
        if (!guards.empty()) store(listed, result);
      }
    });
    if (guards.empty()) return;
    b_.loop(0, count, fn_.lanes, [&](const Reg& first) {
      const Reg results = load(gep(values, Kind::f32, first), b_.vector());
      const Reg live = fn_.mask({.active_lanes = count - first});
      for (const ir::ExprId guard : guards) fn_.check_guard(guard, results, live);
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::ScatterBody& body_;
  const ScatterChoices& choices_;
  ir::SourceTargetAxes axes_;
  const Regs& origin_;
  Range rows_;
  Range sources_;
  Range targets_;
};

}  // namespace

void emit_scatter(FunctionBuilder& fn) {
  fn.for_tasks([&](const Task& task) { Scatter(fn, task).run(); });
}

}  // namespace andon::codegen::cpu
