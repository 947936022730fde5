// The CPU's scheduler for attention. With a few queries, as in decoding, both products are skinny.
// With more, they use register tiles.
#include <algorithm>
#include <numeric>

#include "codegen/cpu/schedule/distance.hpp"
#include "codegen/cpu/schedule/lane_strides.hpp"
#include "codegen/cpu/schedule/schedulers.hpp"
#include "codegen/cpu/schedule/tiling.hpp"
#include "codegen/long_sums.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

/// A block of scores of this size, with either Q or the sums beside it, about fills a small L1.
constexpr std::int64_t kQueries = 64;
constexpr std::int64_t kKeys = 48;
/// In decoding, a longer block spreads the cost of updating the online softmax over more keys, but
/// the first block of K is read with no prefetching, and a block of V is read again for each panel.
constexpr std::int64_t kDecodeKeys = 128;
/// A constant number of queries up to this is decoded too, as the heads that share their keys are.
/// With a query in each lane they would leave a wide vector mostly empty.
constexpr std::int64_t kDecodeQueries = 8;
/// On AMX a task packs K and V, so it has many queries to share that. They go through a block of
/// keys a panel at a time, whose scores take half of L1.
constexpr std::int64_t kAmxQueries = 512;
constexpr std::int64_t kAmxKeys = 128;

/// Takes the memory for the sums over the keys, and for the online softmax's state.
void allocate_sums(ScheduleBuilder& builder, AttentionChoices& attention, std::int64_t keys,
                   std::int64_t rows, std::int64_t columns, std::int64_t queries) {
  attention.compensated = is_long_sum(keys);
  if (attention.compensated) attention.remainders_at = {rows * padded_row(columns)};
  attention.sums = builder.matrix(attention.compensated ? 2 * rows : rows, columns, true);
  attention.state = builder.matrix(4, queries, true);
}

/// When heads are interleaved, one head's rows lie too far apart for the hardware prefetcher. That
/// matters once the operands outgrow L2.
ir::Dim choose_prefetching(const SizedKernel& sized, ScheduleBuilder& builder) {
  const ir::AttentionAxes axes(sized.kernel);
  const double q_bytes =
      4 * sized.volume(axes.query + 1) * static_cast<double>(sized.extent(axes.depth));
  return builder.argument(q_bytes > static_cast<double>(sized.target.l2_bytes) / 2 ? 1 : 0, 1);
}

}  // namespace

AttentionScheduler::AttentionScheduler(const SizedKernel& sized)
    : sized_(sized),
      body_(std::get<ir::AttentionBody>(sized.kernel.body)),
      axes_(sized.kernel),
      queries_(sized.extent(axes_.query)),
      depth_(sized.extent(axes_.depth)),
      value_depth_(sized.extent(axes_.value_depth)) {}

int AttentionScheduler::threads(bool is_decode) const {
  // A score takes a multiply-add for each element of both depths, and about 16 more for the
  // softmax.
  const double cycles = static_cast<double>(depth_ + value_depth_ + 16) * (is_decode ? 2 : 0.5);
  return sized_.threads_for(sized_.volume(axes_.depth) * cycles / sized_.lanes);
}

/// Splits each head's keys into as many parts as give every thread an equal share. Where each
/// thread has several heads, evening them out is not worth a second phase.
std::int64_t AttentionScheduler::key_parts() const {
  const std::int64_t heads = std::max<std::int64_t>(sized_.positions(axes_.query), 1);
  const std::int64_t count = threads(true);
  if (heads >= 4 * count) return 1;
  const std::int64_t most = std::max<std::int64_t>(sized_.extent(axes_.key) / kDecodeKeys, 1);
  const std::int64_t even = count / std::gcd(heads, count);
  return even <= most ? even : std::clamp<std::int64_t>(count / heads, 1, most);
}

AttentionCandidate AttentionScheduler::tiled(std::int64_t tile_vectors,
                                             std::int64_t most_queries) const {
  const std::int64_t width = tile_vectors * sized_.lanes;
  // When there are fewer heads than threads, several threads share each head's queries.
  const std::int64_t heads = std::max<std::int64_t>(sized_.positions(axes_.query), 1);
  const std::int64_t shares = ceil_div(threads(false), heads);
  const std::int64_t most = std::min(round_up(most_queries, width), queries_ / shares);
  return {.tile_vectors = tile_vectors,
          .queries = even_block(queries_, most, width),
          .block_keys = kKeys};
}

AttentionCandidate AttentionScheduler::on_amx(std::int64_t most_queries) const {
  // With several threads, each should have a few tasks, unless that leaves them too few queries.
  const std::int64_t heads = std::max<std::int64_t>(sized_.positions(axes_.query), 1);
  const std::int64_t count = threads(false);
  const std::int64_t wanted = queries_ / ceil_div(count > 1 ? 3 * count : 1, heads);
  const std::int64_t fewest = std::min(2 * kQueries, queries_ / ceil_div(count, heads));
  return {
      .tile_vectors = kAmxTile.vectors,
      .queries = even_block(queries_, std::min(std::max(wanted, fewest), most_queries), kAmxBlock),
      .block_keys = kAmxKeys,
      .amx = true};
}

