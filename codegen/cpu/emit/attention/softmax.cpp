// The attention skeleton. A task takes a block of queries through the keys that they can see, one
// block of keys at a time. For each query it keeps the online softmax's running max and sum, so the
// whole score matrix is never stored.
#include <algorithm>
#include <limits>

#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/products.hpp"
#include "codegen/cpu/emit/skeletons.hpp"
#include "ir/kernel/approximations.hpp"
#include "ir/module/cpu_abi.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// The rows of AttentionChoices::state.
constexpr int kMax = 0;
constexpr int kSum = 1;
constexpr int kScale = 2;
constexpr int kSumRemainder = 3;

Unrolled exp_nonpositive(const Unrolled& values) {
  return expand(ir::exp_of_nonpositive(), std::span(&values, 1));
}

/// Ignoring a NaN score makes this one instruction. The NaN still reaches the softmax's sum,
/// through its exp.
Reg max_ignoring_nan(const Reg& value, const Reg& running) {
  return select(value > running, value, running);
}

class Attention {
 public:
  Attention(FunctionBuilder& fn, const Task& task)
      : fn_(fn),
        b_(fn.b),
        body_(std::get<ir::AttentionBody>(fn.kernel.body)),
        choices_(std::get<AttentionChoices>(fn.code.body)),
        axes_(fn.kernel),
        task_(task),
        origin_(task.origin),
        queries_(task.ranges[axes_.query]),
        depth_(fn.full_range(axes_.depth)),
        value_depth_(fn.full_range(axes_.value_depth)),
        q_(fn.matrix(choices_.q)),
        scores_(fn.matrix(choices_.scores)),
        sums_(fn.matrix(choices_.sums)),
        state_(fn.matrix(choices_.state)),
        minus_infinity_(fn.b.real(kMinusInfinity)) {}

  void run(int phase) {
    switch (choices_.scores_method) {
      case ProductMethod::tiles: return emit_tiled();
      case ProductMethod::dots:
      case ProductMethod::axpys: return phase == 0 ? emit_decode() : merge_parts();
      case ProductMethod::quantized: unhandled_enumerator();
    }
  }

 private:
  /// How the online softmax adjusts to a new max.
  struct Rescaling {
    Reg shift;  ///< What to subtract from the new scores.
    Reg scale;  ///< The factor for everything summed so far.
  };
  Rescaling update_max(const Reg& max_address, const Reg& new_max) {
    // While every score is -Inf, so is the max, and subtracting it would give NaN.
    const Reg shift = select(equal(new_max, minus_infinity_), 0, new_max);
    const Reg scale = exp_nonpositive({load(max_address, new_max.type) - shift})[0];
    store(max_address, new_max);
    return {shift, scale};
  }

  /// A sum over the keys, in scratch memory. Its remainder is used only if it is compensated.
  struct RunningSum {
    Reg total;
    Reg remainder;
  };
  RunningSum sum_of_weights(const Reg& query) const {
    return {state_.at(kSum, query), state_.at(kSumRemainder, query)};
  }
  RunningSum sum_of_values(const Reg& row, const Reg& column) const {
    const Reg total = sums_.at(row, column);
    return {total, gep(total, Kind::f32, fn_.dim(choices_.remainders_at))};
  }

  void clear(const RunningSum& sum) {
    store(sum.total, b_.real(0, b_.vector()));
    if (choices_.compensated) store(sum.remainder, b_.real(0, b_.vector()));
  }

  void rescale_and_add(const RunningSum& sum, const Reg& scale, const Reg& term) const {
    if (choices_.compensated) {
      add_compensated(sum.total, sum.remainder, term, scale);
    } else {
      store(sum.total, multiply_add(load(sum.total, term.type), scale, term));
    }
  }

  /// Whether a query whose softmax has the sum `total` gives zeros.
  Reg gives_zero(const Reg& total) {
    switch (body_.bad_rows) {
      case ir::BadRows::nan: return equal(fn_.extent(axes_.key), 0);
      case ir::BadRows::zero_if_masked: return equal(total, 0);
      case ir::BadRows::zero: return !(total > 0);
    }
    unhandled_enumerator();
  }

  Reg normalized(const Reg& sum, const Reg& total, const Reg& reciprocal) {
    const Reg zero = gives_zero(total);
    return b_.as(select(zero, 0, sum * reciprocal), sum.type);
  }

