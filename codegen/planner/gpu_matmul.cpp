#include "codegen/planner/gpu_matmul.hpp"

#include <algorithm>
#include <bit>

#include "codegen/planner/gpu_access.hpp"
#include "codegen/planner/gpu_teams.hpp"
#include "codegen/planner/gpu_tiles.hpp"
#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

using ir::ceil_div;

// Over a sweep of sizes a kernel takes the skinny tiling or one of five others, and with wide
// offsets only the skinny one or the largest: eight variants. All else is decided by the kernel and
// the tiling, or is passed to the shaders as a number.
class MatmulScheduler {
 public:
  explicit MatmulScheduler(const ScheduleRequest& request)
      : request_(request),
        gpu_(request.target.gpu),
        kernel_(request.kernel),
        body_(std::get<ir::MatmulBody>(kernel_.body)),
        axes_(kernel_),
        problem_{.m = extent(axes_.m).in(request.parameters),
                 .n = extent(axes_.n).in(request.parameters),
                 .k = extent(axes_.k).in(request.parameters),
                 .operand = body_.operand,
                 .batch = batch_count(request, axes_.m)} {}

  Schedule schedule() && {
    choices_.fixed = has_constant_extents(kernel_);
    const int rows = request_.forced ? 0 : skinny_rows();
    const std::int64_t wanted_splits = rows > 0 ? lay_out_skinny(rows) : lay_out_tiled();
    Schedule schedule{.tiling = tiling_, .wide_offsets = request_.wide_offsets};
    schedule.workspace_bytes = add_passes(wanted_splits);
    schedule.method = method();
    schedule.variant =
        ir::cat(schedule.method, ' ', to_string(tiling_), request_.wide_offsets ? " wide" : "");
    schedule.gpu = std::make_shared<MatmulChoices>(std::move(choices_));
    return schedule;
  }

 private:
  const ir::Dim& extent(int axis) const { return kernel_.extents[static_cast<std::size_t>(axis)]; }

  // The rows of the skinny tile, or 0 when the product is not skinny.
  int skinny_rows() const {
    // Matrix units pad a few rows to a fragment for less than plain arithmetic costs.
    const bool matrices = best_matrix_shape(gpu_, body_.operand).has_value();
    const int most = matrices ? 1 : 8;
    if (problem_.m > most) return 0;
    if (extent(axes_.m).is_constant()) return static_cast<int>(problem_.m);
    return problem_.m == 1 && !request_.wide_offsets ? 1 : most;
  }

  int widest_run(const ir::Hook& hook) const {
    const bool narrow = std::ranges::any_of(ir::needed(kernel_.expr, hook), [&](ir::ExprId id) {
      return kernel_.expr[id].form == ir::Form::load && size_of(kernel_.buffer(id).dtype) < 4;
    });
    return narrow ? kOperandsInChunk : kFloatsInChunk;
  }

