#include "codegen/planner/gpu_attention.hpp"

#include <algorithm>

#include "codegen/planner/gpu_access.hpp"
#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

using ir::ceil_div;

int rounded_up(int value, int multiple) { return static_cast<int>(ir::round_up(value, multiple)); }

// Over a sweep of sizes a kernel takes one of three tiles, or of four in compact code, with narrow
// or wide offsets: at most eight variants.
class AttentionScheduler {
 public:
  explicit AttentionScheduler(const ScheduleRequest& request)
      : request_(request),
        gpu_(request.target.gpu),
        kernel_(request.kernel),
        body_(std::get<ir::AttentionBody>(kernel_.body)),
        axes_(kernel_),
        batches_(batch_count(request, axes_.query)),
        queries_(extent(axes_.query)),
        keys_(extent(axes_.key)),
        depth_(static_cast<int>(extent(axes_.depth))),
        value_depth_(static_cast<int>(extent(axes_.value_depth))) {}

  Schedule schedule() && {
    const std::optional<MatrixShape> shape = best_matrix_shape(gpu_, body_.operand);
    if (!shape || !lay_out_matrices(*shape)) lay_out_plain();
    choices_.fixed = has_constant_extents(kernel_);
    Schedule schedule{.tiling = tiling_, .wide_offsets = request_.wide_offsets};
    schedule.workspace_bytes = add_passes();
    schedule.method = method();
    schedule.variant =
        ir::cat(schedule.method, ' ', to_string(tiling_), request_.wide_offsets ? " wide" : "");
    schedule.gpu = std::make_shared<AttentionChoices>(std::move(choices_));
    return schedule;
  }

 private:
  std::int64_t extent(int axis) const {
    return kernel_.extents[static_cast<std::size_t>(axis)].in(request_.parameters);
  }

  bool fits(std::int64_t chunks) const { return chunks * kChunkBytes <= gpu_.shared_bytes; }

  // Whether tiles of this many queries would still give every compute unit some.
  bool fills_device(std::int64_t tile_queries) const {
    return queries_ >= tile_queries &&
           batches_ * ceil_div(queries_, tile_queries) >= 2 * std::int64_t{gpu_.compute_units};
  }

  StagedTile stage(const ir::Hook& hook, Side outer, Side deep) const {
    const bool along_depth = outer.size % kFloatsInChunk != 0 ||
                             faster_axis(kernel_, hook, deep.axis, outer.axis) == deep.axis;
    const Side lines = along_depth ? outer : deep;
    const Side run = along_depth ? deep : outer;
    return choices_.fragment ? stage_for_matrices(lines, run)
                             : stage_for_floats(lines, run, deep.axis);
  }

  bool lay_out_matrices(const MatrixShape& shape) {
    const bool roomy = has_many_registers(gpu_) && !wants_compact_code(gpu_);
    // A few queries are bound by reading K and V. A second subgroup helps to fetch those, and
    // small workgroups, of which a unit holds many, keep the most bytes in flight.
    const bool few = queries_ <= shape.m;
    int subgroups = few ? (roomy ? 2 : 1) : 4;
    int rows = 1;
    if (roomy && fills_device(std::int64_t{8} * shape.m)) {
      // Two rows of fragments halve the reads of K and V, where there are registers for them.
      if (depth_ + value_depth_ > 128) {
        subgroups = 8;
      } else if (!has_loads(kernel_.expr, body_.score)) {
        rows = 2;
      }
    }
    subgroups = std::min(subgroups, gpu_.max_workgroup_threads / gpu_.subgroup_size);
    // Each thread holds its share of a block of K or V while that is in flight.
    constexpr int kMostChunksInFlight = 8;
    const int least_keys = std::max(shape.n, shape.k);
    int keys = std::max(roomy ? 64 : 16, least_keys);
    // Compact code takes the fewest keys at a time, unless its loops would then be too long.
    constexpr std::int64_t kLongRow = 4096;
    if (wants_compact_code(gpu_)) keys = keys_ > kLongRow ? std::max(32, least_keys) : least_keys;
    while (keys > least_keys && keys * std::max(depth_, value_depth_) / kOperandsInChunk >
                                    kMostChunksInFlight * subgroups * gpu_.subgroup_size) {
      keys /= 2;
    }
    for (; subgroups > 0; subgroups /= 2) {
      for (int fewer = keys; fewer >= least_keys; fewer /= 2) {
        if (try_matrices(shape, subgroups, rows, fewer, /*separate=*/!few)) return true;
      }
      if (try_matrices(shape, subgroups, rows, least_keys, /*separate=*/false)) return true;
    }
    choices_ = {};
    return false;
  }

