#include "codegen/vulkan/schedule/scan.hpp"

#include <algorithm>

#include "codegen/vulkan/schedule/choices.hpp"
#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"

namespace andon::codegen::vulkan {
namespace {

/// Consecutive elements of a block that each thread sums serially.
constexpr int kRun = 4;
/// Groups grow by this factor with the row's length, which keeps the variants few.
constexpr int kGroupGrowth = 4;
/// When memory is contiguous across the rows, a workgroup takes this many of them.
constexpr int kRowsSideBySide = 32;
/// The most block totals that are added serially. It bounds the rounding error.
constexpr int kMostSerialBlocks = 256;
/// An upper bound on a block's loop iterations: over the run, and over the group's scan.
constexpr int kIterationsPerBlock = 64;

class ScanScheduler final : public Scheduler<ScanCandidate> {
 public:
  explicit ScanScheduler(const ScheduleRequest& request)
      : request_(request),
        target_(request.target.gpu),
        rows_(count_before(request, request.kernel.rank() - 1)),
        length_(extent_at(request, request.kernel.rank() - 1)) {
    base_.across = contiguous_axis_across_rows(request.kernel, Traffic(request.kernel));
    (base_.across < 0 ? base_.lanes : base_.chunks) = kRun;
    base_.threads = std::min(target_.unit.default_threads, largest_workgroup(target_));
    // The group's scan is double-buffered in shared memory.
    constexpr std::int64_t kSharedPerThread = std::int64_t{2} * ThreadGroups::kPartialBytes;
    while (base_.threads * kSharedPerThread > target_.shared_bytes) {
      if (base_.threads == 1) refuse_shared_memory(target_, kSharedPerThread);
      base_.threads /= 2;
    }
  }

  std::vector<ScanCandidate> candidates() const override {
    std::vector<ScanCandidate> list{cheapest()};
    const ThreadGroups best = list.front().groups;
    for (const int size : {best.size / kGroupGrowth, best.size * kGroupGrowth}) {
      ThreadGroups groups = best;
      groups.size = std::clamp(size, 1, groups.threads);
      const ScanCandidate candidate = with_splits(groups);
      if (can_merge(target_, groups, candidate.splits)) add_if_new(list, candidate);
    }
    return list;
  }

  /// The smallest group whose block covers the row.
  ScanCandidate cheapest() const override {
    ThreadGroups groups = base_;
    // With only a few rows, each may have the whole workgroup.
    const bool side_by_side = groups.across >= 0 && rows_ >= kRowsSideBySide / kGroupGrowth;
    const int largest = std::max(groups.threads / (side_by_side ? kRowsSideBySide : 1), 1);
    while (groups.size < largest && groups.block_length() < length_) {
      groups.size = std::min(groups.size * kGroupGrowth, largest);
    }
    return with_splits(groups);
  }

  Schedule realize(const ScanCandidate& candidate) && override {
    const auto& [groups, splits] = candidate;
    require_merge(target_, groups, splits, blocks(groups));
    const bool split = splits > 1;
    GpuChoices choices{.code = ScanCode{groups}, .arguments = {splits}};
    choices.passes.assign(split ? 2 : 1, {.workgroups = checked_mul(workgroups(groups), splits)});
    return make_schedule(
        request_, split ? "rows split, totals first" : "rows in blocks", tiling_of(target_, groups),
        split ? checked_mul(rows_, splits * ThreadGroups::kPartialBytes) : 0, std::move(choices));
  }

 private:
  std::int64_t workgroups(const ThreadGroups& groups) const {
    return ceil_div(rows_, groups.sets_per_workgroup());
  }
  std::int64_t blocks(const ThreadGroups& groups) const {
    return ceil_div(length_, groups.block_length());
  }
  ScanCandidate with_splits(const ThreadGroups& groups) const {
    return {groups, choose_splits(target_, groups, workgroups(groups), blocks(groups),
                                  kMostSerialBlocks, kIterationsPerBlock)};
  }

  const ScheduleRequest& request_;
  const GpuTarget& target_;
  std::int64_t rows_;
  std::int64_t length_;
  ThreadGroups base_;  ///< What all candidates share: everything but the size.
};

}  // namespace

std::unique_ptr<Scheduler<ScanCandidate>> scan_scheduler(const ScheduleRequest& request) {
  return std::make_unique<ScanScheduler>(request);
}

}  // namespace andon::codegen::vulkan
