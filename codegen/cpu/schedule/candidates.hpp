// A CPU schedule as a value. A candidate holds the decisions that could have been made otherwise;
// everything else in a Schedule follows from them. `schedule` in backend.hpp realizes the candidate
// with the lowest cost, and a tuner can time the others instead.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "codegen/cpu/schedule/choices.hpp"
#include "codegen/schedule.hpp"

namespace andon::codegen::cpu {

// A field that shares its name with one in choices.hpp means the same. Sizes are std::int64_t, and
// no other field is: `distance` relies on that.

struct MapCandidate {
  int row_axis = -1;
  bool transposes = false;  ///< Loads that are contiguous along `row_axis` are staged.
  bool streams = false;     ///< The store is non-temporal.
  std::int64_t rows = 1;    ///< Of a task.
  std::int64_t columns = 1;
  bool by_pieces = false;
  bool operator==(const MapCandidate&) const = default;
};

struct RowsCandidate {
  int row_axis = 0;
  bool across_rows = false;
  bool grouped = false;
  bool caches = false;           ///< Expensive values are saved from pass to pass.
  std::int64_t rows = 1;         ///< Of a task.
  std::int64_t part_length = 0;  ///< A task's share of each row, or 0 for all of it.
  bool transposes = false;       ///< Loads that are contiguous along `row_axis` are staged.
  bool operator==(const RowsCandidate&) const = default;
};

struct MatmulCandidate {
  ProductMethod method = ProductMethod::tiles;
  bool swapped = false;
  OperandSource b_source = OperandSource::packed;  ///< Only register tiles use this.
  bool stores_from_registers = false;
  Tiling tiling{};
  std::int64_t split_blocks = 0;  ///< With split K, the K blocks of one task; else 0.
  bool operator==(const MatmulCandidate&) const = default;
};

struct AttentionCandidate {
  ProductMethod scores_method = ProductMethod::tiles;
  ProductMethod values_method = ProductMethod::tiles;
  std::int64_t tile_vectors = 0;  ///< The register tile's width, if there is one.
  std::int64_t queries = 1;       ///< Of a task.
  std::int64_t block_keys = 1;
  std::int64_t parts = 1;  ///< With a few queries, the tasks that share one head's keys.
  bool amx = false;
  bool operator==(const AttentionCandidate&) const = default;
};

struct MatvecCandidate {
  std::int64_t streams = 1;  ///< A segment with many products, or expensive ones, has fewer.
  std::int64_t parts = 1;
  bool operator==(const MatvecCandidate&) const = default;
};

struct ScatterCandidate {
  int row_axis = -1;
  bool across_rows = false;
  std::int64_t rows = 1;  ///< Of a task.
  std::int64_t parts = 1;
  bool operator==(const ScatterCandidate&) const = default;
};

struct SortCandidate {
  SortMethod method = SortMethod::whole;
  std::int64_t rows = 1;  ///< Of a task.
  std::int64_t parts = 1;
  std::int64_t capacity = 0;
  bool operator==(const SortCandidate&) const = default;
};

using Candidate = std::variant<MapCandidate, RowsCandidate, MatmulCandidate, AttentionCandidate,
                               MatvecCandidate, ScatterCandidate, SortCandidate>;

/// Schedules that are all valid for the request, each once. The first has the lowest cost.
std::vector<Candidate> candidates(const ScheduleRequest& request);
/// Ranks one of the request's candidates; lower is better. It is not a time, and the costs of
/// different requests can't be compared.
double cost(const ScheduleRequest& request, const Candidate& candidate);
/// Works out the schedule of one of the request's candidates.
Schedule realize(const ScheduleRequest& request, const Candidate& candidate);

}  // namespace andon::codegen::cpu
