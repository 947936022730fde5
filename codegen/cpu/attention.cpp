// The attention skeleton. A task takes a block of queries past the keys that they can see, a block
// at a time, keeping for each query the online softmax's max and sum.
#include <algorithm>
#include <limits>

#include "codegen/cpu/blocks.hpp"
#include "codegen/cpu/products.hpp"
#include "ir/approximations.hpp"
#include "ir/graph.hpp"

namespace andon::codegen::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The rows of CpuAttention::state.
enum State : std::uint8_t { kMax, kSum, kScale };

Bundle exp_nonpositive(const Bundle& values) {
  return expand(ir::exp_of_nonpositive(), std::span(&values, 1));
}

/// A NaN is passed over, which takes one instruction. It still reaches the sum, through its exp.
Reg larger(const Reg& value, const Reg& running) { return select(value > running, value, running); }

class Attention {
 public:
  Attention(Routine& routine, const Task& task)
      : routine_(routine),
        b_(routine.b),
        body_(std::get<ir::AttentionBody>(routine.kernel.body)),
        choice_(std::get<planner::CpuAttention>(routine.choices.body)),
        axes_(routine.kernel),
        task_(task),
        origin_(task.origin),
        queries_(task.ranges[axes_.query]),
        depth_(routine.whole(axes_.depth)),
        value_depth_(routine.whole(axes_.value_depth)),
        q_(routine.matrix(choice_.q)),
        scores_(routine.matrix(choice_.scores)),
        sums_(routine.matrix(choice_.sums)),
        state_(routine.matrix(choice_.state)),
        lowest_(routine.b.real(-kInfinity)) {}

  void run() {
    if (choice_.scores_method == planner::ProductMethod::tiles) {
      by_tiles();
    } else {
      by_streaming();
    }
  }

 private:
  /// What a new max does to the online softmax.
  struct Rebase {
    Reg shift;  ///< What to subtract from the new scores.
    Reg scale;  ///< For everything summed so far.
  };
  Rebase rebase(const Reg& max_address, const Reg& new_max) {
    // While every score is -Inf, subtracting the max would make NaNs.
    const Reg shift = select(equal(new_max, lowest_), 0, new_max);
    const Reg scale = exp_nonpositive({load(max_address, new_max.type) - shift})[0];
    store(max_address, new_max);
    return {shift, scale};
  }

  Reg normalized(const Reg& sum, const Reg& total, const Reg& reciprocal) {
    Reg zero = equal(routine_.extent(axes_.key), 0);
    if (body_.bad_rows == ir::BadRows::zero_if_masked) zero = equal(total, 0);
    if (body_.bad_rows == ir::BadRows::zero) zero = !(total > 0);
    return b_.as(select(zero, 0, sum * reciprocal), sum.type);
  }

  /// Gives -Inf to the lanes of a run that a causal mask hides.
  Reg hide(const Reg& score, const Run& run, int copy, const Reg& query, const Reg& key) {
    if (!body_.causal_offset) return score;
    const Reg lane = b_.iota(b_.vector(Kind::i32)) + std::int64_t{copy} * routine_.lanes;
    const Reg beyond = b_.as(key - query - routine_.dim(*body_.causal_offset), {});
    const Reg distance = convert(max(min(beyond, 1 << 20), -(1 << 20)), Kind::i32);
    return select(run.axis == axes_.query ? lane < distance : lane > negate(distance), lowest_,
                  score);
  }

  Range visible_keys() {
    Range keys = routine_.whole(axes_.key);
    if (body_.causal_offset) {
      // Whole vectors of keys keep the edges that the other loops know.
      const Reg visible = max(queries_.end + routine_.dim(*body_.causal_offset), 0);
      const std::int64_t unit = std::max(routine_.lanes, kMostStreams);
      keys.end = min(keys.end, (visible + (unit - 1)) / unit * unit);
      keys.unit = unit;
    }
    return keys;
  }

