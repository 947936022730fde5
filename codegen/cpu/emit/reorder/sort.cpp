// The sort skeleton. Each method lists some of a row's entries in the order of their positions,
// sorts that list stably, and runs the store hook over the ranks that those entries have.
#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/reorder/entries.hpp"
#include "codegen/cpu/emit/reorder/quicksort.hpp"
#include "codegen/cpu/emit/skeletons.hpp"
#include "ir/module/cpu_abi.hpp"

namespace andon::codegen::cpu {
namespace {

class SortRow {
 public:
  SortRow(FunctionBuilder& fn, const Task& task, Regs place)
      : fn_(fn),
        b_(fn.b),
        body_(std::get<ir::SortBody>(fn.kernel.body)),
        choices_(std::get<SortChoices>(fn.code.body)),
        task_(task),
        place_(std::move(place)),
        sources_(fn.full_range(ir::SourceTargetAxes(fn.kernel).source)),
        ranks_(fn.full_range(ir::SourceTargetAxes(fn.kernel).target)),
        key_kind_(kind_of(fn.kernel.expr[body_.key.value].type, fn.code.wide_offsets)),
        position_kind_(kind_of(ir::Type::index, fn.code.wide_offsets)),
        list_(key_kind_, position_kind_, fn.local(choices_.entries_offset),
              fn.dim(choices_.capacity) + SortChoices::kPadding) {}

  void run(int phase) {
    switch (choices_.method) {
      case SortMethod::whole: return sort_whole();
      case SortMethod::select: return select_first();
      case SortMethod::split: return phase == 0 ? share_keys() : sort_part();
      case SortMethod::keys: return sort_keys();
    }
  }

 private:
  struct Entry {
    Reg key;
    Reg position;
  };

  Reg lowest_key() { return identity(b_, ir::Reduction::max, {key_kind_}); }
  Reg highest_key() { return identity(b_, ir::Reduction::min, {key_kind_}); }
  Reg as_position(const Reg& position) { return convert(b_.as(position, {}), position_kind_); }
  Reg positions_from(const Reg& start) {
    return as_position(start) + b_.iota(b_.vector(position_kind_));
  }
  Reg copy_start(const VectorRun& run, int copy) const {
    return run.start + std::int64_t{copy} * fn_.lanes;
  }

  void for_keys(const Range& range,
                const std::function<void(const VectorRun&, const Unrolled& keys)>& body) {
    fn_.for_runs(range, fn_.unroll(body_.key, range.axis), [&](const VectorRun& run) {
      body(run, ExprEmitter(fn_, place_, run).run(body_.key));
    });
  }

  /// Runs the store hook over `ranks`, whose first has the first entry of `sorted`.
  void store_ranks(const Range& ranks, const Entries& sorted) {
    fn_.for_runs(ranks, 1, [&](const VectorRun& run) {
      ExprEmitter emitter(fn_, place_, run);
      const Reg positions = fn_.padded(run, sorted.position(run.start - ranks.begin, fn_.lanes), 0);
      emitter.bind_result(ir::SortBody::kResult, {convert(positions, Kind::i64)});
      emitter.run(body_.store);
    });
  }

  void sort_whole() {
    const Entries entries = list_.entries();
    for_keys(sources_, [&](const VectorRun& run, const Unrolled& keys) {
      for (int copy = 0; copy < run.copies; ++copy) {
        const Reg start = copy_start(run, copy);
        entries.set(start, keys[copy], positions_from(start));
      }
    });
    list_.resize(sources_.end);
    list_.sort();
    store_ranks(ranks_, list_.entries());
  }

  /// The list's second pair of arrays takes the sorted keys, which may run on into its positions.
  void sort_keys() {
    const Entries entries = list_.entries();
    const Variable ambiguous(b_, b_.as(0, b_.vector(Kind::i32)));
    fn_.for_runs(sources_, 1, [&](const VectorRun& run) {
      ExprEmitter emitter(fn_, place_, run);
      store_run(entries.from(run.start).keys, emitter.run(body_.key));
      for (const Reg& mask : emitter.run(body_.is_ambiguous)) {
        ambiguous.set(ambiguous.get() | sign_extend(fn_.padded(run, mask, 0), Kind::i32));
      }
    });
    const auto without_positions = [&] {
      const Reg sorted = list_.spare_entries().keys;
      quicksort(b_, entries.keys, entries.positions, sorted, sources_.end);
      fn_.for_runs(ranks_, 1, [&](const VectorRun& run) {
        ExprEmitter emitter(fn_, place_, run);
        emitter.bind_result(ir::SortBody::kKey,
                            load_run(gep(sorted, Kind::i32, run.start), run, Kind::i32));
        emitter.run(body_.store_by_key);
      });
    };
    b_.if_then(
        body_.is_ambiguous.value == ir::kNoExpr ? 0 : any_lane(ambiguous.get() < 0),
        [&] { sort_whole(); }, without_positions);
  }

  /// Lists only the keys up to a bound. Whenever the list is full, it is cut to its first few, and
  /// the bound falls below the last of those. Most vectors then cost one comparison.
  void select_first() {
    const Variable bound(b_, highest_key());
    // Each round reads on until the list is full, or to the end of the row.
    b_.loop_by(0, sources_.end, [&](const Reg& round_start) {
      const Variable reached(b_, round_start);
      const std::int64_t step = std::int64_t{fn_.unroll(body_.key, sources_.axis)} * fn_.lanes;
      const Reg most = bound.get();
      b_.loop_by(round_start, sources_.end, [&](const Reg& start) {
        list_keys_up_to(most, sources_.subrange(start, step, step));
        reached.set(start + step);
        return select(list_.size() < fn_.dim(choices_.capacity), step, sources_.end);
      });
      list_.sort();
      list_.resize(ranks_.end);
      // A later key that equals the last one kept would go after it.
      bound.set(max(list_.entries().key(ranks_.end - 1), lowest_key() + 1) - 1);
      return reached.get() - round_start;
    });
    store_ranks(ranks_, list_.entries());
  }

