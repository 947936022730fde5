#include "codegen/vulkan/schedule/reduce.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "codegen/vulkan/schedule/choices.hpp"
#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"

namespace andon::codegen::vulkan {
namespace {

/// The bytes that a thread takes of a row that stays in registers. That is less than a streaming
/// thread has in flight, since many short rows are under way at once.
constexpr int kBytesInRegisters = 32;
/// The elements that a streaming thread has in flight.
constexpr int kElementsInFlight = 16;
/// The most 32-bit words of a row that a thread may hold. On the GPUs with the fewest registers,
/// the largest workgroup leaves each thread 64.
constexpr int kMostWords = 32;
/// The row sets that a workgroup reads side by side when memory is contiguous across the rows.
constexpr int kSetsSideBySide = 32;
/// The most terms that a thread adds serially. It bounds the rounding error of long sums.
constexpr int kLongestSerialSum = 256;
/// Across the rows, a named length is rounded up to one of these, to keep the variants few.
constexpr std::array<std::int64_t, 4> kLengthBuckets{8, 32, 128, 512};

class ReduceScheduler final : public Scheduler<ReduceCandidate> {
 public:
  explicit ReduceScheduler(const ScheduleRequest& request)
      : request_(request),
        target_(request.target.gpu),
        kernel_(request.kernel),
        body_(std::get<ir::ReduceBody>(kernel_.body)),
        traffic_(kernel_),
        length_(extent_at(request, kernel_.rank() - 1)),
        in_registers_(row_passes_in_registers(kernel_)) {
    const int last = kernel_.rank() - 1;
    base_.across = contiguous_axis_across_rows(kernel_, traffic_);
    // Across the rows each lane needs accumulators of its own, so there are fewer lanes.
    base_.lanes = across() ? std::min(traffic_.dividing_lanes(base_.across), 4)
                           : traffic_.dividing_lanes(last);
    if (!across() && !request.wide_offsets && is_aligned_at(kernel_, request.parameters)) {
      const int lanes = Traffic(assume_aligned(kernel_)).dividing_lanes(last);
      assumes_aligned_ = lanes > base_.lanes;
      base_.lanes = std::max(lanes, base_.lanes);
    }
    row_sets_ = count_before(request, last) / base_.rows_per_set();
    most_threads_ = largest_workgroup(target_);
    while (shared_bytes(most_threads_) > target_.shared_bytes) {
      if (most_threads_ == 1) refuse_shared_memory(target_, shared_bytes(1));
      most_threads_ /= 2;
    }
    default_threads_ = std::min(target_.unit.default_threads, most_threads_);
  }

  std::vector<ReduceCandidate> candidates() const override {
    const ReduceCandidate best = cheapest();
    std::vector list{best};
    if (!best.streamed && !across() && !named_length()) {
      for (const int size : {best.groups.size / 2, best.groups.size * 2}) {
        if (size < 1 || size > most_threads_) continue;
        if (const auto candidate = along_row(size)) add_if_new(list, *candidate);
      }
    }
    for (const int threads : {default_threads_, most_threads_}) {
      const ReduceCandidate candidate = streamed(threads);
      if (can_merge(target_, candidate.groups, candidate.splits)) add_if_new(list, candidate);
    }
    return list;
  }

  /// A row stays in registers whenever it fits.
  ReduceCandidate cheapest() const override {
    if (const auto candidate = in_registers()) return *candidate;
    // Large workgroups keep fewer rows in progress at once, so more of each row is still in the
    // cache when the next pass reads it again.
    return streamed(across() ? default_threads_ : largest_group());
  }

  Schedule realize(const ReduceCandidate& candidate) && override {
    const ThreadGroups& groups = candidate.groups;
    const std::int64_t splits = candidate.splits;
    require_merge(target_, groups, splits, blocks(groups));
    if (candidate.streamed) streamed_passes();
    ReduceCode code{
        .groups = groups,
        .streamed = candidate.streamed,
        .shuffles = can_shuffle(groups.threads),
        .assumes_aligned = assumes_aligned_,
        .row_passes = std::move(candidate.streamed ? streamed_.list : in_registers_.list)};

    GpuChoices choices{.passes = passes(candidate, code.row_passes)};
    if (candidate.streamed) choices.arguments = {splits};
    if (candidate.dynamic_group_size) {
      code.groups.size = ThreadGroups::kDynamicSize;
      choices.arguments = {splits, std::countr_zero(static_cast<unsigned>(groups.size))};
    }
    choices.code = std::move(code);

    std::string method = candidate.streamed ? "rows streamed" : "rows in registers";
    std::int64_t workspace_bytes = 0;
    if (splits > 1) {
      method = "rows split and merged";
      // Each stage of each row has a result for every part, and one for the whole row.
      workspace_bytes = checked_product(
          std::array<std::int64_t, 4>{row_sets_ * groups.rows_per_set(), splits + 1,
                                      std::ssize(body_.stages), ThreadGroups::kPartialBytes});
    }
    if (across()) method += ", side by side";
    return make_schedule(request_, std::move(method), tiling_of(target_, groups), workspace_bytes,
                         std::move(choices));
  }

