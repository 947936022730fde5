#include "codegen/vulkan/schedule/ordering/sort.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "codegen/vulkan/schedule/choices.hpp"
#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

/// A merge by rank takes eight lists at a time, and searches them all at once. With more, its
/// threads wait for memory longer than a further pass would take.
constexpr int kWaysLog2 = 3;
/// With more entries than this for each compute unit, those searches cost more than the passes that
/// they save.
constexpr std::int64_t kMostRankedEntries = 1280;

int ceil_log2(std::int64_t count) {
  return count <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

class SortScheduler final : public Scheduler<SortCandidate> {
 public:
  explicit SortScheduler(const ScheduleRequest& request)
      : request_(request), planner_(request.target.gpu, problem(request)) {}

  std::vector<SortCandidate> candidates() const override { return planner_.candidates(); }
  SortCandidate cheapest() const override { return planner_.cheapest(); }

  Schedule realize(const SortCandidate& candidate) && override {
    const SortCode code = planner_.code(candidate);
    GpuChoices choices{.code = code};
    const std::int64_t bytes = planner_.add_passes(candidate, choices);
    const std::int64_t subgroup = std::min(request_.target.gpu.subgroup_size, code.threads);
    const Tiling tiling{{1, code.tile(), 1}, {1, subgroup * code.items, 1}, {1, code.items, 1}};
    return make_schedule(request_, method(code.merge), tiling, bytes, std::move(choices));
  }

 private:
  static SortProblem problem(const ScheduleRequest& request) {
    const ir::Kernel& kernel = request.kernel;
    const ir::SourceTargetAxes axes(kernel);
    const ir::Hook& key = std::get<ir::SortBody>(kernel.body).key;
    return {.rows = count_before(request, axes.source),
            .length = extent_at(request, axes.source),
            .ranks = extent_at(request, axes.target),
            .key_bytes = value_bytes(kernel.expr[key.value].type)};
  }

  static std::string method(ListMerge merge) {
    switch (merge) {
      case ListMerge::none: return "rows in shared memory";
      case ListMerge::by_rank: return "tiles merged by rank";
      case ListMerge::by_tile: return "tiles merged in pairs";
    }
    unhandled_enumerator();
  }

  const ScheduleRequest& request_;
  SortPlanner planner_;
};

}  // namespace

SortPlanner::SortPlanner(const GpuTarget& target, const SortProblem& problem)
    : target_(target), problem_(problem) {
  // Positions are 32 bits wide, and go on into the padding of a row's last tile.
  constexpr std::int64_t kLongestRow = std::numeric_limits<std::int32_t>::max() - (1 << 16);
  if (problem.length > kLongestRow) {
    fail(ErrorKind::limit, "a GPU can sort or scatter at most ", kLongestRow,
         " elements along an axis, and this one has ", problem.length);
  }
}

SortCode SortPlanner::code(const SortCandidate& candidate) const {
  const bool compact = wants_compact_code(target_);
  return {.threads = candidate.threads,
          .items = (compact ? 4 : 8) * (candidate.doubles_items ? 2 : 1),
          .key_bytes = problem_.key_bytes,
          .merge = candidate.merge,
          .searches = compact ? 2 : 1 << kWaysLog2};
}

bool SortPlanner::fits(const SortCandidate& candidate) const {
  // Besides its entries, a merge by tile shares where its two ends cut the lists.
  constexpr std::int64_t kCutBytes = 16;
  const std::int64_t entry_bytes = problem_.key_bytes + SortCode::kPositionBytes;
  return candidate.threads <= largest_workgroup(target_) &&
         code(candidate).shared_entries() * entry_bytes + kCutBytes <= target_.shared_bytes;
}

std::int64_t SortPlanner::lists(int threads) const {
  return ceil_div(problem_.length, code({threads}).tile());
}