  void list_keys_up_to(const Reg& most, const Range& range) {
    for_keys(range, [&](const VectorRun& run, const Unrolled& keys) {
      const auto passes = [&](const Reg& key) { return fn_.padded(run, key <= most, 0); };
      b_.if_then(any_lane(passes(combine_all(ir::Reduction::min, keys))), [&] {
        for (int copy = 0; copy < run.copies; ++copy) {
          const Reg mask = passes(keys[copy]);
          list_.append(keys[copy], positions_from(copy_start(run, copy)), mask);
        }
      });
    });
  }

  /// A split row's keys, in the shared workspace.
  Reg shared_key(const Reg& position) const {
    const Reg row = task_.index / fn_.dim(fn_.code.parts);
    const Reg memory = fn_.pointer(ir::cpu_abi::kSharedSlot);
    return gep(gep(memory, Kind::i8, row * fn_.dim(choices_.row_bytes)), key_kind_, position);
  }

  void share_keys() {
    for_keys(fn_.tasks().part_of(sources_, task_, kLineWords),
             [&](const VectorRun& run, const Unrolled& keys) {
               store_run(shared_key(run.start), keys);
             });
  }

  /// Sorts a sample of the row in the task's own list. Every part takes the same sample.
  void sort_samples() {
    const Reg samples = fn_.dim(choices_.capacity);
    const Reg spacing = sources_.end / samples;
    const Entries entries = list_.entries();
    b_.loop(0, samples, 1, [&](const Reg& sample) {
      // Evenly spaced samples could all meet the same phase of a periodic row.
      const Reg jitter = ((sample * 0x9e3779b1) >> 8) % spacing;
      const Reg position = sample * spacing + jitter;
      const Reg key = load(shared_key(position), {key_kind_});
      entries.set(sample, key, as_position(position));
    });
    list_.resize(samples);
    list_.sort();
  }

  /// A sample sort. Two of the sorted samples bound the entries that this task takes. They are
  /// compared by position too, so that a run of equal keys is divided as evenly as any other.
  void sort_part() {
    sort_samples();
    const Entries samples = list_.entries();
    const auto splitter = [&](const Reg& part, const Reg& is_outermost, const Entry& outermost) {
      const Reg sample = select(is_outermost, 0, part * SortChoices::kSamples);
      return Entry{select(is_outermost, outermost.key, samples.key(sample)),
                   select(is_outermost, outermost.position, samples.position(sample))};
    };
    const Reg next = task_.part + 1;
    const Entry low = splitter(task_.part, equal(task_.part, 0), {lowest_key(), as_position(0)});
    const Entry high = splitter(next, equal(next, fn_.dim(fn_.code.parts)),
                                {highest_key(), as_position(sources_.end)});
    const auto goes_before = [](const Entry& a, const Entry& b) {
      const Reg ties = equal(a.key, b.key);
      const Reg wins_tie = ties & (a.position < b.position);
      return (a.key < b.key) | wins_tie;
    };
    const auto for_entries = [&](const std::function<void(const VectorRun&, const Entry&)>& body) {
      fn_.for_runs(sources_, 1, [&](const VectorRun& run) {
        body(run, {load(shared_key(run.start), b_.vector(key_kind_)), positions_from(run.start)});
      });
    };

    const Variable earlier(b_, b_.as(0, {}));
    for_entries([&](const VectorRun& run, const Entry& entry) {
      const Reg count = count_lanes(fn_.padded(run, goes_before(entry, low), 0));
      earlier.set(earlier.get() + count);
    });
    const Reg first_rank = earlier.get();
    b_.if_then(first_rank < ranks_.end, [&] {
      const Reg capacity = fn_.dim(choices_.shared_capacity);
      const EntryList own(key_kind_, position_kind_, shared_key(capacity), capacity,
                          first_rank + task_.part * SortChoices::kPadding);
      for_entries([&](const VectorRun& run, const Entry& entry) {
        const Reg from_low = !goes_before(entry, low);
        own.append(entry.key, entry.position,
                   fn_.padded(run, from_low & goes_before(entry, high), 0));
      });
      own.sort();
      const Range ranks = ranks_.subrange(first_rank, own.size(), 1);
      store_ranks(ranks, own.entries());
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::SortBody& body_;
  const SortChoices& choices_;
  const Task& task_;
  Regs place_;
  Range sources_;
  Range ranks_;
  Kind key_kind_;
  Kind position_kind_;
  EntryList list_;  // In the thread's own memory.
};

}  // namespace

void emit_sort(FunctionBuilder& fn, int phase) {
  const int axis = std::get<SortChoices>(fn.code.body).row_axis;
  fn.for_tasks([&](const Task& task) {
    const Range rows = axis < 0 ? Range{-1, 0, 1} : task.ranges[axis];
    fn.b.loop(rows.begin, rows.end, 1, [&](const Reg& row) {
      SortRow(fn, task, with_coordinate(task.origin, axis, row)).run(phase);
    });
  });
}

}  // namespace andon::codegen::cpu
