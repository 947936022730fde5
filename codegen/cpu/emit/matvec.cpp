// The matvec skeleton. A call computes the row once, and then takes its tasks' share of each
// segment a block of columns at a time: first the block's sums, and then its store hook.
#include "codegen/cpu/emit/quantized/matvec.hpp"

#include <algorithm>

#include "codegen/cpu/emit/blocks.hpp"
#include "codegen/cpu/emit/products.hpp"
#include "codegen/cpu/emit/skeletons.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

class Matvec {
 public:
  explicit Matvec(FunctionBuilder& fn)
      : fn_(fn),
        b_(fn.b),
        body_(std::get<ir::MatvecBody>(fn.kernel.body)),
        choices_(std::get<MatvecChoices>(fn.code.body)),
        origin_(2),
        depth_(fn.full_range(kDepth)),
        row_(fn.matrix(choices_.row)),
        sums_(fn.matrix(choices_.sums)) {}

  void run() {
    if (!choices_.row_in_place) compute_row();
    if (choices_.has_quantized) quantized_.emplace(fn_);
    const auto units = [&](std::size_t i) {
      return andon::ceil_div(body_.segments[i].columns, MatvecChoices::kUnit);
    };
    std::int64_t all_work = 0;
    for (std::size_t i = 0; i < body_.segments.size(); ++i) {
      all_work += units(i) * choices_.segments[i].unit_work;
    }
    const Range tasks = fn_.requested_tasks();
    std::int64_t earlier_work = 0;
    for (std::size_t i = 0; i < body_.segments.size(); ++i) {
      const Segment& segment = body_.segments[i];
      const MatvecChoices::Segment& chosen = choices_.segments[i];
      const auto first_column = [&](const Reg& task) {
        const Reg work = max(task * all_work / fn_.dim(fn_.code.parts) - earlier_work, 0);
        return min(ceil_div(work, chosen.unit_work) * MatvecChoices::kUnit, segment.columns);
      };
      const Range share{kColumn, first_column(tasks.begin), first_column(tasks.end),
                        MatvecChoices::kUnit, ir::Dim{segment.columns}};
      b_.loop(share.begin, share.end, chosen.block_columns, [&](const Reg& start) {
        run_block(segment, chosen,
                  share.subrange(start, chosen.block_columns, chosen.block_columns));
      });
      earlier_work += units(i) * chosen.unit_work;
    }
  }

 private:
  using Segment = ir::MatvecBody::Segment;
  static constexpr int kColumn = 0;
  static constexpr int kDepth = 1;
  /// An accumulator takes this many terms before it is added to a total and cleared, which bounds
  /// the rounding error of a long sum.
  static constexpr std::int64_t kChain = 64;
  /// Hardware prefetchers stop at the end of each page, and run too little ahead to keep a core's
  /// requests to main memory all in use.
  static constexpr std::int64_t kPrefetchBytes = 1024;

  ExprEmitter row_emitter(const VectorRun& run) {
    ExprEmitter emitter(fn_, origin_, run);
    for (const auto& [stage, result] : stage_results_) emitter.bind_result(stage, {result});
    return emitter;
  }

  void run_pass(int pass) {
    ir::Hook all;
    std::vector<std::pair<int, Variable>> totals;
    for (int stage = 0; stage < std::ssize(body_.stages); ++stage) {
      const ir::Stage& described = body_.stages[stage];
      if (described.pass != pass) continue;
      const ir::Hook& hook = described.hook;
      all.effects.insert(all.effects.end(), hook.effects.begin(), hook.effects.end());
      all.effects.push_back(hook.value);
      const bool is_float_sum =
          described.reduction == ir::Reduction::sum && term_kind(stage) == Kind::f32;
      const Type type = b_.vector(is_float_sum ? Kind::f64 : term_kind(stage));
      totals.emplace_back(stage, Variable(b_, identity(b_, described.reduction, type)));
    }
    fn_.for_runs(depth_, fn_.unroll(all, kDepth), [&](const VectorRun& run) {
      ExprEmitter emitter = row_emitter(run);
      emitter.run(all);
      for (const auto& [stage, total] : totals) {
        const ir::Reduction reduction = body_.stages[stage].reduction;
        Unrolled terms = emitter.value(body_.stages[stage].hook.value);
        terms[0] = fn_.padded(run, terms[0], identity(b_, reduction, terms[0].type));
        const Reg before = total.get();
        const Reg term = convert(combine_all(reduction, terms), before.type.kind);
        total.set(combine(reduction, before, term));
      }
    });
    for (const auto& [stage, total] : totals) {
      const Reg result = reduce_lanes(body_.stages[stage].reduction, total.get());
      stage_results_.emplace_back(stage, convert(result, term_kind(stage)));
    }
  }