AttentionCandidate AttentionScheduler::preferred() const {
  const bool has_few_keys = sized_.is_constant(axes_.key) && sized_.extent(axes_.key) < kDecodeKeys;
  if (!body_.is_softmax() ||
      queries_ >
          (sized_.is_constant(axes_.query) && !has_few_keys ? kDecodeQueries : kSkinnyRows)) {
    const std::int64_t known_queries = sized_.is_constant(axes_.query) ? queries_ : 0;
    if (body_.is_softmax() && suits_amx(sized_.target, body_.operand, {0, known_queries, depth_})) {
      return on_amx(kAmxQueries);
    }
    return tiled(register_tile(sized_.target, known_queries).vectors, kQueries);
  }
  return {.scores_method = skinny_method(sized_, body_.k, axes_.depth, axes_.key),
          .values_method = skinny_method(sized_, body_.v, axes_.key, axes_.value_depth),
          .queries = skinny_rows(sized_, axes_.query),
          .block_keys = is_long_sum(sized_.extent(axes_.key)) ? kChainTerms : kDecodeKeys,
          .parts = key_parts()};
}

std::vector<AttentionCandidate> AttentionScheduler::alternatives() const {
  const AttentionCandidate base = preferred();
  std::vector<AttentionCandidate> all;
  all.emplace_back(base).block_keys *= 2;
  if (base.amx) {
    all.emplace_back(base).block_keys /= 2;
    for (const std::int64_t most : {kAmxQueries / 4, kAmxQueries / 2}) all.push_back(on_amx(most));
    return all;
  }
  if (base.scores_method == ProductMethod::tiles) {
    for (std::int64_t vectors = 1; vectors <= base.tile_vectors; ++vectors) {
      for (const std::int64_t most : {kQueries / 2, kQueries, kQueries * 2}) {
        all.push_back(tiled(vectors, most));
      }
    }
    return all;
  }
  all.emplace_back(base).block_keys /= 2;
  all.emplace_back(base).parts = base.parts > 1 ? 1 : 2;
  for (const ProductMethod method : {ProductMethod::dots, ProductMethod::axpys}) {
    all.emplace_back(base).scores_method = method;
    all.emplace_back(base).values_method = method;
  }
  all.push_back(tiled(1, kQueries));
  return all;
}

double AttentionScheduler::cost(const AttentionCandidate& candidate) const {
  return distance(candidate, preferred());
}

Schedule AttentionScheduler::realize(const AttentionCandidate& candidate) const {
  if (candidate.amx) return realize_amx(candidate);
  return candidate.scores_method == ProductMethod::tiles ? realize_tiled(candidate)
                                                         : realize_decode(candidate);
}

/// A task takes all the queries of one head, and a part of its keys.
Schedule AttentionScheduler::realize_decode(const AttentionCandidate& candidate) const {
  const std::int64_t rows = candidate.queries;
  AttentionChoices attention{.scores_method = candidate.scores_method,
                             .values_method = candidate.values_method,
                             .tile = {.rows = static_cast<int>(rows)},
                             .block_keys = candidate.block_keys};
  ScheduleBuilder builder(sized_, threads(true));
  builder.partition_batch(axes_.query);
  attention.q = builder.matrix(rows, depth_, true);
  attention.scores = builder.matrix(rows, candidate.block_keys, true);
  allocate_sums(builder, attention, sized_.extent(axes_.key), rows, value_depth_, rows);
  attention.temporary = builder.matrix(rows, value_depth_, true);
  std::string method = "a few queries, streaming the keys";
  if (candidate.parts > 1) {
    method += ", split";
    builder.share(candidate.parts);
    builder.choices.code.phases = 2;
    attention.part_words = kLineWords + round_up(value_depth_, kLineWords);
    builder.choices.shared_bytes =
        checked_mul(builder.choices.tasks, 4 * rows * attention.part_words);
  }
  builder.choices.code.body = std::move(attention);
  const TileSize task{rows, candidate.block_keys, depth_};
  return builder.finish(std::move(method), {task, task, {rows, sized_.lanes, 1}});
}

