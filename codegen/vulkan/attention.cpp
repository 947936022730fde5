// The shaders of an attention kernel.
#include <algorithm>

#include "codegen/planner/gpu_attention.hpp"
#include "codegen/vulkan/product_writer.hpp"
#include "ir/strings.hpp"

namespace andon::codegen {
namespace {

using planner::AttentionChoices;
using planner::Side;
using planner::StagedTile;

// The factor, when all that the score hook does is to shrink the product. It can then be applied
// after the maximum is subtracted, as part of the exponential's own scaling.
std::optional<float> plain_scale(const ir::Expr& expr, const ir::Hook& score) {
  constexpr double kSmallest = 1e-6;
  const ir::Instr& instr = expr[score.value];
  if (!score.effects.empty() || instr.form != ir::Form::scalar) return std::nullopt;
  const bool divides = instr.op == ir::ScalarOp::div;
  if (!divides && instr.op != ir::ScalarOp::mul) return std::nullopt;
  const bool swapped = !divides && expr[instr.args[0]].form == ir::Form::constant;
  const ir::Instr& product = expr[instr.args[swapped ? 1 : 0]];
  const ir::Instr& constant = expr[instr.args[swapped ? 0 : 1]];
  if (product.form != ir::Form::result || constant.form != ir::Form::constant) return std::nullopt;
  const double scale = divides ? 1 / constant.number.real : constant.number.real;
  if (!(scale >= kSmallest && scale <= 1)) return std::nullopt;
  return static_cast<float>(scale);
}

class AttentionWriter : public ProductWriter {
 public:
  AttentionWriter(const Target& target, const ir::Kernel& kernel, const planner::Schedule& schedule)
      : ProductWriter(target, kernel, schedule, ir::AttentionAxes(kernel).query),
        body_(std::get<ir::AttentionBody>(kernel.body)),
        choices_(static_cast<const AttentionChoices&>(*schedule.gpu)),
        tiling_(schedule.tiling),
        axes_(kernel),
        queries_{axes_.query, static_cast<int>(tiling_.macro.m)},
        keys_{axes_.key, static_cast<int>(tiling_.macro.n)} {
    axis("QUERY", "QUERIES", axes_.query);
    axis("KEY", "KEYS", axes_.key);
    axis("DEPTH", "DEPTH", axes_.depth);
    axis("VALUE", "VALUE_DEPTH", axes_.value_depth);
    define("TILE_QUERIES", queries_.size);
    define("TILE_KEYS", keys_.size);
    schedule_value("states_at", AttentionChoices::kStatesAt);
    flag("ZERO_IF_NAN", body_.bad_rows == ir::BadRows::zero);
    flag("ZERO_IF_MASKED", body_.bad_rows == ir::BadRows::zero_if_masked);
    flag("SCORE_ONLY_LOADS",
         body_.score.effects.empty() && planner::has_loads(kernel.expr, body_.score));
    flag("CAUSAL", body_.causal_offset.has_value());
    if (body_.causal_offset) define("CAUSAL_OFFSET", dim(*body_.causal_offset));
    define("SCORE_SCALE", ir::cat(scale_.value_or(1.0F)));
  }

  Shader main() && {
    chunk_reader("q", body_.q, with_whole_steps(choices_.q));
    chunk_reader("k", body_.k, choices_.k);
    chunk_reader("v", body_.v, with_whole_steps(choices_.v));
    const Operand product = result(ir::AttentionBody::kProduct, ir::Type::f32);
    function({.name = "score",
              .inputs = {product},
              .outputs = {scale_ ? product : value(body_.score.value)},
              .effects = body_.score.effects});
    write_results();
    file("shaders/attention_work.glsl");
    shared_memory();
    staging("q", choices_.q, false, "Left", axes_.depth);
    staging("k", choices_.k, false, "Right", axes_.key);
    staging("v", choices_.v, false, "Right", axes_.value_depth);
    if (choices_.fragment) {
      write_matrix_skeleton(*choices_.fragment);
    } else {
      write_plain_skeleton();
    }
    return finish({}, choices_.threads);
  }