  std::int64_t lay_out_skinny(int rows) {
    const bool along_n = faster_axis(kernel_, body_.b, axes_.k, axes_.n) == axes_.n;
    const int run = widest_run(body_.b);
    // Each thread has several runs of B in flight; fewer when its sums need the registers.
    const int runs = rows <= 2 && has_many_registers(gpu_) ? 8 : 4;
    const auto bounded = [&](int axis, int each, int most) {
      return extent(axis).is_constant() ? power_of_two_for(ceil_div(extent(axis).value, each), most)
                                        : most;
    };
    const int columns = bounded(axes_.n, 1, along_n ? run : runs);
    const int depth = bounded(axes_.k, 1, along_n ? runs : run);
    // Eight lanes along B's lines read a whole cache line.
    constexpr int kLanesAlongLine = 8;
    // When there is at most one workgroup for each unit, large ones save splitting K.
    const bool large =
        along_n && runs == 8 && extent(axes_.n).is_constant() && axes_.m == 0 &&
        ceil_div(problem_.n, std::int64_t{kLanesAlongLine} * columns) <= gpu_.compute_units;
    int threads = static_cast<int>(std::bit_floor(
        static_cast<unsigned>(std::min(gpu_.max_workgroup_threads, large ? 1024 : 256))));
    // A thread leaves its columns in shared memory, and each row there is padded by one more.
    while (threads > columns && std::int64_t{threads} * (columns + 1) * 4 > gpu_.shared_bytes) {
      threads /= 2;
    }
    int lanes_n = bounded(axes_.n, columns, along_n ? kLanesAlongLine : 2);
    const int lanes_k = std::max(columns, bounded(axes_.k, depth, std::max(1, threads / lanes_n)));
    lanes_n = bounded(axes_.n, columns, std::max(1, threads / lanes_k));

    const TileSize macro{rows, std::int64_t{lanes_n} * columns, std::int64_t{lanes_k} * depth};
    tiling_ = {macro, macro, {rows, columns, depth}};
    choices_.skinny = true;
    choices_.threads = lanes_n * lanes_k;
    choices_.result = {axes_.m, axes_.n, 1};
    const Side across{axes_.n, columns};
    const Side deep{axes_.k, depth};
    choices_.operands[0].tile = {.lines = {axes_.m, rows}, .run = deep};
    choices_.operands[1].tile = {.lines = along_n ? deep : across, .run = along_n ? across : deep};

    // Enough threads to keep the memory busy, as long as each has a few blocks to read.
    constexpr std::int64_t kThreadsAUnit = 480;
    constexpr std::int64_t kLeastBlocks = 4;
    const std::int64_t wanted = gpu_.compute_units * kThreadsAUnit / choices_.threads;
    return std::min(ceil_div(wanted, tile_count()), blocks() / kLeastBlocks);
  }

  // Such an operand comes in pieces, several loads to a chunk.
  bool is_misaligned(const ir::Hook& hook, int outer) const {
    const int axis = faster_axis(kernel_, hook, axes_.k, outer);
    const ir::ExprId load = copyable_load(kernel_, hook, body_.operand, axis);
    return load != ir::kNoExpr &&
           run_alignment(kernel_, load, axis, kOperandsInChunk).bytes < kChunkBytes;
  }

  // Whether a tile is so deep that a thread has too many chunks in flight to take them in pieces.
  bool has_long_fetches(const Tiling& tiling) const {
    constexpr std::int64_t kMostChunks = 10;
    const auto [m, n, k] = tiling.macro;
    return k > 64 &&
           (m + n) * k / kOperandsInChunk > kMostChunks * thread_count(gpu_, body_.operand, tiling);
  }

  Tiling pick_tiling() const {
    if (request_.forced)
      return TileCalculator(request_.target, problem_, *request_.forced).tiling();
    constexpr std::int64_t kSmallSide = 32;
    const auto is_small = [&](int axis) {
      return extent(axis).is_constant() && extent(axis).value <= kSmallSide;
    };
    if (std::ranges::all_of(std::array{axes_.m, axes_.n, axes_.k}, is_small)) {
      // Only a large batch of these takes any time, so every batch gets that one's tiling.
      TileProblem many = problem_;
      many.batch = 1 << 16;
      return choose_gpu_tiling(gpu_, many);
    }
    std::vector<Tiling> tilings = candidate_tilings(gpu_, problem_, choices_.fixed);
    if (is_misaligned(body_.a, axes_.m) || is_misaligned(body_.b, axes_.n)) {
      std::erase_if(tilings, [&](const Tiling& tiling) { return has_long_fetches(tiling); });
    }
    if (request_.wide_offsets && !choices_.fixed) return tilings.back();
    return cheapest_tiling(gpu_, problem_, tilings);
  }