  bool try_matrices(const MatrixShape& shape, int subgroups, int rows, int keys, bool separate) {
    AttentionChoices& c = choices_;
    const Side depth{axes_.depth, rounded_up(depth_, shape.k)};
    const Side value_depth{axes_.value_depth, rounded_up(value_depth_, shape.n)};
    const int midi = rows * shape.m;
    c.fragment = shape;
    c.nv_matrix2 = gpu_.matrix2 && shape.n == shape.k;
    c.threads = subgroups * gpu_.subgroup_size;
    c.k = stage(body_.k, {axes_.key, keys}, depth);
    c.v = stage(body_.v, {axes_.key, keys}, value_depth);
    c.v_start = separate ? c.k.chunks() : 0;
    const int staged = std::max(c.k.chunks(), c.v_start + c.v.chunks());
    for (int step = subgroups * midi; step >= midi; step /= 2) {
      c.q = stage(body_.q, {axes_.query, step}, depth);
      if (c.q.chunks() <= staged) break;
    }
    c.signal = std::max(staged, c.q.chunks());
    c.places_start = c.signal + 1;
    c.scratch_start =
        c.places_start + shape.m * shape.n / kFloatsInChunk + shape.m * shape.k / kOperandsInChunk;
    c.scratch_chunks = c.nv_matrix2 ? 0 : shape.m * std::max(shape.n, shape.k) / kFloatsInChunk;
    c.shared_chunks = c.scratch_start + std::int64_t{subgroups} * c.scratch_chunks;
    c.result = {axes_.query, axes_.value_depth, store_run(kernel_, body_.store, axes_.value_depth)};
    c.slab = fit_slab(shape.m, shape.n, value_depth.size / shape.n, c.shared_chunks / subgroups);
    c.shared_chunks = std::max(c.shared_chunks, std::int64_t{subgroups} * c.slab.chunks());
    tiling_ = {{std::int64_t{subgroups} * midi, keys, depth.size},
               {midi, keys, depth.size},
               {shape.m, shape.n, shape.k}};
    const std::int64_t columns = loop_count(value_depth.size / shape.n);
    iterations_per_block_ = 1 + staging_count(c.k, c) + staging_count(c.v, c) +
                            loop_count(depth.size / shape.k) + (keys / shape.k + rows) * columns;
    return fits(c.shared_chunks);
  }

  void lay_out_plain() {
    // A few queries each get a whole row of lanes. More share each key among four rows.
    const bool few = queries_ <= 2;
    int lanes = few ? 64 : 16;
    int rows = few ? 1 : 4;
    int groups = few ? 1 : 8;
    if (!few && has_many_registers(gpu_) && fills_device(64)) groups = 16;
    groups = std::clamp(gpu_.max_workgroup_threads / lanes, 1, groups);
    int keys = few || has_many_registers(gpu_) ? 64 : 32;
    int step = std::min(32, rounded_up(depth_, kFloatsInChunk));
    while (!try_plain(groups * rows, keys, step, rows, lanes)) {
      if (keys > 32 && keys > lanes) {
        keys /= 2;
      } else if (step > 8) {
        step = rounded_up(step / 2, kFloatsInChunk);
      } else if (groups > 1) {
        groups /= 2;
      } else if (lanes > kFloatsInChunk) {
        keys = lanes /= 2;
        rows = 1;
      } else {
        ir::fail(ErrorKind::limit, "no attention tile fits ", gpu_.shared_bytes,
                 " bytes of shared memory and ", gpu_.max_workgroup_threads,
                 " threads a workgroup");
      }
    }
  }