  Kind term_kind(int stage) const {
    return kind_of(fn_.kernel.expr[body_.stages[stage].hook.value].type, fn_.code.wide_offsets);
  }

  void compute_row() {
    const int passes = body_.stages.empty() ? 0 : body_.stages.back().pass + 1;
    for (int pass = 0; pass < passes; ++pass) run_pass(pass);
    fn_.for_runs(depth_, fn_.unroll(body_.a, kDepth), [&](const VectorRun& run) {
      store_run(row_.at(0, run.start), row_emitter(run).run(body_.a));
    });
  }

  Unrolled row_values(const VectorRun& run) {
    Unrolled values = choices_.row_in_place ? ExprEmitter(fn_, origin_, run).run(body_.a)
                                            : load_run(row_.at(0, run.start), run);
    values[0] = fn_.padded(run, values[0], 0);
    return values;
  }

  /// The loads of a hook that run through a matrix in the order of its memory.
  std::vector<ir::ExprId> streamed_loads(const ir::Hook& hook) {
    std::vector<ir::ExprId> loads = ir::needed(fn_.kernel.expr, hook);
    std::erase_if(loads, [&](ir::ExprId id) {
      const ir::Instr& instr = fn_.kernel.expr[id];
      return instr.form != ir::Form::load || !instr.varies_along(kColumn) ||
             fn_.lane_strides(kDepth, true).of_access(id) != 1;
    });
    return loads;
  }

  /// The unroll factor at which each iteration reads about a cache line of each matrix.
  int line_unroll(const Segment& segment, const std::vector<int>& products) {
    std::int64_t wanted = 1;
    std::int64_t most = kCacheLine;
    for (const int product : products) {
      const ir::Hook& hook = segment.products[product].b;
      most = std::min<std::int64_t>(most, fn_.unroll(hook, kDepth));
      for (const ir::ExprId load : streamed_loads(hook)) {
        wanted = std::max(wanted, kCacheLine / fn_.lanes / size_of(fn_.kernel.buffer(load).dtype));
      }
    }
    return static_cast<int>(std::min(wanted, most));
  }

  /// For each of `products` and then each of `columns`, a vector whose lanes add up to their dot
  /// product over `depth`.
  Regs dot_vectors(const Segment& segment, const std::vector<int>& products, const Regs& columns,
                   const Range& depth) {
    const std::vector<Variable> sums = zeroed(products.size() * columns.size());
    fn_.for_runs(depth, line_unroll(segment, products), [&](const VectorRun& run) {
      const Unrolled factors = row_values(run);
      auto sum = sums.begin();
      for (const int product : products) {
        const ir::Hook& hook = segment.products[product].b;
        for (const Reg& column : columns) {
          ExprEmitter emitter(fn_, with_coordinate(origin_, kColumn, column), run);
          Unrolled values = emitter.run(hook);
          values[0] = fn_.padded(run, values[0], 0);
          for (int i = 0; i < run.copies; ++i) {
            sum->set(multiply_add(factors[i], values[i], sum->get()));
          }
          ++sum;
          for (const ir::ExprId load : streamed_loads(hook)) {
            prefetch_run(fn_, load, gep(emitter.address(load), Kind::i8, kPrefetchBytes), run);
          }
        }
      }
    });
    return values_of(sums);
  }

  /// The same over the whole depth.
  Regs chained_dot_vectors(const Segment& segment, const std::vector<int>& products,
                           const Regs& columns) {
    const std::int64_t chain = kChain * fn_.lanes;
    if (depth_.end.literal <= chain) return dot_vectors(segment, products, columns, depth_);
    const std::vector<Variable> totals = zeroed(products.size() * columns.size());
    b_.loop(0, depth_.end, chain, [&](const Reg& start) {
      const Regs sums =
          dot_vectors(segment, products, columns, depth_.subrange(start, chain, chain));
      for (std::size_t i = 0; i < sums.size(); ++i) totals[i].set(totals[i].get() + sums[i]);
    });
    return values_of(totals);
  }