  /// Sets the scores that a causal mask hides to -Inf. The run may lie along the queries or along
  /// the keys.
  Reg apply_causal_mask(const Reg& score, const VectorRun& run, int copy, const Reg& query,
                        const Reg& key) {
    if (!body_.causal_offset) return score;
    const Reg lane = b_.iota(b_.vector(Kind::i32)) + std::int64_t{copy} * fn_.lanes;
    const Reg beyond = b_.as(key - query - fn_.dim(*body_.causal_offset), {});
    // The distance is clamped so that the lanes can be compared in 32 bits.
    const Reg distance = convert(max(min(beyond, 1 << 20), -(1 << 20)), Kind::i32);
    return select(run.axis == axes_.query ? lane < distance : lane > negate(distance),
                  minus_infinity_, score);
  }

  /// The keys that any of this task's queries can see.
  Range visible_keys() {
    Range keys = fn_.full_range(axes_.key);
    if (body_.causal_offset) {
      // The end is rounded up, so that the inner loops meet a tail only at the end of the axis.
      const Reg visible = max(queries_.end + fn_.dim(*body_.causal_offset), 0);
      const std::int64_t unit = std::max(fn_.lanes, kMaxStreams);
      keys.end = min(keys.end, (visible + (unit - 1)) / unit * unit);
      keys.alignment = unit;
    }
    return keys;
  }

  void for_key_blocks(const Range& keys, const std::function<void(const Range&)>& body) {
    b_.loop(keys.begin, keys.end, choices_.block_keys, [&](const Reg& start) {
      body(keys.subrange(start, choices_.block_keys, choices_.block_keys));
    });
  }

  void for_query_vectors(const std::function<void(const Reg& column)>& body) {
    b_.loop(0, queries_.size(), fn_.lanes, body);
  }

  /// A block of K or V: in place, or packed through its hook.
  Matrix operand(const ir::Hook& hook, bool in_place, const ScratchMatrix& buffer,
                 const Range& keys, const Range& columns) {
    if (in_place) {
      return {ExprEmitter(fn_, with_coordinate(origin_, axes_.key, keys.begin)).address(hook.value),
              fn_.dim(fn_.kernel.access(hook.value).strides[axes_.key])};
    }
    const Matrix packed = fn_.matrix(buffer);
    pack_block(fn_, hook, origin_, keys, columns, packed);
    return packed;
  }

  /// Runs the score hook over a block, and leaves each query's new max in the row kScale.
  void score_block(const Range& keys) {
    pack_staged(fn_, choices_.staged, origin_, keys, queries_);
    fn_.for_runs(queries_, fn_.unroll(body_.score, axes_.query), [&](const VectorRun& run) {
      const Reg column = run.start - queries_.begin;
      std::vector<Variable> maxima;
      for (const Reg& earlier : load_run(state_.at(kMax, column), run))
        maxima.emplace_back(b_, earlier);
      b_.loop(0, keys.size(), 1, [&](const Reg& row) {
        ExprEmitter emitter(fn_, with_coordinate(origin_, axes_.key, keys.begin + row), run);
        bind_staged(fn_, choices_.staged, emitter, row, column, run);
        emitter.bind_result(ir::AttentionBody::kProduct, load_run(scores_.at(row, column), run));
        Unrolled scores = emitter.run(body_.score);
        for (int copy = 0; copy < run.copies; ++copy) {
          scores[copy] = apply_causal_mask(scores[copy], run, copy, run.start, keys.begin + row);
          maxima[copy].set(max_ignoring_nan(scores[copy], maxima[copy].get()));
        }
        store_run(scores_.at(row, column), scores);
      });
      Unrolled found;
      for (const Variable& running : maxima) found.push_back(running.get());
      store_run(state_.at(kScale, column), found);
    });
  }

