// How a scatter runs on a GPU, always with the same result. The sources are sorted by their
// targets, stably, while another pass gives the targets their initial values. Then one thread takes
// all the sources of each target, in order. A few sources need no sort: each thread looks through
// them all.
//
// So that no thread adds up millions of sources, passes in between sum each aligned *block* of
// sorted sources that has only one target, then each such block of blocks, and so on.
//
// Sources that replace their targets need no order but the last one's. Where a sort would take
// several passes, each source instead *claims* its target, by an atomic maximum of its position,
// and each target then takes the value of the source that won.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "codegen/vulkan/schedule/ordering/sort.hpp"

namespace andon::codegen::vulkan {

struct ScatterCandidate {
  std::optional<SortCandidate> sort;  ///< Empty when the sources aren't sorted.
  bool claims = false;
  bool operator==(const ScatterCandidate&) const = default;
};

enum class ScatterShader : std::uint8_t { update, initial, block_sums, clear_claims, claim, take };

struct ScatterCode {
  // Slots of GpuChoices::arguments, after the sort's. Only sorted sources have them.
  static constexpr int kLevels = SortCode::kArguments;  ///< How many passes sum blocks.
  static constexpr int kFirstLevelPass = kLevels + 1;
  static constexpr int kSumsAt = kLevels + 2;  ///< In the workspace, in units of 16 bytes.
  static constexpr int kBlockLog2 = 6;

  std::optional<SortCode> sort;
  /// The shaders that follow the sort's, in order.
  std::vector<ScatterShader> shaders;
  int threads = 1;
  int loads = 1;  ///< How many of a target's sources a thread reads at once.
  /// The outer axes along which the indices vary. Each position on them has a row to sort.
  std::vector<int> row_axes;
  /// The outer axes, from the slowest to the fastest as threads are numbered. The sources come
  /// before the last `inner_axes` of them.
  std::vector<int> outer_axes;
  int inner_axes = 0;
  int lanes = 1;  ///< Consecutive positions along the last inner axis that a thread takes at once.
  /// Likewise for the initial values, with the target among the axes.
  std::vector<int> initial_axes;
  int initial_lanes = 1;
  int initial_chunks = 1;  ///< How many such runs each thread takes.
};

std::unique_ptr<Scheduler<ScatterCandidate>> scatter_scheduler(const ScheduleRequest& request);

}  // namespace andon::codegen::vulkan
