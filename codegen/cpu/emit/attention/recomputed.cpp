// The attention skeleton with no softmax: the score hook gives each weight as it is. As in
// softmax.cpp, a task takes a block of queries, one in each lane, through blocks of keys.
#include <algorithm>

#include "codegen/cpu/emit/arithmetic.hpp"
#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/products.hpp"
#include "codegen/cpu/emit/skeletons.hpp"

namespace andon::codegen::cpu {
namespace {

class RecomputedScores {
 public:
  RecomputedScores(FunctionBuilder& fn, const Task& task)
      : fn_(fn),
        b_(fn.b),
        body_(std::get<ir::AttentionBody>(fn.kernel.body)),
        choices_(std::get<AttentionChoices>(fn.code.body)),
        axes_(fn.kernel),
        origin_(task.origin),
        queries_(task.ranges[axes_.query]),
        depth_(fn.full_range(axes_.depth)),
        value_depth_(fn.full_range(axes_.value_depth)),
        scores_(fn.matrix(choices_.scores)),
        sums_(fn.matrix(choices_.sums)),
        reduction_(body_.reduction == ir::KeyReduction::max ? ir::Reduction::max
                                                            : ir::Reduction::sum) {}

  void run() {
    pack_block(fn_, body_.q, origin_, depth_, queries_, fn_.matrix(choices_.q));
    if (body_.has_second_product()) {
      pack_block(fn_, body_.q2, origin_, depth_, queries_, fn_.matrix(choices_.q2));
    }
    b_.loop(0, queries_.size(), fn_.lanes, [&](const Reg& column) {
      store(fn_.matrix(choices_.state).at(0, column), b_.real(1, b_.vector()));
      b_.loop(0, value_depth_.end, 1, [&](const Reg& row) {
        store(sums_.at(row, column), nothing());
        if (choices_.compensated) store(remainder_of(sums_.at(row, column)), nothing());
      });
    });
    const Range visible = visible_keys();
    b_.loop(visible.begin, visible.end, choices_.block_keys, [&](const Reg& start) {
      const Range keys = visible.subrange(start, choices_.block_keys, choices_.block_keys);
      multiply_keys(choices_.q, operand(body_.k, choices_.k_in_place, choices_.k, keys, depth_),
                    keys, scores_);
      if (body_.has_second_product()) {
        multiply_keys(choices_.q2,
                      operand(body_.k2, choices_.k2_in_place, choices_.k, keys, depth_), keys,
                      fn_.matrix(choices_.second_scores));
      }
      weigh(keys);
      if (body_.reduction == ir::KeyReduction::weighted_sum) {
        add_values(keys);
      } else {
        reduce_weights(keys);
      }
    });
    std::optional<Matrix> temporary;
    if (choices_.transposes_store) temporary = fn_.matrix(choices_.temporary);
    store_block(fn_, body_.store, ir::AttentionBody::kResult, origin_, value_depth_, queries_,
                sums_, temporary);
  }

 private:
  /// The weight of a hidden key.
  Reg nothing() { return identity(b_, reduction_, b_.vector()); }

  Reg remainder_of(const Reg& total) const {
    return gep(total, Kind::f32, fn_.dim(choices_.remainders_at));
  }

  /// The keys that any of this task's queries can see, from and to a multiple of a vector.
  Range visible_keys() {
    Range keys = fn_.full_range(axes_.key);
    if (!body_.causal_offset) return keys;
    const Reg offset = fn_.dim(*body_.causal_offset);
    const std::int64_t unit = std::max(fn_.lanes, kMaxStreams);
    if (body_.hides_earlier_keys) {
      keys.begin = min(max(queries_.begin - offset, 0), keys.end) / unit * unit;
    } else {
      keys.end = min(keys.end, (max(queries_.end + offset, 0) + (unit - 1)) / unit * unit);
    }
    keys.alignment = unit;
    return keys;
  }

  Matrix operand(const ir::Hook& hook, bool in_place, const ScratchMatrix& buffer,
                 const Range& keys, const Range& columns) {
    if (in_place) {
      return {ExprEmitter(fn_, with_coordinate(origin_, axes_.key, keys.begin)).address(hook.value),
              fn_.dim(fn_.kernel.access(hook.value).strides[axes_.key])};
    }
    pack_block(fn_, hook, origin_, keys, columns, fn_.matrix(buffer));
    return fn_.matrix(buffer);
  }