  Shader merge() && {
    write_results();
    flag("SOFTMAX", true);
    file("shaders/merge.comp");
    return finish("merge", planner::kHelperThreads);
  }

 private:
  static int side(const StagedTile& tile, int axis) {
    return tile.lines.axis == axis ? tile.lines.size : tile.run.size;
  }

  // A tile that is staged in pieces reaches as far past an edge as the whole does.
  StagedTile with_whole_steps(StagedTile tile) const {
    for (Side* piece : {&tile.lines, &tile.run}) {
      if (piece->axis == queries_.axis) *piece = queries_;
      if (piece->axis == keys_.axis) *piece = keys_;
    }
    return tile;
  }

  int lanes() const { return static_cast<int>(tiling_.macro.n / tiling_.micro.n); }

  void write_results() {
    const int unit = choices_.fragment ? choices_.fragment->n : lanes() * planner::kFloatsInChunk;
    results(body_.store, ir::AttentionBody::kResult, queries_, {axes_.value_depth, unit});
    file("shaders/attention_state.glsl");
  }

  void write_matrix_skeleton(const MatrixShape& shape) {
    fragment_sums(tiling_.midi.m, side(choices_.v, axes_.value_depth));
    define("Q_STEP", side(choices_.q, axes_.query));
    define("V_START", choices_.v_start);
    define("SCRATCH_START", choices_.scratch_start);
    define("SCRATCH_CHUNKS", choices_.scratch_chunks);
    flag("NV_MATRIX2", choices_.nv_matrix2);
    flag("MAY_CONVERT_IN_PLACE",
         !choices_.nv_matrix2 && shape.n == shape.k && !planner::wants_compact_code(target()));
    // Weights of at most 1 would leave f16's upper half unused, and small ones would lose their
    // digits among its subnormals. The factor is in a row's total too, and so cancels.
    define("WEIGHT_LIFT", shape.operand == f16 ? "15.0" : "0.0");
    flag("BF16_WEIGHTS", shape.operand == bf16);
    define("SIGNAL", choices_.signal);
    define("PLACES_START", choices_.places_start);
    // Rows past the last query are never stored, so a hook that touches nothing may score them.
    const bool takes_padding =
        body_.score.effects.empty() &&
        std::ranges::none_of(ir::needed(kernel().expr, body_.score), [&](ir::ExprId id) {
          return kernel().expr[id].form == ir::Form::load &&
                 kernel().expr[id].varies_along(axes_.query);
        });
    flag("SCORE_TAKES_PADDING", takes_padding);
    const bool edges =
        body_.causal_offset || has_edge(keys_) || (has_edge(queries_) && !takes_padding);
    define("SCORE_EDGES", edges ? "true" : "false");
    file("shaders/attention_fragments.glsl");
    file("shaders/attention_matrix.comp");
  }

  void write_plain_skeleton() {
    define("ROWS", tiling_.micro.m);
    define("LANES", lanes());
    define("DEPTH_STEP", tiling_.macro.k);
    define("KEY_STEP", side(choices_.v, axes_.key));
    define("K_START", choices_.k_start);
    file("shaders/attention_plain.comp");
  }

  const ir::AttentionBody& body_;
  const AttentionChoices& choices_;
  const Tiling& tiling_;
  ir::AttentionAxes axes_;
  Side queries_;
  Side keys_;
  std::optional<float> scale_ = plain_scale(kernel().expr, body_.score);
};

}  // namespace

std::vector<Shader> attention_shaders(const Target& target, const ir::Kernel& kernel,
                                      const planner::Schedule& schedule) {
  std::vector<Shader> shaders{AttentionWriter(target, kernel, schedule).main()};
  if (static_cast<const AttentionChoices&>(*schedule.gpu).may_split) {
    shaders.push_back(AttentionWriter(target, kernel, schedule).merge());
  }
  return shaders;
}

}  // namespace andon::codegen