  void for_blocks(const Range& keys, const std::function<void(const Range&)>& body) {
    b_.loop(0, keys.end, choice_.keys,
            [&](const Reg& start) { body(keys.part(start, choice_.keys, choice_.keys)); });
  }

  void for_query_vectors(const std::function<void(const Reg& column)>& body) {
    b_.loop(0, queries_.size(), routine_.lanes, body);
  }

  /// K or V, as it lies or through its hook.
  Matrix operand(const ir::Hook& hook, bool in_place, const planner::CpuBuffer& buffer,
                 const Range& keys, const Range& columns) {
    if (in_place) {
      return {Site(routine_, moved(origin_, axes_.key, keys.begin)).address(hook.value),
              routine_.dim(routine_.kernel.access(hook.value).strides[axes_.key])};
    }
    const Matrix packed = routine_.matrix(buffer);
    fill(routine_, hook, origin_, keys, columns, packed);
    return packed;
  }

  /// Runs the score hook over a block, and moves each query's max on.
  void score_block(const Range& keys) {
    fill_staged(routine_, choice_.staged, origin_, keys, queries_);
    routine_.for_runs(queries_, routine_.unroll(body_.score, axes_.query), [&](const Run& run) {
      const Reg column = run.start - queries_.begin;
      std::vector<Variable> maxima;
      for (const Reg& earlier : load_run(state_.at(kMax, column), run))
        maxima.emplace_back(b_, earlier);
      b_.loop(0, keys.size(), 1, [&](const Reg& row) {
        Site site(routine_, moved(origin_, axes_.key, keys.begin + row), run);
        supply_staged(routine_, choice_.staged, site, row, column, run);
        site.supply_result(ir::AttentionBody::kProduct, load_run(scores_.at(row, column), run));
        Bundle scores = site.run(body_.score);
        for (int copy = 0; copy < run.copies; ++copy) {
          scores[copy] = hide(scores[copy], run, copy, run.start, keys.begin + row);
          maxima[copy].set(larger(scores[copy], maxima[copy].get()));
        }
        store_run(scores_.at(row, column), scores);
      });
      Bundle found;
      for (const Variable& running : maxima) found.push_back(running.get());
      store_run(state_.at(kScale, column), found);
    });
  }

  /// Turns a block's scores into weights. The new maxima arrive in the row of the scales.
  void weigh_block(const Range& keys) {
    constexpr int kKeysAtOnce = 4;
    for_query_vectors([&](const Reg& column) {
      const Rebase change =
          rebase(state_.at(kMax, column), load(state_.at(kScale, column), b_.vector()));
      store(state_.at(kScale, column), change.scale);
      const Variable sum(b_, b_.real(0, b_.vector()));
      const auto weigh = [&](const Reg& row, int count) {
        const Matrix rows = scores_.from(row, column);
        Bundle values;
        for (int i = 0; i < count; ++i)
          values.push_back(load(rows.at(i, 0), b_.vector()) - change.shift);
        values = exp_nonpositive(values);
        for (int i = 0; i < count; ++i) store(rows.at(i, 0), values[i]);
        const Reg added = combine_all(ir::Reduction::sum, values);
        sum.set(sum.get() + added);
      };
      const Reg stop = keys.size() - keys.size() % kKeysAtOnce;
      b_.loop(0, stop, kKeysAtOnce, [&](const Reg& row) { weigh(row, kKeysAtOnce); });
      if (!routine_.kernel.extents[axes_.key].is_multiple_of(kKeysAtOnce)) {
        b_.loop(stop, keys.size(), 1, [&](const Reg& row) { weigh(row, 1); });
      }
      const Reg earlier = load(state_.at(kSum, column), b_.vector());
      store(state_.at(kSum, column), multiply_add(earlier, change.scale, sum.get()));
    });
  }