  std::int64_t lay_out_tiled() {
    tiling_ = pick_tiling();
    choices_.fragment = fragment_of(gpu_, body_.operand, tiling_);
    choices_.threads = static_cast<int>(thread_count(gpu_, body_.operand, tiling_));
    const Side m{axes_.m, static_cast<int>(tiling_.macro.m)};
    const Side n{axes_.n, static_cast<int>(tiling_.macro.n)};
    choices_.operands = {lay_out_operand(body_.a, m, n), lay_out_operand(body_.b, n, m)};
    choices_.shared_chunks =
        choices_.operands[0].tile.chunks() + choices_.operands[1].tile.chunks();
    choices_.pipelined = choices_.fragment && !wants_compact_code(gpu_) &&
                         tiling_.macro.k / tiling_.micro.k % 2 == 0;
    lay_out_results();
    return tiled_cost(gpu_, problem_, tiling_).splits;
  }

  MatmulChoices::Operand lay_out_operand(const ir::Hook& hook, Side outer, Side other) const {
    const Side deep{axes_.k, static_cast<int>(tiling_.macro.k)};
    const bool along_k = faster_axis(kernel_, hook, axes_.k, outer.axis) == axes_.k;
    const Side lines = along_k ? outer : deep;
    const Side run = along_k ? deep : outer;
    if (!choices_.fragment) return {stage_for_floats(lines, run, outer.axis)};
    return {stage_for_matrices(lines, run), is_worth_packing(hook, run.axis, other)};
  }

  // Packing costs a trip through memory. That pays for an operand that can't simply be copied to
  // shared memory, when many large tiles would each work it out again.
  bool is_worth_packing(const ir::Hook& hook, int run_axis, Side other) const {
    constexpr std::int64_t kLargeTile = std::int64_t{128} * 128;
    constexpr std::int64_t kLeastReaders = 4;
    // Smaller tiles come with smaller problems, in which the extra pass pays only for long sums.
    const bool long_sum = extent(axes_.k).is_constant() && problem_.k >= 1024;
    if (tiling_.macro.m * tiling_.macro.n < (long_sum ? kLargeTile / 4 : kLargeTile) ||
        request_.wide_offsets) {
      return false;
    }
    const ir::Dim& shared_by = extent(other.axis);
    if (shared_by.is_constant() && shared_by.value < kLeastReaders * other.size) return false;
    for (int axis = 0; axis < axes_.m; ++axis) {
      if (!extent(axis).is(1) && !kernel_.expr[hook.value].varies_along(axis)) return false;
    }
    const ir::ExprId load = copyable_load(kernel_, hook, body_.operand, run_axis);
    return load == ir::kNoExpr ||
           run_alignment(kernel_, load, run_axis, kOperandsInChunk).bytes < kChunkBytes;
  }

  void lay_out_results() {
    const bool along_n = faster_axis(kernel_, body_.store, axes_.n, axes_.m) == axes_.n;
    const auto along = [&](const TileSize& size) {
      return static_cast<int>(along_n ? size.n : size.m);
    };
    ResultRuns& result = choices_.result;
    result = {along_n ? axes_.m : axes_.n, along_n ? axes_.n : axes_.m, 1};
    if (!choices_.fragment) {
      if (along(tiling_.micro) % kFloatsInChunk == 0) result.run = kFloatsInChunk;
      return;
    }
    result.run = store_run(kernel_, body_.store, result.run_axis);
    const int subgroups = choices_.threads / gpu_.subgroup_size;
    choices_.slab = fit_slab(static_cast<int>(along_n ? tiling_.micro.m : tiling_.micro.n),
                             along(tiling_.micro), along(tiling_.midi) / along(tiling_.micro),
                             choices_.shared_chunks / subgroups);
    choices_.shared_chunks =
        std::max(choices_.shared_chunks, std::int64_t{subgroups} * choices_.slab.chunks());
  }

  std::int64_t blocks() const { return ceil_div(problem_.k, tiling_.macro.k); }

  std::int64_t tile_count() const {
    return ir::checked_product(std::array{problem_.batch, ceil_div(problem_.m, tiling_.macro.m),
                                          ceil_div(problem_.n, tiling_.macro.n)});
  }