 private:
  bool across() const { return base_.across >= 0; }
  bool named_length() const { return !kernel_.extents.back().is_constant(); }
  std::int64_t chunks_in_row() const { return ceil_div(length_, base_.lanes); }
  std::int64_t workgroups(const ThreadGroups& groups) const {
    return ceil_div(row_sets_, groups.sets_per_workgroup());
  }
  std::int64_t blocks(const ThreadGroups& groups) const {
    return ceil_div(length_, groups.block_length());
  }
  ThreadGroups make_groups(int size, std::int64_t chunks, int threads) const {
    return {.across = base_.across,
            .lanes = base_.lanes,
            .chunks = std::max(static_cast<int>(chunks), 1),
            .size = size,
            .threads = threads};
  }

  bool can_shuffle(int threads) const {
    return !across() && target_.pins_subgroup_size && threads >= target_.subgroup_size;
  }

  std::int64_t shared_bytes(int threads) const {
    if (can_shuffle(threads)) {
      return std::ssize(body_.stages) * ThreadGroups::kPartialBytes *
             (threads / target_.subgroup_size);
    }
    std::int64_t bytes_per_row = 0;  // Stages of one type share a reduction tree.
    for (const ir::Type type : {ir::Type::f32, ir::Type::i32, ir::Type::i64}) {
      const bool used = std::ranges::any_of(body_.stages, [&](const ir::Stage& stage) {
        return kernel_.expr[stage.hook.value].type == type;
      });
      if (used) bytes_per_row += value_bytes(type);
    }
    return bytes_per_row * base_.rows_per_set() * threads;
  }

  /// The threads that cover a cache line when each takes one chunk.
  int threads_per_line() const {
    const int chunk_bytes = base_.lanes * traffic_.element_bytes();
    return std::clamp(target_.unit.cache_line_bytes / chunk_bytes, 1, kSetsSideBySide);
  }

  /// The largest workgroups have a compute unit to themselves. That only pays when it saves reading
  /// a row again.
  int largest_group() const {
    return in_registers_.reuses_values ? most_threads_ : default_threads_;
  }

  /// Half a cache line at a time is still read at full speed, and smaller groups spend less on
  /// combining their results.
  int smallest_group() const {
    return power_of_two_for(chunks_in_row(),
                            std::clamp(threads_per_line() / 2, 1, default_threads_));
  }

  /// The most chunks that a thread can keep in registers.
  int most_chunks() const {
    const int words = std::min(kMostWords, thread_registers(target_) / 2);
    return std::max(words / in_registers_.live_words / base_.lanes, 1);
  }

  /// This and the functions that it calls give nothing when the row doesn't fit in registers.
  std::optional<ReduceCandidate> in_registers() const {
    if (across()) return across_rows();
    return named_length() ? along_named_length() : along_row(group_size_for_constant_length());
  }

  std::optional<ReduceCandidate> along_row(int size) const {
    const std::int64_t chunks = ceil_div(chunks_in_row(), size);
    if (chunks > most_chunks()) return std::nullopt;
    return ReduceCandidate{make_groups(size, chunks, std::max(size, default_threads_))};
  }

  int group_size_for_constant_length() const {
    int chunks = std::clamp(kBytesInRegisters / std::max(traffic_.element_bytes(), 2) / base_.lanes,
                            1, most_chunks());
    // Combining an argmax's pairs is expensive, so fewer threads share its row.
    if (!in_registers_.list[0].online.empty()) chunks = most_chunks();
    int size = std::max(power_of_two_for(ceil_div(chunks_in_row(), chunks), largest_group()),
                        smallest_group());
    // A compute unit holds only one or two of the largest workgroups, and memory is idle while they
    // combine their results. So halve them if the registers allow it.
    if (size > default_threads_ && size == most_threads_ &&
        ceil_div(chunks_in_row(), size / 2) <= most_chunks() / 2) {
      size /= 2;
    }
    // With too few rows to fill the device, only the latency of one row counts.
    const std::int64_t device_threads =
        std::int64_t{target_.compute_units} * target_.unit.default_threads;
    if (row_sets_ < device_threads / size) {
      size = std::max(size, power_of_two_for(chunks_in_row(), default_threads_));
    }
    return size;
  }

