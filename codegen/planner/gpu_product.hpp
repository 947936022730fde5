// What the matmul and attention skeletons share: operands staged in shared memory, results that
// leave in runs, and sums that may be split among workgroups.
#pragma once

#include <cstdint>
#include <optional>

#include "codegen/planner/gpu_choices.hpp"

namespace andon::planner {

/// Shared memory is counted in chunks: four f32, or eight of a matrix unit's operands.
inline constexpr int kChunkBytes = 16;
inline constexpr int kFloatsInChunk = 4;
inline constexpr int kOperandsInChunk = 8;
/// The workgroup of a shader that only moves or adds up values. Every device allows this many.
inline constexpr int kHelperThreads = 128;

/// A tile's extent along one of the kernel's axes.
struct Side {
  int axis = 0;
  int size = 1;
};

/// A tile of an operand. It is read in lines, along which its elements are consecutive in memory.
struct StagedTile {
  Side lines;
  Side run;
  bool transposed = false;  ///< In shared memory, its lines are columns.
  int pitch = 0;            ///< Chunks from one row of shared memory to the next.

  int chunks() const { return (transposed ? run.size : lines.size) * pitch; }
};

/// For matrix units, which read shared memory either way round.
StagedTile stage_for_matrices(Side lines, Side run);
/// For plain arithmetic, which needs rows of shared memory that lie along `row_axis`.
StagedTile stage_for_floats(Side lines, Side run, int row_axis);

/// Results reach the store hook in runs of `run` along `run_axis`.
struct ResultRuns {
  int line_axis = 0;
  int run_axis = 0;
  int run = 1;
};

/// The longest run that a hook's stores can write at once along `axis`.
int store_run(const ir::Kernel& kernel, const ir::Hook& store, int axis);

/// The fragments that a subgroup passes through shared memory at once, on their way to be stored.
struct Slab {
  int fragments = 1;  ///< They lie end to end along the run axis.
  int lines = 0;
  int length = 0;

  int chunks() const { return lines * (length / kFloatsInChunk + 1); }
};

/// The longest slab, out of `count` fragments, that fits `chunks`; or one fragment.
Slab fit_slab(int lines, int length, int count, std::int64_t chunks);

/// The shape that the kernels take for an operand type, if the Target has one.
std::optional<MatrixShape> best_matrix_shape(const GpuTarget& target, DType operand);
/// Whether the kernels can use a shape that a device lists.
bool is_usable(const MatrixShape& shape);
/// Whether invocations are likely to have some 256 registers each. Narrow subgroups and small
/// shared memories come with far fewer.
bool has_many_registers(const GpuTarget& target);

/// A driver that counts loops runs shaders on a CPU, where it takes seconds to compile unrolled
/// code and gains nothing by it. Then loops stay rolled, tiles are small and nothing is prefetched.
inline bool wants_compact_code(const GpuTarget& target) { return target.max_loop_iterations != 0; }

struct ProductChoices : GpuChoices {
  /// Slots of `extras`.
  static constexpr int kSplits = 0;
  static constexpr int kBlocksPerSplit = 1;

  std::optional<MatrixShape> fragment;  ///< Empty for plain arithmetic.
  int threads = 1;
  std::int64_t shared_chunks = 0;  ///< Of the array in which operands are staged.
  ResultRuns result;
  Slab slab;
  /// The main shader can write partial results, and the second shader merges them.
  bool may_split = false;
  /// Every extent is a constant, and so are `extras`.
  bool fixed = false;
};

/// What a loop of this many steps counts toward the Target's limit: its last test counts too.
constexpr std::int64_t loop_count(std::int64_t steps) { return steps + 1; }
/// The same for the two loops that fetch and stage a tile.
std::int64_t staging_count(const StagedTile& tile, const ProductChoices& choices);
/// The fewest splits of `blocks` that keep an invocation within the Target's limit on loops.
std::int64_t splits_for_loop_limit(const GpuTarget& target, std::int64_t blocks,
                                   std::int64_t iterations_per_block);
/// Appends the pass that merges `splits` partial results, and gives the bytes that those take.
std::int64_t add_merge(const ScheduleRequest& request, std::int64_t batches, std::int64_t splits,
                       ProductChoices& choices);
std::int64_t batch_count(const ScheduleRequest& request, int batch_axes);
bool has_constant_extents(const ir::Kernel& kernel);

}  // namespace andon::planner
