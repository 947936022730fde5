#include "codegen/vulkan/schedule/streamed/attention.hpp"

#include <algorithm>

#include "codegen/vulkan/schedule/access.hpp"
#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"

namespace andon::codegen::vulkan {
namespace {

/// A thread has the registers for this many queries. Twice as many take two workgroups.
constexpr int kMostStreamedQueries = 4;
/// One compute unit reads this much of K and V in the time that a merge pass takes.
constexpr std::int64_t kMostUnsplitBytes = 256 << 10;

class StreamedAttentionPlanner {
 public:
  explicit StreamedAttentionPlanner(const ScheduleRequest& request)
      : request_(request),
        gpu_(request.target.gpu),
        body_(std::get<ir::AttentionBody>(request.kernel.body)),
        axes_(request.kernel),
        batch_(count_before(request, axes_.query)),
        queries_(extent_at(request, axes_.query)),
        keys_(extent_at(request, axes_.key)),
        depth_(extent_at(request, axes_.depth)),
        value_depth_(extent_at(request, axes_.value_depth)),
        deepest_(std::max(depth_, value_depth_)),
        lanes_(deepest_ > std::int64_t{kFloatsInChunk} * gpu_.subgroup_size
                   ? kOperandsInChunk
                   : kChunkBytes / element_bytes()) {}

  std::vector<AttentionCandidate> candidates() const {
    const ir::Kernel& kernel = request_.kernel;
    // Two workgroups read the same keys, which is only worth it while compute units are idle.
    const int most_queries = kMostStreamedQueries * (2 * batch_ <= gpu_.compute_units ? 2 : 1);
    const bool suits =
        body_.is_softmax() && queries_ <= most_queries && gpu_.pins_subgroup_size &&
        gpu_.subgroup_size <= gpu_.max_workgroup_threads && depth_ % lanes_ == 0 &&
        value_depth_ % lanes_ == 0 && deepest_ / lanes_ <= gpu_.subgroup_size &&
        contiguous_axis(kernel, body_.k, axes_.depth, axes_.key) == axes_.depth &&
        contiguous_axis(kernel, body_.v, axes_.value_depth, axes_.key) == axes_.value_depth;
    if (!suits) return {};

    std::vector<AttentionCandidate> list;
    const auto add = [&](int queries, int threads, int keys_each, std::int64_t workgroups) {
      if (const auto fitting = candidate(queries, threads, keys_each, workgroups)) {
        add_if_new(list, *fitting);
      }
    };
    const bool compact = wants_compact_code(gpu_);
    const int threads = compact ? 32 : gpu_.unit.default_threads;
    int keys_each = has_many_registers(gpu_) && !compact ? 4 : 2;
    if (has_fewest_registers(gpu_)) keys_each = 1;
    // Over short rows, a large workgroup for each query uses more of the device with no merge pass.
    if (batch_ * queries_ <= gpu_.compute_units &&
        keys_ * (depth_ + value_depth_) * element_bytes() <= kMostUnsplitBytes) {
      add(1, 2 * threads, keys_each, 1);
    }
    const ir::Dim& queries = kernel.extents[static_cast<std::size_t>(axes_.query)];
    const int most_together = has_fewest_registers(gpu_) ? 1 : kMostStreamedQueries;
    const std::int64_t together = queries.is_constant()
                                      ? ceil_div(queries_, ceil_div(queries_, most_together))
                                      : most_together;
    // More queries leave registers for fewer keys, if two workgroups are to share a compute unit.
    add(static_cast<int>(together), threads, together > 2 ? std::min(keys_each, 2) : keys_each,
        2 * std::int64_t{gpu_.compute_units});
    return list;
  }

  AttentionCode code(const Tiling& tiling) const {
    const auto subgroups = static_cast<int>(tiling.macro.n / tiling.midi.n);
    return {.product = {.tiling = tiling,
                        .threads = subgroups * gpu_.subgroup_size,
                        .merged_at_once = 32,
                        .result = {axes_.query, axes_.value_depth, 1}},
            .layout = StreamedAttention{threads_per_key()}};
  }

 private:
  /// Of K in memory, counted as 2 or 4.
  int element_bytes() const {
    const ir::Kernel& kernel = request_.kernel;
    const bool wide = std::ranges::any_of(ir::needed(kernel.expr, body_.k), [&](ir::ExprId id) {
      return kernel.expr[id].form == ir::Form::load && kernel.expr[id].varies_along(axes_.key) &&
             kernel.expr[id].varies_along(axes_.depth) && size_of(kernel.buffer(id).dtype) > 2;
    });
    return wide ? 4 : 2;
  }

  int threads_per_key() const { return power_of_two_for(deepest_ / lanes_, gpu_.subgroup_size); }

  /// With at most `threads` threads, and with the keys split to give about so many `workgroups`.
  std::optional<AttentionCandidate> candidate(int queries, int threads, int keys_each,
                                              std::int64_t workgroups) const {
    // Each subgroup leaves its sums, its maximum and its total for each query in shared memory.
    const std::int64_t subgroup_bytes = queries * (value_depth_ + 2) * size_of(f32);
    std::int64_t subgroups =
        std::max(std::min(threads, largest_workgroup(gpu_)) / gpu_.subgroup_size, 1);
    // One thread then merges them, with all of their states in its registers.
    subgroups = std::min<std::int64_t>(subgroups, std::max(thread_registers(gpu_) / 8, 1));
    while (subgroups * subgroup_bytes > gpu_.shared_bytes) subgroups /= 2;
    if (subgroups == 0) return std::nullopt;
    const TileSize midi{queries, std::int64_t{keys_each} * gpu_.subgroup_size / threads_per_key(),
                        depth_};
    const TileSize macro{queries, subgroups * midi.n, depth_};
    const std::int64_t tiles = checked_mul(batch_, ceil_div(queries_, queries));
    const bool is_short =
        keys_ * (depth_ + value_depth_) * element_bytes() <= kMostUnsplitBytes / 4;
    const std::int64_t splits = is_short ? 1 : std::min(workgroups / tiles, keys_ / macro.n);
    return AttentionCandidate{.tiling = {macro, midi, {queries, keys_each, lanes_}},
                              .splits = std::max<std::int64_t>(splits, 1),
                              .streamed = true};
  }

  const ScheduleRequest& request_;
  const GpuTarget& gpu_;
  const ir::AttentionBody& body_;
  ir::AttentionAxes axes_;
  std::int64_t batch_;
  std::int64_t queries_;
  std::int64_t keys_;
  std::int64_t depth_;
  std::int64_t value_depth_;
  std::int64_t deepest_;  ///< The larger of the two depths.
  int lanes_;             ///< Consecutive positions along a depth that each thread takes.
};

}  // namespace

std::vector<AttentionCandidate> streamed_attention_candidates(const ScheduleRequest& request) {
  return StreamedAttentionPlanner(request).candidates();
}

AttentionCode streamed_attention_code(const ScheduleRequest& request, const Tiling& tiling) {
  return StreamedAttentionPlanner(request).code(tiling);
}

}  // namespace andon::codegen::vulkan