/// A task takes one row of the macro tiles of the scores: a block of queries, and all the keys.
Schedule AttentionScheduler::realize_tiled(const AttentionCandidate& candidate) const {
  const ir::Kernel& kernel = sized_.kernel;
  const int lanes = sized_.lanes;
  const std::int64_t keys = candidate.block_keys;
  const std::int64_t width = candidate.tile_vectors * lanes;
  AttentionChoices attention{.tile = register_tile(sized_.target, width), .block_keys = keys};

  // The tile calculator needs levels that nest, and a register tile's rows needn't divide a block
  // of keys. So all three levels are given the task's size, and only the macro level is used.
  const TileSize task{candidate.queries, keys, depth_};
  const TileCalculator tiles({queries_, sized_.extent(axes_.key), depth_}, {task, task, task});
  ScheduleBuilder builder(sized_, threads(false));
  builder.partition_batch(axes_.query);
  builder.partition(axes_.query, tiles.grid(TileLevel::macro).m, task.m, width);

  attention.k_in_place = is_dense_matrix(kernel, body_.k, axes_.key, axes_.depth, f32);
  // The microkernel reads down V's columns. With a row stride that is a multiple of 128, a column
  // falls in only a few of L1's sets, so V is packed instead.
  attention.v_in_place = is_dense_matrix(kernel, body_.v, axes_.key, axes_.value_depth, f32) &&
                         !kernel.access(body_.v.value).strides[axes_.key].is_multiple_of(128);
  attention.prefetches = choose_prefetching(sized_, builder);

  // The scratch matrices have a column for each query. They are rounded up to a multiple of the
  // usual block, so that their strides, which are in the code, don't change with the sizes.
  const std::int64_t columns = round_up(task.m, round_up(kQueries, width));
  attention.q = builder.matrix(depth_, columns, true);
  bool packs_keys = !attention.k_in_place;
  if (body_.has_second_product()) {
    attention.k2_in_place = is_dense_matrix(kernel, body_.k2, axes_.key, axes_.depth, f32);
    packs_keys = packs_keys || !attention.k2_in_place;
    attention.q2 = builder.matrix(depth_, columns, true);
    attention.second_scores = builder.matrix(keys + attention.tile.rows, columns, true);
  }
  if (packs_keys) attention.k = builder.matrix(keys, depth_, true);
  if (!attention.v_in_place) attention.v = builder.matrix(keys, value_depth_, true);
  attention.scores = builder.matrix(keys + attention.tile.rows, columns, true);
  allocate_sums(builder, attention, sized_.extent(axes_.key), value_depth_ + attention.tile.rows,
                columns, columns);
  attention.transposes_store =
      prefers_axis(kernel, body_.store, axes_.value_depth, axes_.query, lanes);
  if (attention.transposes_store) attention.temporary = builder.matrix(columns, value_depth_, true);
  attention.staged = builder.stage(
      transposed_loads(kernel, body_.score, axes_.query, axes_.key, lanes), keys, columns);

  const TileSize micro{width, attention.tile.rows, 1};
  builder.choices.code.body = std::move(attention);
  return builder.finish(body_.is_softmax() ? "online softmax, a query to a lane"
                                           : "recomputed scores, a query to a lane",
                        {task, task, micro});
}

/// Tasks are as for register tiles. Each matrix is padded to whole AMX tiles.
Schedule AttentionScheduler::realize_amx(const AttentionCandidate& candidate) const {
  const ir::Kernel& kernel = sized_.kernel;
  const std::int64_t keys = candidate.block_keys;
  const TileSize task{candidate.queries, keys, depth_};
  const TileCalculator tiles({queries_, sized_.extent(axes_.key), depth_}, {task, task, task});
  ScheduleBuilder builder(sized_, threads(false));
  builder.partition_batch(axes_.query);
  builder.partition(axes_.query, tiles.grid(TileLevel::macro).m, task.m, kAmxBlock);

  AttentionChoices attention{.tile = kAmxTile, .block_keys = keys};
  attention.prefetches = choose_prefetching(sized_, builder);
  const std::int64_t columns = kernel.parameters == 0 ? task.m : kAmxQueries;
  const std::int64_t depth_words = round_up(depth_, kDepthMultiple) / 2;
  const std::int64_t value_rows = round_up(value_depth_, kAmxRows);
  attention.q = builder.matrix(depth_words, columns, true);
  attention.k = builder.matrix(keys, depth_words, true);
  attention.v = builder.matrix(value_rows, keys / 2, true);
  attention.scores = builder.matrix(keys, kAmxBlock, true);
  allocate_sums(builder, attention, sized_.extent(axes_.key), value_rows, columns, columns);
  attention.transposes_store =
      prefers_axis(kernel, body_.store, axes_.value_depth, axes_.query, sized_.lanes);
  if (attention.transposes_store)
    attention.temporary = builder.matrix(kAmxBlock, value_depth_, true);
  attention.staged = builder.stage(
      transposed_loads(kernel, body_.score, axes_.query, axes_.key, sized_.lanes), keys, kAmxBlock);
  builder.choices.code.body = std::move(attention);
  return builder.finish("online softmax, a query to a lane, on AMX", {task, task, kAmxMicro});
}

}  // namespace andon::codegen::cpu