  /// Replaces a block's scores with exp(score - max), and updates each query's max and sum. The row
  /// kScale holds the new maxima before, and the rescaling factors after.
  void exponentiate_block(const Range& keys) {
    constexpr int kKeysAtOnce = 4;
    for_query_vectors([&](const Reg& column) {
      const Rescaling change =
          update_max(state_.at(kMax, column), load(state_.at(kScale, column), b_.vector()));
      store(state_.at(kScale, column), change.scale);
      const Variable sum(b_, b_.real(0, b_.vector()));
      const auto exponentiate = [&](const Reg& row, int count) {
        const Matrix rows = scores_.from(row, column);
        Unrolled values;
        for (int i = 0; i < count; ++i)
          values.push_back(load(rows.at(i, 0), b_.vector()) - change.shift);
        values = exp_nonpositive(values);
        for (int i = 0; i < count; ++i) store(rows.at(i, 0), values[i]);
        const Reg added = combine_all(ir::Reduction::sum, values);
        sum.set(sum.get() + added);
      };
      const Reg stop = keys.size() - keys.size() % kKeysAtOnce;
      b_.loop(0, stop, kKeysAtOnce, [&](const Reg& row) { exponentiate(row, kKeysAtOnce); });
      if (!fn_.kernel.extents[axes_.key].is_multiple_of(kKeysAtOnce)) {
        b_.loop(stop, keys.size(), 1, [&](const Reg& row) { exponentiate(row, 1); });
      }
      rescale_and_add(sum_of_weights(column), change.scale, sum.get());
    });
  }

  /// Spreads the prefetching of `range` over the strips of a product with `rows` rows, and gives
  /// the share of the strip at `row`.
  Range prefetch_share(const Range& range, const Reg& row, const Reg& rows) {
    const int height = choices_.tile.rows;
    const Reg each = ceil_div(range.size() * height, rows);
    return range.subrange(min(range.begin + ceil_div(row, height) * each, range.end), each, 1);
  }

  /// While a strip of keys is scored, prefetches their rows of V, a share of this task's output,
  /// and a share of the next task's Q.
  void prefetch_during_scores(const Range& strip, const Range& visible, const Task& next) {
    // Only a head's first task prefetches V, since the later ones find it in the cache.
    b_.if_then(equal(queries_.begin, 0),
               [&] { prefetch_block(fn_, body_.v, origin_, strip, value_depth_); });
    const Range stored = prefetch_share(queries_, strip.begin, visible.end);
    prefetch_block(fn_, body_.store, origin_, stored, value_depth_);
    const Range later = prefetch_share(next.ranges[axes_.query], strip.begin, visible.end);
    prefetch_block(fn_, body_.q, next.origin, later, depth_);
  }

  /// While the strip of sums at `row` is computed, prefetches a share of the block of K after
  /// `keys`. After the last block, that is the next task's first.
  void prefetch_during_values(const Reg& row, const Range& keys, const Range& visible,
                              const Task& next) {
    const Reg is_last = keys.end >= visible.end;
    Regs origin = origin_;
    for (int axis = 0; axis < axes_.query; ++axis) {
      origin[axis] = select(is_last, next.origin[axis], origin[axis]);
    }
    const Range block =
        fn_.full_range(axes_.key).subrange(select(is_last, 0, keys.end), choices_.block_keys, 1);
    prefetch_block(fn_, body_.k, origin, prefetch_share(block, row, value_depth_.end), depth_);
  }