  bool try_plain(int queries, int keys, int step, int rows, int lanes) {
    AttentionChoices& c = choices_;
    c.threads = queries / rows * lanes;
    c.q = stage(body_.q, {axes_.query, queries}, {axes_.depth, step});
    c.k = stage(body_.k, {axes_.key, keys}, {axes_.depth, step});
    c.k_start = c.q.chunks();
    const int staged = c.k_start + c.k.chunks();
    int key_step = keys;
    for (;; key_step /= 2) {
      c.v = stage(body_.v, {axes_.key, key_step},
                  {axes_.value_depth, rounded_up(value_depth_, kFloatsInChunk)});
      if (c.v.chunks() <= staged || key_step == kFloatsInChunk) break;
    }
    c.shared_chunks = std::max(staged, c.v.chunks());
    c.result = {axes_.query, axes_.value_depth, kFloatsInChunk};
    const TileSize macro{queries, keys, step};
    tiling_ = {macro, macro, {rows, keys / lanes, kFloatsInChunk}};
    const std::int64_t each_depth_step =
        1 + staging_count(c.q, c) + staging_count(c.k, c) + loop_count(step / kFloatsInChunk);
    const std::int64_t each_key_step =
        1 + staging_count(c.v, c) + loop_count(key_step / kFloatsInChunk);
    const std::int64_t softmax = 2 * loop_count(rows) + rows * loop_count(lanes / kFloatsInChunk);
    iterations_per_block_ =
        3 + ceil_div(depth_, step) * each_depth_step + softmax + keys / key_step * each_key_step;
    const int weights = queries * (keys / kFloatsInChunk + 1);
    const int exchange = queries * lanes / kFloatsInChunk;
    return c.threads <= gpu_.max_workgroup_threads && fits(c.shared_chunks + weights + exchange);
  }

  // Gives the size of the workspace.
  std::int64_t add_passes() {
    // A split must have work enough to pay for the merge.
    constexpr std::int64_t kLeastKeys = 256;
    constexpr std::int64_t kThreadsAUnit = 256;
    const std::int64_t blocks = ceil_div(keys_, tiling_.macro.n);
    const std::int64_t tiles = ir::checked_mul(batches_, ceil_div(queries_, tiling_.macro.m));
    const std::int64_t wanted =
        std::min(gpu_.compute_units * kThreadsAUnit / choices_.threads / tiles, keys_ / kLeastKeys);
    const std::int64_t needed = splits_for_loop_limit(gpu_, blocks, iterations_per_block_);
    const std::int64_t per_split =
        std::max<std::int64_t>(1, ceil_div(blocks, std::max(wanted, needed)));
    const std::int64_t splits = std::max<std::int64_t>(1, ceil_div(blocks, per_split));
    // Whether it may split must not change with the sizes within one variant.
    const bool constant_keys = kernel_.extents[static_cast<std::size_t>(axes_.key)].is_constant();
    choices_.may_split =
        splits > 1 || (!choices_.fixed && (!constant_keys || keys_ >= 2 * kLeastKeys));

    choices_.passes = {{0, ir::checked_mul(tiles, splits)}};
    const std::int64_t partials = add_merge(request_, batches_, splits, choices_);
    choices_.extras = {splits, per_split, partials / kChunkBytes};
    if (splits == 1) return 0;
    constexpr std::int64_t kStateBytes = 8;
    return ir::checked_add(
        partials, ir::checked_product(std::array{splits, batches_, queries_, kStateBytes}));
  }

  std::string method() const {
    std::string words = choices_.fragment ? "cooperative matrix" : "plain tiles";
    if (choices_.nv_matrix2) words += " 2";
    if (body_.causal_offset) words += ", causal";
    if (choices_.may_split) {
      words += choices_.fixed ? ", split keys" : ", split keys when tiles are few";
    }
    return words;
  }

  const ScheduleRequest& request_;
  const GpuTarget& gpu_;
  const ir::Kernel& kernel_;
  const ir::AttentionBody& body_;
  ir::AttentionAxes axes_;
  std::int64_t batches_;
  std::int64_t queries_;
  std::int64_t keys_;
  int depth_;
  int value_depth_;
  Tiling tiling_;
  std::int64_t iterations_per_block_ = 1;
  AttentionChoices choices_;
};

}  // namespace

bool has_loads(const ir::Expr& expr, const ir::Hook& hook) {
  return std::ranges::any_of(ir::needed(expr, hook),
                             [&](ir::ExprId id) { return expr[id].form == ir::Form::load; });
}

Schedule schedule_gpu_attention(const ScheduleRequest& request) {
  return AttentionScheduler(request).schedule();
}

}  // namespace andon::planner
