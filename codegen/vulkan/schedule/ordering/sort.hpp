// How rows of keys are sorted on a GPU: by a merge sort, which is stable.
//
// The first pass sorts *tiles* in shared memory. A tile holds several short rows, or a piece of a
// long one. Each later pass merges the sorted *lists* of a long row into fewer, in the workspace.
// Every merge keeps only as many entries as the row's result has ranks.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "codegen/vulkan/schedule/scheduler.hpp"

namespace andon::codegen::vulkan {

enum class ListMerge : std::uint8_t {
  none,  ///< A row fits one tile.
  /// Each thread finds one entry's rank by searching the other lists. That merges many lists in one
  /// pass, and so suits few entries, where the passes cost more than the searches.
  by_rank,
  /// Each workgroup makes one tile of the merge of two lists, which it reads once.
  by_tile,
};

struct SortCandidate {
  int threads = 1;
  ListMerge merge = ListMerge::none;
  int ways_log2 = 1;           ///< Of how many lists a pass merges into one.
  bool doubles_items = false;  ///< Each thread takes twice the usual entries of a tile.
  bool operator==(const SortCandidate&) const = default;
};

struct SortCode {
  // Slots of GpuChoices::arguments.
  static constexpr int kSpanLog2 = 0;  ///< Of how many of a tile's entries each row takes.
  static constexpr int kKeptLog2 = 1;  ///< Of how many entries of a list the first pass keeps.
  static constexpr int kWaysLog2 = 2;
  static constexpr int kLastPass = 3;
  /// The workspace has two halves, which the passes write in turn. Each holds this many keys, and
  /// then their positions.
  static constexpr int kEntries = 4;
  static constexpr int kArguments = 5;
  static constexpr int kPositionBytes = 4;

  int threads = 1;
  int items = 1;  ///< Entries of a tile for each thread: a power of two.
  int key_bytes = 4;
  ListMerge merge = ListMerge::none;
  int searches = 1;  ///< How many probes of lists a thread has in flight.

  int tile() const { return threads * items; }
  /// One entry of padding follows every 32, so that the threads' items fall in different banks.
  int shared_entries() const { return tile() + tile() / 32 + 1; }
  int shaders() const { return merge == ListMerge::none ? 1 : 2; }
};

struct SortProblem {
  std::int64_t rows = 0;
  std::int64_t length = 0;
  std::int64_t ranks = 0;  ///< How many of each row's first entries are wanted.
  int key_bytes = 4;
  /// Whether the last pass leaves its lists in the workspace, for other passes to read.
  bool keeps_lists = false;
};

struct GpuChoices;

/// The part of the sort scheduler that the scatter's uses too.
class SortPlanner {
 public:
  SortPlanner(const GpuTarget& target, const SortProblem& problem);

  std::vector<SortCandidate> candidates() const;
  SortCandidate cheapest() const;
  SortCode code(const SortCandidate& candidate) const;
  /// Gives empty `choices` the sort's passes and arguments. Returns its bytes of workspace, which
  /// are a multiple of 16.
  std::int64_t add_passes(const SortCandidate& candidate, GpuChoices& choices) const;

 private:
  bool fits(const SortCandidate& candidate) const;
  std::int64_t lists(int threads) const;

  const GpuTarget& target_;
  SortProblem problem_;
};

std::unique_ptr<Scheduler<SortCandidate>> sort_scheduler(const ScheduleRequest& request);

}  // namespace andon::codegen::vulkan