  /// With a query in each lane, the two products are transposed: scores = K * Q^T, and sums = V^T *
  /// probabilities.
  void emit_tiled() {
    const std::vector<ir::Dim>& extents = fn_.kernel.extents;
    pack_block(fn_, body_.q, origin_, depth_, queries_, q_);
    for_query_vectors([&](const Reg& column) {
      store(state_.at(kMax, column), b_.as(minus_infinity_, b_.vector()));
      clear(sum_of_weights(column));
      b_.loop(0, value_depth_.end, 1, [&](const Reg& row) { clear(sum_of_values(row, column)); });
    });
    const TileProduct common{.tile = choices_.tile,
                             .all_columns = extents[axes_.query],
                             .b_panel = std::int64_t{choices_.tile.vectors} * fn_.lanes,
                             .columns = queries_.size()};
    const Range visible = visible_keys();
    const Task next = fn_.tasks().task_after(task_);
    const Reg prefetches = fn_.dim(choices_.prefetches) > 0;
    for_key_blocks(visible, [&](const Range& keys) {
      const Matrix k = operand(body_.k, choices_.k_in_place, choices_.k, keys, depth_);
      TileProduct scores = common;
      // A block may have any number of keys. This Dim says so by posing as a parameter whose only
      // known divisor is 1; its value is never read.
      scores.all_rows = {1, 0};
      scores.a = k.data;
      scores.a_row = k.row;
      scores.b = q_.data;
      scores.b_step = q_.row;
      scores.c = scores_;
      scores.rows = keys.size();
      scores.depth = depth_.end;
      scores.before_strip = [&](const Reg& row, const Reg& height) {
        const Range strip = keys.subrange(keys.begin + row, height, 1);
        b_.if_then(prefetches, [&] { prefetch_during_scores(strip, visible, next); });
      };
      multiply_tiles(b_, scores);
      score_block(keys);
      exponentiate_block(keys);

      const Matrix v = operand(body_.v, choices_.v_in_place, choices_.v, keys, value_depth_);
      TileProduct values = common;
      values.all_rows = extents[axes_.value_depth];
      values.a = v.data;
      values.a_row = 1;
      values.a_step = v.row;
      values.b = scores_.data;
      values.b_step = scores_.row;
      values.c = sums_;
      values.rows = value_depth_.end;
      values.depth = keys.size();
      values.accumulates = 1;
      values.scales = state_.at(kScale, 0);
      if (choices_.compensated) values.remainders_at = fn_.dim(choices_.remainders_at);
      values.before_strip = [&](const Reg& row, const Reg&) {
        b_.if_then(prefetches, [&] { prefetch_during_values(row, keys, visible, next); });
      };
      multiply_tiles(b_, values);
    });
    for_query_vectors([&](const Reg& column) {
      const Reg total = load(state_.at(kSum, column), b_.vector());
      const Reg reciprocal = 1 / total;
      b_.loop(0, value_depth_.end, 1, [&](const Reg& row) {
        const Reg address = sums_.at(row, column);
        store(address, normalized(load(address, b_.vector()), total, reciprocal));
      });
    });
    std::optional<Matrix> temporary;
    if (choices_.transposes_store) temporary = fn_.matrix(choices_.temporary);
    store_block(fn_, body_.store, ir::AttentionBody::kResult, origin_, value_depth_, queries_,
                sums_, temporary);
  }

  /// One step of the online softmax for one query, with the keys in the lanes. It replaces the
  /// block's products with exp(score - max), and updates the query's state.
  void softmax_row(const Reg& row, const Range& keys) {
    const Reg query = queries_.begin + row;
    const Variable maxima(b_, b_.as(load(state_.at(kMax, row), {Kind::f32}), b_.vector()));
    fn_.for_runs(keys, 1, [&](const VectorRun& run) {
      const Reg address = scores_.at(row, run.start - keys.begin);
      ExprEmitter emitter(fn_, with_coordinate(origin_, axes_.query, query), run);
      emitter.bind_result(ir::AttentionBody::kProduct, load_run(address, run));
      const Reg visible = apply_causal_mask(emitter.run(body_.score)[0], run, 0, query, run.start);
      const Reg score = fn_.padded(run, visible, minus_infinity_);
      maxima.set(max_ignoring_nan(score, maxima.get()));
      store(address, score);
    });
    const Rescaling change =
        update_max(state_.at(kMax, row), reduce_lanes(ir::Reduction::max, maxima.get()));
    store(state_.at(kScale, row), change.scale);
    const Variable sum(b_, b_.real(0, b_.vector()));
    b_.loop(0, keys.size(), fn_.lanes, [&](const Reg& column) {
      const Reg address = scores_.at(row, column);
      const Reg weights = exp_nonpositive({load(address, b_.vector()) - change.shift})[0];
      store(address, weights);
      sum.set(sum.get() + weights);
    });
    rescale_and_add(sum_of_weights(row), change.scale, reduce_lanes(ir::Reduction::sum, sum.get()));
  }

  /// Emits `body` for each of a few queries, and each vector of its sums.
  void for_sums(const std::function<void(const Reg& row, const Reg& column)>& body) {
    b_.loop(0, queries_.size(), 1, [&](const Reg& row) {
      b_.loop(0, value_depth_.end, fn_.lanes, [&](const Reg& column) { body(row, column); });
    });
  }

  void start_decode() {
    for_query_vectors([&](const Reg& row) {
      store(state_.at(kMax, row), b_.as(minus_infinity_, b_.vector()));
      clear(sum_of_weights(row));
    });
    for_sums([&](const Reg& row, const Reg& column) { clear(sum_of_values(row, column)); });
  }

