// The CPU's schedule for attention.
#include <algorithm>

#include "codegen/planner/cpu_draft.hpp"
#include "codegen/planner/cpu_lanes.hpp"
#include "ir/checked.hpp"

namespace andon::planner {
namespace {

/// A block's scores, and Q or the sums beside them, fill about a small L1.
constexpr std::int64_t kQueries = 64;
constexpr std::int64_t kKeys = 48;
/// With a few queries nothing is reused, and long blocks only spread the softmax's fixed cost.
constexpr std::int64_t kDecodeKeys = 512;

/// Whether register tiles can read an operand where it lies.
bool reads_in_place(const ir::Kernel& kernel, const ir::Hook& hook, int key, int depth) {
  const ir::ExprId load = matrix_load(kernel, hook, key, depth);
  return load != ir::kNoExpr && kernel.buffer(load).dtype == f32 &&
         kernel.access(load).strides[depth].is(1);
}

}  // namespace

Schedule schedule_cpu_attention(CpuDraft& draft) {
  const ir::Kernel& kernel = draft.kernel;
  const auto& body = std::get<ir::AttentionBody>(kernel.body);
  const ir::AttentionAxes axes(kernel);
  const std::int64_t queries = draft.extent(axes.query);
  const std::int64_t depth = draft.extent(axes.depth);
  const std::int64_t value_depth = draft.extent(axes.value_depth);
  const bool decodes = draft.fixed(queries <= kSkinnyRows);
  const double per_score = static_cast<double>(depth + value_depth + 16) * (decodes ? 2 : 0.5);
  const int threads = draft.take_threads(draft.outer(axes.depth) * per_score / draft.lanes);
  draft.cut_singly(axes.query);

  CpuAttention attention;
  if (decodes) {
    const std::int64_t rows = draft.is_constant(axes.query) || queries == 1 ? queries : kSkinnyRows;
    attention.scores_method = skinny_method(draft, body.k, axes.depth, axes.key);
    attention.values_method = skinny_method(draft, body.v, axes.key, axes.value_depth);
    attention.tile.rows = static_cast<int>(draft.fixed(rows));
    attention.keys = kDecodeKeys;
    attention.q = draft.matrix(rows, depth, true);
    attention.scores = draft.matrix(rows, kDecodeKeys, true);
    attention.sums = draft.matrix(rows, value_depth, true);
    attention.spare = draft.matrix(rows, value_depth, true);
    attention.state = draft.matrix(3, rows, true);
    draft.choices.body = attention;
    const TileSize task{std::max<std::int64_t>(rows, 1), kDecodeKeys, depth};
    return draft.finish("a few queries, streaming the keys",
                        {task, task, {task.m, draft.lanes, 1}});
  }

  attention.tile = register_tile(draft.target, draft.is_constant(axes.query) ? queries : 0);
  attention.keys = kKeys;
  const std::int64_t width = std::int64_t{attention.tile.vectors} * draft.lanes;
  const std::int64_t most = ir::round_up(kQueries, width);
  const std::int64_t shares = ir::ceil_div(threads, std::max<std::int64_t>(draft.choices.tasks, 1));
  const std::int64_t block = even_block(queries, std::min(most, queries / shares), width);
  draft.cut(axes.query, block, width);

  attention.k_in_place = reads_in_place(kernel, body.k, axes.key, axes.depth);
  // A tile walks down V's columns, which fall in a few of L1's sets when its rows lie far apart.
  attention.v_in_place = reads_in_place(kernel, body.v, axes.key, axes.value_depth) &&
                         !kernel.access(body.v.value).strides[axes.key].is_multiple_of(128);
  // A head's rows lie apart, where no hardware prefetcher follows them.
  const double q_bytes = 4 * draft.outer(axes.query + 1) * static_cast<double>(depth);
  const bool passes_l2 = q_bytes > static_cast<double>(draft.target.l2_bytes) / 2;
  attention.fetches = draft.sized(passes_l2 ? 1 : 0, 1);
  attention.q = draft.matrix(depth, most, true);
  if (!attention.k_in_place) attention.k = draft.matrix(kKeys, depth, true);
  if (!attention.v_in_place) attention.v = draft.matrix(kKeys, value_depth, true);
  attention.scores = draft.matrix(kKeys + attention.tile.rows, most, true);
  attention.sums = draft.matrix(value_depth + attention.tile.rows, most, true);
  attention.state = draft.matrix(3, most, true);
  attention.transposes_store =
      prefers(kernel, body.store, axes.value_depth, axes.query, draft.lanes);
  if (attention.transposes_store) attention.spare = draft.matrix(most, value_depth, true);
  attention.staged = draft.stage(
      transposed_loads(kernel, body.score, axes.query, axes.key, draft.lanes), kKeys, most);
  const TileSize task{block, kKeys, depth};
  const TileSize micro{width, attention.tile.rows, 1};
  draft.choices.body = std::move(attention);
  return draft.finish("online softmax, a query to a lane", {task, task, micro});
}

}  // namespace andon::planner
