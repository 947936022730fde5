// The scheduler of each skeleton. One is made for each request, and keeps its analysis of the
// kernel so that choosing and realizing share it. All have the same four functions:
//
//   preferred()     The cheapest candidate. It runs for every step at every new size, so it goes
//                   straight to the answer and doesn't look at the alternatives.
//   alternatives()  Other valid candidates. The list may repeat one, or hold the preferred one.
//   cost(c)         Ranks a candidate.
//   realize(c)      Derives the rest of the schedule from a candidate.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "codegen/cpu/schedule/candidates.hpp"
#include "codegen/cpu/schedule/orientation.hpp"
#include "codegen/cpu/schedule/schedule_builder.hpp"

namespace andon::codegen::cpu {

class MapScheduler {
 public:
  explicit MapScheduler(const SizedKernel& sized);
  MapCandidate preferred() const;
  std::vector<MapCandidate> alternatives() const;
  double cost(const MapCandidate& candidate) const;
  Schedule realize(const MapCandidate& candidate) const;

 private:
  MapCandidate direct(std::int64_t task_elements) const;
  MapCandidate by_pieces() const;
  bool has_narrow_pieces() const;
  ir::ExprId streamable_store() const;

  const SizedKernel& sized_;
  const ir::Hook& body_;
  int last_axis_;
  /// For each axis before the last, the loads that could be staged if it were the row axis. Empty
  /// when no access needs a gather or a scatter.
  std::vector<std::vector<ir::ExprId>> stageable_;
  std::optional<Pieces> pieces_;
};

/// For a row program or a scan.
class RowsScheduler {
 public:
  RowsScheduler(const SizedKernel& sized, const ir::ReduceBody& body);
  RowsScheduler(const SizedKernel& sized, const ir::ScanBody& body);
  RowsCandidate preferred();
  std::vector<RowsCandidate> alternatives();
  double cost(const RowsCandidate& candidate);
  Schedule realize(const RowsCandidate& candidate);

 private:
  /// For each pass, the values and effects that it computes.
  using Passes = std::vector<std::vector<ir::ExprId>>;
  RowsScheduler(const SizedKernel& sized, const ir::ReduceBody* reduce, Passes passes);

  RowsCandidate along_row(bool grouped) const;
  RowsCandidate across_rows(int axis) const;
  std::vector<ir::ExprId> stageable(int axis) const;
  std::optional<RowsCandidate> transposing() const;
  RowsCandidate with_split_and_caching(RowsCandidate candidate);
  bool can_group() const;
  bool can_split() const;
  std::int64_t row_groups(const RowsCandidate& candidate) const;
  std::int64_t part_length(const RowsCandidate& candidate) const;
  const std::vector<CachedValue>& cacheable(const RowsCandidate& candidate);
  void choose_prefetches(RowsChoices& choices) const;

  const SizedKernel& sized_;
  const ir::ReduceBody* reduce_;  // Null for a scan.
  Passes passes_;
  std::vector<ir::ExprId> needed_;  // Every instruction that a pass needs.
  int reduced_axis_;
  std::int64_t length_;  // Of a row.
  std::int64_t stages_;
  int period_ = 0;  // As RowsChoices::period, for vectors along the row.
  bool is_search_ = false;
  int threads_ = 1;
  std::map<int, std::vector<CachedValue>> cacheable_;  // By the axis that the vectors lie along.
};

class MatmulScheduler {
 public:
  explicit MatmulScheduler(const SizedKernel& sized);
  MatmulCandidate preferred();
  std::vector<MatmulCandidate> alternatives();
  double cost(const MatmulCandidate& candidate);
  Schedule realize(const MatmulCandidate& candidate);