  /// The part of `range` that falls to the strip at `row`, of a product with `rows` rows.
  Range share(const Range& range, const Reg& row, const Reg& rows) {
    const int height = choice_.tile.rows;
    const Reg each = ceil_div(range.size() * height, rows);
    return range.part(min(range.begin + ceil_div(row, height) * each, range.end), each, 1);
  }

  /// While a strip of keys is scored, asks for their values, and for some of the memory that this
  /// task ends with and the next one starts with.
  void fetch_during_scores(const Range& strip, const Range& visible, const Task& next) {
    // The later queries find V in the cache.
    b_.when(equal(queries_.begin, 0),
            [&] { prefetch_block(routine_, body_.v, origin_, strip, value_depth_); });
    const Range stored = share(queries_, strip.begin, visible.end);
    prefetch_block(routine_, body_.store, origin_, stored, value_depth_);
    const Range later = share(next.ranges[axes_.query], strip.begin, visible.end);
    prefetch_block(routine_, body_.q, next.origin, later, depth_);
  }

  /// While the sums from `row` are made, asks for some of the block of K that comes after `keys`.
  void fetch_during_values(const Reg& row, const Range& keys, const Range& visible,
                           const Task& next) {
    const Reg is_last = keys.end >= visible.end;
    Regs origin = origin_;
    for (int axis = 0; axis < axes_.query; ++axis) {
      origin[axis] = select(is_last, next.origin[axis], origin[axis]);
    }
    const Range block =
        routine_.whole(axes_.key).part(select(is_last, 0, keys.end), choice_.keys, 1);
    prefetch_block(routine_, body_.k, origin, share(block, row, value_depth_.end), depth_);
  }

