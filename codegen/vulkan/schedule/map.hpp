// How a map kernel runs on a GPU: directly, or through a tile in shared memory when its loads and
// stores are contiguous along different axes.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "codegen/pieces.hpp"
#include "codegen/vulkan/schedule/scheduler.hpp"

namespace andon::codegen::vulkan {

/// A tile that is loaded along `axis` and stored along the kernel's last axis.
struct TransposeTile {
  int axis = 0;
  int lanes = 1;    ///< Consecutive positions along `axis` that a thread loads at once.
  int rows = 1;     ///< Along `axis`.
  int columns = 1;  ///< Along the last axis.

  /// Columns are padded by one element, so that the reads of a row fall in different banks.
  int pitch() const { return rows + 1; }
  bool operator==(const TransposeTile&) const = default;
};

struct MapCandidate {
  int threads = 1;
  int lanes = 1;   ///< Consecutive positions along the last axis that a thread takes at once.
  int chunks = 1;  ///< How many such runs each thread takes, when there is no tile.
  std::optional<TransposeTile> tile;
  bool by_pieces = false;  ///< Each thread finds its piece, and runs only that piece's body.
  bool operator==(const MapCandidate&) const = default;
};

struct MapCode {
  MapCandidate layout;
  /// Loads that are issued before the rest of the body, for all of a thread's chunks or for the
  /// whole tile.
  std::vector<ir::ExprId> prefetched_loads;
  std::optional<PieceCode> pieces{};  ///< Their table is all of GpuChoices::arguments.
};

std::unique_ptr<Scheduler<MapCandidate>> map_scheduler(const ScheduleRequest& request);

}  // namespace andon::codegen::vulkan