  void finish_decode() {
    for_sums([&](const Reg& row, const Reg& column) {
      const Reg total = load(state_.at(kSum, row), {Kind::f32});
      const Reg reciprocal = 1 / total;
      const Reg address = sums_.at(row, column);
      store(address, normalized(load(address, b_.vector()), total, reciprocal));
    });
    store_block(fn_, body_.store, ir::AttentionBody::kResult, origin_, queries_, value_depth_,
                sums_);
  }

  /// For a few queries: both products are skinny, and read K and V through their hooks. Each
  /// prefetches the other's next block, so that memory is kept busy throughout.
  void emit_decode() {
    const Reg rows = queries_.size();
    const int most = choices_.tile.rows;
    const Matrix block_sums = fn_.matrix(choices_.temporary);
    const auto prefetching = [&](const ir::Hook& hook, const Reg& first, const Range& columns) {
      return [this, &hook, first, &columns](const Reg& done, int count) {
        const Reg key = first + done;
        prefetch_block(fn_, hook, origin_, {axes_.key, key, key + count}, columns);
      };
    };
    pack_block(fn_, body_.q, origin_, queries_, depth_, q_);
    start_decode();
    for_key_blocks(fn_.tasks().part_of(visible_keys(), task_, kLineWords), [&](const Range& keys) {
      multiply_skinny(fn_, {choices_.scores_method, most, rows, q_, &body_.k, origin_, depth_, keys,
                            scores_, false, prefetching(body_.v, keys.begin, value_depth_)});
      b_.loop(0, rows, 1, [&](const Reg& row) { softmax_row(row, keys); });
      multiply_skinny(
          fn_, {choices_.values_method, most, rows, scores_, &body_.v, origin_, keys, value_depth_,
                block_sums, true, prefetching(body_.k, keys.end, depth_)});
      for_sums([&](const Reg& row, const Reg& column) {
        const Reg scale = load(state_.at(kScale, row), {Kind::f32});
        rescale_and_add(sum_of_values(row, column), scale,
                        load(block_sums.at(row, column), b_.vector()));
      });
    });
    if (fn_.code.phases == 1) return finish_decode();
    const Matrix part = part_results(task_.index);
    for_sums([&](const Reg& row, const Reg& column) {
      store(part.at(row, kLineWords + column), load(sums_.at(row, column), b_.vector()));
    });
    b_.loop(0, rows, 1, [&](const Reg& row) {
      for (const int entry : {kMax, kSum}) {
        store(part.at(row, entry), load(state_.at(entry, row), {Kind::f32}));
      }
    });
  }

  /// Where a task leaves its results when the keys are split.
  Matrix part_results(const Reg& task) const {
    const Matrix all{fn_.pointer(ir::cpu_abi::kSharedSlot), choices_.part_words};
    return all.from(task * choices_.tile.rows, 0);
  }

  /// The first task of each head adds up the parts in order, as it would further blocks of keys.
  void merge_parts() {
    b_.if_then(equal(task_.part, 0), [&] {
      start_decode();
      b_.loop(task_.index, task_.index + fn_.dim(fn_.code.parts), 1, [&](const Reg& task) {
        const Matrix part = part_results(task);
        b_.loop(0, queries_.size(), 1, [&](const Reg& row) {
          const Reg own_max = load(part.at(row, kMax), {Kind::f32});
          const Reg address = state_.at(kMax, row);
          const Rescaling change =
              update_max(address, max_ignoring_nan(own_max, load(address, {Kind::f32})));
          const Reg weight = exp_nonpositive({own_max - change.shift})[0];
          rescale_and_add(sum_of_weights(row), change.scale,
                          load(part.at(row, kSum), {Kind::f32}) * weight);
          b_.loop(0, value_depth_.end, fn_.lanes, [&](const Reg& column) {
            rescale_and_add(sum_of_values(row, column), change.scale,
                            load(part.at(row, kLineWords + column), b_.vector()) * weight);
          });
        });
      });
      finish_decode();
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::AttentionBody& body_;
  const AttentionChoices& choices_;
  ir::AttentionAxes axes_;
  const Task& task_;
  const Regs& origin_;
  const Range& queries_;
  Range depth_;
  Range value_depth_;
  Matrix q_;
  Matrix scores_;
  Matrix sums_;
  Matrix state_;
  Reg minus_infinity_;
};

}  // namespace

void emit_attention(FunctionBuilder& fn, int phase) {
  fn.for_tasks([&](const Task& task) { Attention(fn, task).run(phase); });
}

}  // namespace andon::codegen::cpu