  void by_tiles() {
    const std::vector<ir::Dim>& extents = routine_.kernel.extents;
    fill(routine_, body_.q, origin_, depth_, queries_, q_);
    for_query_vectors([&](const Reg& column) {
      const Reg zero = b_.real(0, b_.vector());
      store(state_.at(kMax, column), b_.as(lowest_, b_.vector()));
      store(state_.at(kSum, column), zero);
      b_.loop(0, value_depth_.end, 1, [&](const Reg& row) { store(sums_.at(row, column), zero); });
    });
    const TileProduct common{.tile = choice_.tile,
                             .all_columns = extents[axes_.query],
                             .b_panel = std::int64_t{choice_.tile.vectors} * routine_.lanes,
                             .columns = queries_.size()};
    const Range visible = visible_keys();
    const Task next = routine_.task_after(task_);
    const Reg fetches = routine_.dim(choice_.fetches) > 0;
    for_blocks(visible, [&](const Range& keys) {
      const Matrix k = operand(body_.k, choice_.k_in_place, choice_.k, keys, depth_);
      TileProduct scores = common;
      scores.all_rows = {1, 0};  // Blocks of keys come in every size.
      scores.a = k.data;
      scores.a_row = k.row;
      scores.b = q_.data;
      scores.b_step = q_.row;
      scores.c = scores_;
      scores.rows = keys.size();
      scores.depth = depth_.end;
      scores.before_strip = [&](const Reg& row, const Reg& height) {
        const Range strip = keys.part(keys.begin + row, height, 1);
        b_.when(fetches, [&] { fetch_during_scores(strip, visible, next); });
      };
      multiply_tiles(b_, scores);
      score_block(keys);
      weigh_block(keys);

      const Matrix v = operand(body_.v, choice_.v_in_place, choice_.v, keys, value_depth_);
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
      values.adds = 1;
      values.scales = state_.at(kScale, 0);
      values.before_strip = [&](const Reg& row, const Reg&) {
        b_.when(fetches, [&] { fetch_during_values(row, keys, visible, next); });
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
    std::optional<Matrix> spare;
    if (choice_.transposes_store) spare = routine_.matrix(choice_.spare);
    drain(routine_, body_.store, ir::AttentionBody::kResult, origin_, value_depth_, queries_, sums_,
          spare);
  }

  /// For one query, with the keys in the lanes: turns a block's products into weights.
  void weigh_row(const Reg& row, const Range& keys) {
    const Reg query = queries_.begin + row;
    const Variable maxima(b_, b_.as(load(state_.at(kMax, row), {Kind::f32}), b_.vector()));
    routine_.for_runs(keys, 1, [&](const Run& run) {
      const Reg address = scores_.at(row, run.start - keys.begin);
      Site site(routine_, moved(origin_, axes_.query, query), run);
      site.supply_result(ir::AttentionBody::kProduct, load_run(address, run));
      const Reg visible = hide(site.run(body_.score)[0], run, 0, query, run.start);
      const Reg score = routine_.padded(run, visible, lowest_);
      maxima.set(larger(score, maxima.get()));
      store(address, score);
    });
    const Rebase change = rebase(state_.at(kMax, row), fold(ir::Reduction::max, maxima.get()));
    store(state_.at(kScale, row), change.scale);
    const Variable sum(b_, b_.real(0, b_.vector()));
    b_.loop(0, keys.size(), routine_.lanes, [&](const Reg& column) {
      const Reg address = scores_.at(row, column);
      const Reg weights = exp_nonpositive({load(address, b_.vector()) - change.shift})[0];
      store(address, weights);
      sum.set(sum.get() + weights);
    });
    const Reg added = fold(ir::Reduction::sum, sum.get());
    const Reg earlier = load(state_.at(kSum, row), {Kind::f32});
    store(state_.at(kSum, row), multiply_add(earlier, change.scale, added));
  }

  void by_streaming() {
    const Reg rows = queries_.size();
    const int most = choice_.tile.rows;
    const Matrix block_sums = routine_.matrix(choice_.spare);
    const auto for_sums = [&](const std::function<Reg(const Reg& row, const Reg& column)>& value) {
      b_.loop(0, rows, 1, [&](const Reg& row) {
        b_.loop(0, value_depth_.end, routine_.lanes, [&](const Reg& column) {
          const Reg sum = value(row, column);
          store(sums_.at(row, column), sum);
        });
      });
    };
    fill(routine_, body_.q, origin_, queries_, depth_, q_);
    store(state_.at(kMax, 0), b_.as(lowest_, b_.vector()));
    store(state_.at(kSum, 0), b_.real(0, b_.vector()));
    for_sums([&](const Reg&, const Reg&) { return b_.real(0, b_.vector()); });
    for_blocks(visible_keys(), [&](const Range& keys) {
      multiply_skinny(routine_, {choice_.scores_method, most, rows, q_, &body_.k, origin_, depth_,
                                 keys, scores_});
      b_.loop(0, rows, 1, [&](const Reg& row) { weigh_row(row, keys); });
      multiply_skinny(routine_, {choice_.values_method, most, rows, scores_, &body_.v, origin_,
                                 keys, value_depth_, block_sums});
      for_sums([&](const Reg& row, const Reg& column) {
        const Reg scale = load(state_.at(kScale, row), {Kind::f32});
        const Reg earlier = load(sums_.at(row, column), b_.vector());
        return multiply_add(earlier, scale, load(block_sums.at(row, column), b_.vector()));
      });
    });
    for_sums([&](const Reg& row, const Reg& column) {
      const Reg total = load(state_.at(kSum, row), {Kind::f32});
      const Reg reciprocal = 1 / total;
      return normalized(load(sums_.at(row, column), b_.vector()), total, reciprocal);
    });
    drain(routine_, body_.store, ir::AttentionBody::kResult, origin_, queries_, value_depth_,
          sums_);
  }

  Routine& routine_;
  Builder& b_;
  const ir::AttentionBody& body_;
  const planner::CpuAttention& choice_;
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
  Reg lowest_;
};

}  // namespace

void generate_attention(Routine& routine) {
  routine.for_tasks([&](const Task& task) { Attention(routine, task).run(); });
}

}  // namespace andon::codegen::cpu