  TileProduct product_with(const Matrix& right, const Matrix& result) const {
    return {.tile = choices_.tile,
            .all_columns = fn_.kernel.extents[axes_.query],
            .b = right.data,
            .b_step = right.row,
            .b_panel = std::int64_t{choices_.tile.vectors} * fn_.lanes,
            .c = result,
            .columns = queries_.size()};
  }

  void multiply_keys(const ScratchMatrix& q, const Matrix& k, const Range& keys, const Matrix& to) {
    TileProduct product = product_with(fn_.matrix(q), to);
    product.all_rows = {1, 0};  // A parameter with no known divisor: any number of keys.
    product.a = k.data;
    product.a_row = k.row;
    product.rows = keys.size();
    product.depth = depth_.end;
    multiply_tiles(b_, product);
  }

  Reg apply_mask(const Reg& weight, const Reg& first_query, const Reg& key) {
    if (!body_.causal_offset) return weight;
    const Reg offset = fn_.dim(*body_.causal_offset);
    const Reg edge =
        b_.as((body_.hides_earlier_keys ? key + offset : key - offset) - first_query, {});
    // The edge is clamped so that the lanes can be compared with it in 32 bits.
    const Reg near = convert(max(min(edge, 1 << 20), -(1 << 20)), Kind::i32);
    const Reg lane = b_.iota(b_.vector(Kind::i32));
    return select(body_.hides_earlier_keys ? lane > near : lane < near, nothing(), weight);
  }

  /// Replaces a block's products with its weights.
  void weigh(const Range& keys) {
    pack_staged(fn_, choices_.staged, origin_, keys, queries_);
    fn_.for_runs(queries_, fn_.unroll(body_.score, axes_.query), [&](const VectorRun& run) {
      const Reg column = run.start - queries_.begin;
      b_.loop(0, keys.size(), 1, [&](const Reg& row) {
        const Reg key = keys.begin + row;
        ExprEmitter emitter(fn_, with_coordinate(origin_, axes_.key, key), run);
        bind_staged(fn_, choices_.staged, emitter, row, column, run);
        emitter.bind_result(ir::AttentionBody::kProduct, load_run(scores_.at(row, column), run));
        if (body_.has_second_product()) {
          emitter.bind_result(ir::AttentionBody::kSecondProduct,
                              load_run(fn_.matrix(choices_.second_scores).at(row, column), run));
        }
        Unrolled weights = emitter.run(body_.score);
        for (int copy = 0; copy < run.copies; ++copy) {
          weights[copy] =
              apply_mask(weights[copy], run.start + std::int64_t{copy} * fn_.lanes, key);
        }
        store_run(scores_.at(row, column), weights);
      });
    });
  }

  void add_values(const Range& keys) {
    const Matrix v = operand(body_.v, choices_.v_in_place, choices_.v, keys, value_depth_);
    TileProduct product = product_with(scores_, sums_);
    product.all_rows = fn_.kernel.extents[axes_.value_depth];
    product.a = v.data;
    product.a_row = 1;
    product.a_step = v.row;
    product.rows = value_depth_.end;
    product.depth = keys.size();
    product.accumulates = 1;
    if (choices_.compensated) {
      product.remainders_at = fn_.dim(choices_.remainders_at);
      // With factors, which here are ones, each block is added to the compensated sums as one term.
      product.scales = fn_.matrix(choices_.state).at(0, 0);
    }
    multiply_tiles(b_, product);
  }

  void reduce_weights(const Range& keys) {
    b_.loop(0, queries_.size(), fn_.lanes, [&](const Reg& column) {
      const Variable block(b_, nothing());
      b_.loop(0, keys.size(), 1, [&](const Reg& row) {
        block.set(combine(reduction_, block.get(), load(scores_.at(row, column), b_.vector())));
      });
      const Reg total = sums_.at(0, column);
      if (choices_.compensated && reduction_ == ir::Reduction::sum) {
        add_compensated(total, remainder_of(total), block.get());
      } else {
        store(total, combine(reduction_, load(total, b_.vector()), block.get()));
      }
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::AttentionBody& body_;
  const AttentionChoices& choices_;
  ir::AttentionAxes axes_;
  const Regs& origin_;
  const Range& queries_;
  Range depth_;
  Range value_depth_;
  Matrix scores_;
  Matrix sums_;
  ir::Reduction reduction_;
};

}  // namespace

void emit_recomputed_scores(FunctionBuilder& fn) {
  fn.for_tasks([&](const Task& task) { RecomputedScores(fn, task).run(); });
}

}  // namespace andon::codegen::cpu