 private:
  bool is_skinny(bool swapped) const;
  TileProblem problem(bool swapped, ProductMethod method) const;
  const Orientation& orientation(bool swapped);
  double weighted_cycles(bool swapped);
  MatmulCandidate skinny(bool swapped, ProductMethod method) const;
  MatmulCandidate tiled(bool swapped);
  MatmulCandidate tiled(const Orientation& way, OperandSource b_source,
                        const RegisterTile& tile) const;
  MatmulCandidate tiled(const Orientation& way, OperandSource b_source, const Tiling& tiling) const;
  void add_neighbours(const MatmulCandidate& base, std::vector<MatmulCandidate>& all);

  const SizedKernel& sized_;
  std::int64_t batch_;
  std::optional<MatmulCandidate> quantized_;
  std::optional<Orientation> straight_;
  std::optional<Orientation> swapped_;
};

class AttentionScheduler {
 public:
  explicit AttentionScheduler(const SizedKernel& sized);
  AttentionCandidate preferred() const;
  std::vector<AttentionCandidate> alternatives() const;
  double cost(const AttentionCandidate& candidate) const;
  Schedule realize(const AttentionCandidate& candidate) const;

 private:
  int threads(bool is_decode) const;
  std::int64_t key_parts() const;
  AttentionCandidate tiled(std::int64_t tile_vectors, std::int64_t most_queries) const;
  AttentionCandidate on_amx(std::int64_t most_queries) const;
  Schedule realize_decode(const AttentionCandidate& candidate) const;
  Schedule realize_tiled(const AttentionCandidate& candidate) const;
  Schedule realize_amx(const AttentionCandidate& candidate) const;

  const SizedKernel& sized_;
  const ir::AttentionBody& body_;
  ir::AttentionAxes axes_;
  std::int64_t queries_;
  std::int64_t depth_;
  std::int64_t value_depth_;
};

class MatvecScheduler {
 public:
  explicit MatvecScheduler(const SizedKernel& sized);
  MatvecCandidate preferred() const;
  std::vector<MatvecCandidate> alternatives() const;
  double cost(const MatvecCandidate& candidate) const;
  Schedule realize(const MatvecCandidate& candidate) const;

 private:
  const SizedKernel& sized_;
  const ir::MatvecBody& body_;
  std::vector<MatvecChoices::Segment> segments_;  // With the most streams that each can have.
  bool has_axpys_ = false;
  bool has_quantized_ = false;
  ir::ByteOperand byte_operand_ = ir::ByteOperand::none;
  std::set<int> tabled_buffers_;  // Quantised matrices whose rows are not read in order.
  double bytes_ = 0;              // Of all the matrices.
  int threads_ = 1;
};

class ScatterScheduler {
 public:
  explicit ScatterScheduler(const SizedKernel& sized);
  ScatterCandidate preferred() const;
  std::vector<ScatterCandidate> alternatives() const;
  double cost(const ScatterCandidate& candidate) const;
  Schedule realize(const ScatterCandidate& candidate) const;

 private:
  bool updates_whole_vectors(int row_axis, bool across_rows) const;
  int threads(int row_axis, bool across_rows) const;
  ScatterCandidate divided(int row_axis, bool across_rows) const;

  const SizedKernel& sized_;
  const ir::ScatterBody& body_;
  ir::SourceTargetAxes axes_;
};

class SortScheduler {
 public:
  explicit SortScheduler(const SizedKernel& sized);
  SortCandidate preferred() const;
  std::vector<SortCandidate> alternatives() const;
  double cost(const SortCandidate& candidate) const;
  Schedule realize(const SortCandidate& candidate) const;

 private:
  bool can_sort_keys_alone() const;
  SortCandidate by_rows(SortMethod method, std::int64_t capacity) const;
  double cycles_for_row(SortMethod method, std::int64_t capacity) const;

  const SizedKernel& sized_;
  ir::SourceTargetAxes axes_;
  std::int64_t length_;  // Of a row.
  std::int64_t count_;   // The ranks that are stored.
  std::int64_t rows_;
};

}  // namespace andon::codegen::cpu