SortCandidate SortPlanner::cheapest() const {
  int threads = target_.unit.default_threads;
  while (!fits({threads})) {
    if (threads == 1) {
      refuse_shared_memory(
          target_, code({1}).shared_entries() * (problem_.key_bytes + SortCode::kPositionBytes));
    }
    threads /= 2;
  }
  if (lists(threads) <= 1) return {threads};
  if (lists(threads) == 2 && fits({2 * threads})) return {2 * threads};

  const std::int64_t tile = code({threads}).tile();
  const std::int64_t entries = checked_product(
      std::array{problem_.rows, lists(threads), std::clamp<std::int64_t>(problem_.ranks, 1, tile)});
  // Lists that stay shorter than a tile can't fill the workgroups of a merge by tile.
  if (entries > kMostRankedEntries * target_.compute_units && problem_.ranks >= tile) {
    // Larger tiles save a pass, and halve the searches in each of the others.
    const SortCandidate larger{threads, ListMerge::by_tile, 1, true};
    const bool has_room = has_many_registers(target_) && fits(larger) && lists(threads) > 2;
    return has_room ? larger : SortCandidate{threads, ListMerge::by_tile};
  }
  return {threads, ListMerge::by_rank, kWaysLog2};
}

std::vector<SortCandidate> SortPlanner::candidates() const {
  std::vector list{cheapest()};
  const int best = list.front().threads;
  for (const int threads : {best, best / 2, best * 2}) {
    if (threads < 1 || !fits({threads})) continue;
    if (lists(threads) <= 1) {
      add_if_new(list, {threads});
      continue;
    }
    add_if_new(list, {threads, ListMerge::by_tile});
    const SortCandidate larger{threads, ListMerge::by_tile, 1, true};
    if (lists(threads) > 2 && fits(larger)) add_if_new(list, larger);
    add_if_new(list, {threads, ListMerge::by_rank, kWaysLog2});
    add_if_new(list, {threads, ListMerge::by_rank, kWaysLog2 + 1});
  }
  return list;
}

std::int64_t SortPlanner::add_passes(const SortCandidate& candidate, GpuChoices& choices) const {
  const SortCode layout = code(candidate);
  const auto [rows, length, ranks, key_bytes, keeps_lists] = problem_;
  const std::int64_t tile = layout.tile();
  const int span_log2 = ceil_log2(std::clamp<std::int64_t>(length, layout.items, tile));
  const int kept_log2 = std::min(ceil_log2(std::max<std::int64_t>(ranks, layout.items)), span_log2);
  choices.passes.push_back(
      {.workgroups = checked_mul(ceil_div(rows, tile >> span_log2), ceil_div(length, tile))});

  // As in shaders/sort/lists.glsl: a list comes from `width` of a row's entries, and the workspace
  // gives each the same room.
  const auto row_entries = [&](std::int64_t width) {
    return ceil_div(length, width) * std::min(width, ranks);
  };
  std::int64_t most_entries = 0;
  std::int64_t width = std::clamp<std::int64_t>(length, 1, tile);
  while (width < length) {
    const std::int64_t entries = checked_mul(rows, row_entries(width));
    most_entries = std::max(most_entries, entries);
    width = std::min(width << candidate.ways_log2, length);
    const std::int64_t tiles = ceil_div(length, width) * ceil_div(std::min(width, ranks), tile);
    choices.passes.push_back({.shader = 1,
                              .workgroups = layout.merge == ListMerge::by_tile
                                                ? checked_mul(rows, tiles)
                                                : ceil_div(entries, layout.threads)});
  }
  if (keeps_lists) most_entries = std::max(most_entries, checked_mul(rows, ranks));
  most_entries = round_up(most_entries, 4);

  const std::int64_t passes = std::ssize(choices.passes);
  choices.arguments = {span_log2, kept_log2, candidate.ways_log2, passes - 1, most_entries};
  const std::int64_t halves = std::min<std::int64_t>(keeps_lists ? passes : passes - 1, 2);
  return checked_mul(most_entries, halves * (key_bytes + SortCode::kPositionBytes));
}

std::unique_ptr<Scheduler<SortCandidate>> sort_scheduler(const ScheduleRequest& request) {
  return std::make_unique<SortScheduler>(request);
}

}  // namespace andon::codegen::vulkan