  // A long sum loses less in pieces. They are cheap unless the result is large.
  std::int64_t splits_for_accuracy() const {
    constexpr std::int64_t kLongestSum = 8192;
    constexpr std::int64_t kMostPartials = std::int64_t{1} << 20;
    const std::int64_t terms = blocks() * (choices_.skinny ? tiling_.micro.k : tiling_.macro.k);
    if (terms <= kLongestSum) return 1;
    return std::min(ceil_div(terms, kLongestSum / 4),
                    kMostPartials / problem_.batch / problem_.m / problem_.n);
  }

  std::int64_t iterations_per_block() const {
    const auto& [a, b] = choices_.operands;
    if (choices_.skinny) return 1 + loop_count(a.tile.lines.size) + loop_count(b.tile.lines.size);
    return 1 + staging_count(a.tile, choices_) + staging_count(b.tile, choices_) +
           loop_count(tiling_.macro.k / (choices_.fragment ? tiling_.micro.k : 1));
  }

  // Gives the size of the workspace.
  std::int64_t add_passes(std::int64_t wanted_splits) {
    const std::int64_t needed = splits_for_loop_limit(gpu_, blocks(), iterations_per_block());
    const std::int64_t per_split = std::max<std::int64_t>(
        1, ceil_div(blocks(), std::max({needed, wanted_splits, splits_for_accuracy()})));
    const std::int64_t splits = std::max<std::int64_t>(1, ceil_div(blocks(), per_split));
    constexpr std::int64_t kLeastBlocksToSplit = 8;
    choices_.may_split = choices_.fixed ? splits > 1
                                        : !extent(axes_.k).is_constant() ||
                                              blocks() >= kLeastBlocksToSplit || splits > 1;
    choices_.extras = {splits, per_split, 0, 0};

    std::array<std::int64_t, 2> packed_bytes{};
    int shader = choices_.may_split ? 2 : 1;
    for (std::size_t i = 0; i < choices_.operands.size(); ++i) {
      if (!choices_.operands[i].packed) continue;
      const std::int64_t outer = i == 0 ? tiling_.macro.m : tiling_.macro.n;
      const std::int64_t tiles = ir::checked_product(
          std::array{problem_.batch, ceil_div(i == 0 ? problem_.m : problem_.n, outer), blocks()});
      choices_.passes.push_back({shader++, tiles, /*waits=*/choices_.passes.empty()});
      packed_bytes[i] = ir::checked_mul(tiles, outer * tiling_.macro.k * size_of(f16));
    }
    choices_.passes.push_back({0, ir::checked_mul(tile_count(), splits)});
    std::int64_t bytes = add_merge(request_, problem_.batch, splits, choices_);
    for (std::size_t i = 0; i < packed_bytes.size(); ++i) {
      choices_.extras[MatmulChoices::kPackedAt + i] = bytes / kChunkBytes;
      bytes = ir::checked_add(bytes, packed_bytes[i]);
    }
    return bytes;
  }

  std::string method() const {
    std::string words = choices_.fragment ? "cooperative matrix" : "plain tiles";
    if (choices_.skinny) words = "skinny";
    if (choices_.operands[0].packed) words += ", A packed";
    if (choices_.operands[1].packed) words += ", B packed";
    if (choices_.may_split) words += choices_.fixed ? ", split K" : ", split K when tiles are few";
    return words;
  }

  const ScheduleRequest& request_;
  const GpuTarget& gpu_;
  const ir::Kernel& kernel_;
  const ir::MatmulBody& body_;
  ir::MatmulAxes axes_;
  TileProblem problem_;
  Tiling tiling_;
  MatmulChoices choices_;
};

}  // namespace

ir::ExprId copyable_load(const ir::Kernel& kernel, const ir::Hook& hook, DType operand, int axis) {
  const ir::ExprId load = ir::plain_load(kernel, hook);
  const bool copyable = load != ir::kNoExpr && kernel.buffer(load).dtype == operand &&
                        kernel.access(load).strides[static_cast<std::size_t>(axis)].is(1);
  return copyable ? load : ir::kNoExpr;
}

Schedule schedule_gpu_matmul(const ScheduleRequest& request) {
  return MatmulScheduler(request).schedule();
}

}  // namespace andon::planner