  std::vector<Variable> zeroed(std::size_t count) {
    std::vector<Variable> variables;
    variables.reserve(count);
    while (variables.size() < count) variables.emplace_back(b_, b_.real(0, b_.vector()));
    return variables;
  }

  static Regs values_of(const std::vector<Variable>& variables) {
    Regs values;
    for (const Variable& variable : variables) values.push_back(variable.get());
    return values;
  }

  /// The columns that are read at once lie far apart, each in its own part of the block. So each
  /// stream runs on from one column to the next, which neighbouring columns that share a page
  /// would not.
  void sum_by_dots(const Segment& segment, const std::vector<int>& products, int streams,
                   const Range& block) {
    const Reg apart = ceil_div(block.size(), streams);
    b_.loop(block.begin, block.begin + apart, 1, [&](const Reg& first) {
      Regs columns;
      for (int stream = 0; stream < streams; ++stream) {
        const Reg column = first + apart * stream;
        columns.push_back(segment.columns % streams == 0 ? column : min(column, block.end - 1));
      }
      const Regs vectors = chained_dot_vectors(segment, products, columns);
      auto next = vectors.begin();
      for (const int product : products) {
        const Reg sums = reduce_lanes_of_each(ir::Reduction::sum, Regs(next, next + streams));
        next += streams;
        for (int stream = 0; stream < streams; ++stream) {
          store(sums_.at(product, columns[stream] - block.begin), extract_lanes(sums, stream, 1));
        }
      }
    });
  }

  void sum_by_axpys(const Segment& segment, int product, const Range& block) {
    const Matrix chain_sums = sums_.from(std::ssize(segment.products), 0);
    b_.loop(0, block.size(), fn_.lanes,
            [&](const Reg& column) { store(sums_.at(product, column), b_.real(0, b_.vector())); });
    b_.loop(0, depth_.end, kChain, [&](const Reg& start) {
      multiply_skinny(
          fn_, {ProductMethod::axpys, 1, 1, row_.from(0, start), &segment.products[product].b,
                origin_, depth_.subrange(start, kChain, kChain), block, chain_sums});
      b_.loop(0, block.size(), fn_.lanes, [&](const Reg& column) {
        const Reg total = sums_.at(product, column);
        const Reg before = load(total, b_.vector());
        store(total, before + load(chain_sums.at(0, column), b_.vector()));
      });
    });
  }

  void run_block(const Segment& segment, const MatvecChoices::Segment& chosen, const Range& block) {
    std::vector<int> dots;
    for (int product = 0; product < std::ssize(segment.products); ++product) {
      switch (chosen.methods[product]) {
        case ProductMethod::dots: dots.push_back(product); break;
        case ProductMethod::axpys: sum_by_axpys(segment, product, block); break;
        case ProductMethod::quantized:
          quantized_.value().sum(segment.products[product], block, sums_.from(product, 0));
          break;
        case ProductMethod::tiles: unhandled_enumerator();
      }
    }
    if (!dots.empty()) sum_by_dots(segment, dots, chosen.streams, block);
    fn_.for_runs(block, 1, [&](const VectorRun& run) {
      ExprEmitter emitter(fn_, origin_, run);
      for (int product = 0; product < std::ssize(segment.products); ++product) {
        emitter.bind_result(segment.products[product].result,
                            load_run(sums_.at(product, run.start - block.begin), run));
      }
      emitter.run(segment.store);
    });
  }

  FunctionBuilder& fn_;
  IrBuilder& b_;
  const ir::MatvecBody& body_;
  const MatvecChoices& choices_;
  Regs origin_;
  Range depth_;
  Matrix row_;
  Matrix sums_;
  std::vector<std::pair<int, Reg>> stage_results_;
  std::optional<QuantizedMatvec> quantized_;
};

}  // namespace

void emit_matvec(FunctionBuilder& fn) { Matvec(fn).run(); }

}  // namespace andon::codegen::cpu