  /// The group's size is dynamic, so three shapes of workgroup serve every length with at least
  /// half of their chunks in use. With their aligned forms and the streamed one, a kernel still has
  /// at most eight variants.
  std::optional<ReduceCandidate> along_named_length() const {
    const int most = most_chunks();
    const std::array<std::pair<int, int>, 3> shapes{
        {{default_threads_, std::clamp(kElementsInFlight / base_.lanes, 1, most)},
         {std::max(largest_group() / 2, default_threads_), most},
         // Scalar loads need so many address registers that the largest workgroup would spill.
         {largest_group(), base_.lanes > 1 ? most : 0}}};
    for (const auto& [threads, chunks] : shapes) {
      if (chunks_in_row() > std::int64_t{threads} * chunks) continue;
      const int size =
          std::max(power_of_two_for(ceil_div(chunks_in_row(), chunks), threads), smallest_group());
      return ReduceCandidate{.groups = make_groups(size, chunks, threads),
                             .dynamic_group_size = true};
    }
    return std::nullopt;
  }

  std::optional<ReduceCandidate> across_rows() const {
    std::int64_t length = length_;
    if (named_length()) {
      const auto* bucket = std::ranges::lower_bound(kLengthBuckets, length);
      if (bucket == kLengthBuckets.end()) return std::nullopt;
      length = *bucket;
    }
    const int most = std::min(most_chunks(), kElementsInFlight);
    // At most half of the largest workgroup, since each lane needs registers for its own results.
    const int threads = std::max(largest_group() / 2, default_threads_);
    const int size =
        power_of_two_for(ceil_div(length, most), std::max(threads / threads_per_line(), 1));
    const std::int64_t chunks = ceil_div(length, size);
    if (chunks > most) return std::nullopt;
    return ReduceCandidate{make_groups(
        size, chunks, std::clamp(size * threads_per_line(), default_threads_, threads))};
  }

  /// Most kernels never stream, so this analysis waits until it is needed.
  const RowPasses& streamed_passes() const {
    if (streamed_.list.empty()) streamed_ = streamed_row_passes(kernel_);
    return streamed_;
  }

  ReduceCandidate streamed(int threads) const {
    const RowPasses& passes = streamed_passes();
    int sets = 1;
    if (across()) {
      const bool named_rows = std::any_of(kernel_.extents.begin(), kernel_.extents.end() - 1,
                                          [](const ir::Dim& each) { return !each.is_constant(); });
      constexpr int kFewSets = 4;
      sets = power_of_two_for(row_sets_, kSetsSideBySide);
      if (named_rows) sets = sets <= kFewSets ? kFewSets : kSetsSideBySide;
    }
    const int elements = std::min(kElementsInFlight, kMostWords / passes.live_words);
    const ThreadGroups groups =
        make_groups(std::max(threads / sets, 1), elements / base_.lanes, threads);
    // What one block counts toward the Target's limit on loop iterations. A driver that unrolls
    // nothing counts the loop over the chunks, and within it several loops over the lanes.
    const std::int64_t iterations = (std::ssize(passes.list) + std::ssize(body_.stages)) *
                                    groups.chunks * (2 + 4 * groups.lanes);
    return {.groups = groups,
            .streamed = true,
            .splits = choose_splits(target_, groups, workgroups(groups), blocks(groups),
                                    kLongestSerialSum / groups.chunks, iterations)};
  }

  std::vector<GpuPass> passes(const ReduceCandidate& candidate,
                              const std::vector<RowPass>& row_passes) const {
    const std::int64_t unsplit = workgroups(candidate.groups);
    if (candidate.splits == 1) return {{.workgroups = unsplit}};
    std::vector<GpuPass> list;
    for (std::size_t i = 0; i + 1 < row_passes.size(); ++i) {
      list.push_back({.workgroups = checked_mul(unsplit, candidate.splits)});
      list.push_back({.workgroups = unsplit});
    }
    if (!row_passes.back().effects.empty()) {
      list.push_back({.workgroups = checked_mul(unsplit, blocks(candidate.groups))});
    }
    return list;
  }

  const ScheduleRequest& request_;
  const GpuTarget& target_;
  const ir::Kernel& kernel_;
  const ir::ReduceBody& body_;
  Traffic traffic_;
  std::int64_t length_;
  RowPasses in_registers_;
  mutable RowPasses streamed_;
  ThreadGroups base_;  ///< The axis and the lanes, which all candidates share.
  bool assumes_aligned_ = false;
  std::int64_t row_sets_ = 0;
  int most_threads_ = 1;
  int default_threads_ = 1;
};

}  // namespace

std::unique_ptr<Scheduler<ReduceCandidate>> reduce_scheduler(const ScheduleRequest& request) {
  return std::make_unique<ReduceScheduler>(request);
}

}  // namespace andon::codegen::vulkan
