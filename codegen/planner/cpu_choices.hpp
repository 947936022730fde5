// What the CPU's schedule decides for one kernel. A Dim here is baked into the code, or is one of
// `CpuChoices::arguments`. A field named `..._at` is an offset in bytes into a thread's own memory.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ir/kernel.hpp"

namespace andon::planner {

inline constexpr std::int64_t kCacheLine = 64;
inline constexpr std::int64_t kLineWords = kCacheLine / 4;

/// 32-bit words in a thread's memory, `row` words from one row to the next.
struct CpuBuffer {
  ir::Dim at{};
  ir::Dim row{};
};

/// A load that is transposed through a tile, so that the hook reads it in whole vectors.
struct StagedLoad {
  ir::ExprId load = ir::kNoExpr;
  CpuBuffer tile{};
};

struct CpuMap {
  int row_axis = -1;  ///< A task's second axis, if there is one.
  std::vector<StagedLoad> staged{};
  /// The only store, when it is too large for the caches and goes past them.
  ir::ExprId streamed = ir::kNoExpr;
};

/// A value that one pass of a row program keeps for later ones.
struct CachedValue {
  ir::ExprId id = ir::kNoExpr;
  int pass = 0;
  CpuBuffer values{};
  ir::ExprId store = ir::kNoExpr;  ///< When set, it waits in the output that this will overwrite.
};

/// For a reduce or a scan. A task is a group of rows that are neighbours along `row_axis`.
struct CpuRows {
  int row_axis = 0;
  bool across = false;   ///< Vectors lie along `row_axis`, and not along the row.
  bool grouped = false;  ///< A task has several rows, and what is computed once a row is a vector.
  bool split = false;    ///< A task has part of a row, and each pass is a phase.
  bool prefetches_loads = false;
  bool prefetches_stores = false;
  /// Arrays of one entry for each row of the group, for results and what follows from them.
  ir::Dim arrays_at{};
  ir::Dim array_bytes{};
  std::vector<CachedValue> cached{};
};

/// The register tile of a product, and the lower one that finishes a block of rows.
struct RegisterTile {
  int rows = 1;
  int low_rows = 1;
  int vectors = 1;
  int unroll = 4;
};

enum class ProductMethod : std::uint8_t {
  tiles,  ///< Register tiles.
  dots,   ///< For a few rows: vectors along the depth, folded at the end.
  axpys,  ///< For a few rows: B's rows, scaled and summed.
};

enum class OperandSource : std::uint8_t { in_place, packed, packed_once };

struct CpuMatmul {
  ProductMethod method = ProductMethod::tiles;
  /// The transposed product is computed: `b` gives the rows, and `a` the vectors.
  bool swapped = false;
  bool pairs = false;  ///< A word of either operand holds two bf16 along the depth.
  bool split = false;  ///< A task has part of the depth, and a second phase adds the parts.
  bool transposes_store = false;
  bool stores_directly = false;  ///< The store hook runs on each register tile.
  bool fetches_a = false;        ///< The next strip of A is fetched ahead.
  bool fetches_b = false;        ///< Likewise the next block of B.
  bool fetches_c = false;        ///< Likewise what the store hook touches.
  OperandSource a_source = OperandSource::packed;
  OperandSource b_source = OperandSource::packed;
  RegisterTile tile{};
  ir::Dim depth{};  ///< Of one block.
  ir::Dim midi_rows{};
  ir::Dim midi_columns{};  ///< 0 for a macro tile's whole width.
  CpuBuffer a{};
  CpuBuffer b{};  ///< `row` is from one panel to the next.
  CpuBuffer sums{};
  /// `sums.row` when a macro tile's sums are kept from block to block; else 0.
  ir::Dim sums_advance{};
  ir::Dim part_bytes{};  ///< When split: one task's sums, in the shared memory.
  CpuBuffer spare{};     ///< For a transposed store, or for one block's sums of a few rows.
};

/// With `tiles`, scores and results are held transposed, a query to a lane. The softmax then needs
/// no step across lanes, and K and V are read as they lie.
struct CpuAttention {
  ProductMethod scores_method = ProductMethod::tiles;
  ProductMethod values_method = ProductMethod::tiles;
  RegisterTile tile{};
  std::int64_t keys = 0;  ///< Of one block.
  bool k_in_place = false;
  bool v_in_place = false;
  bool transposes_store = false;
  /// 1 to ask for operands ahead of their use, else 0. As an argument, it makes no more variants.
  ir::Dim fetches{};
  CpuBuffer q{};
  CpuBuffer k{};
  CpuBuffer v{};
  CpuBuffer scores{};
  CpuBuffer sums{};
  CpuBuffer spare{};
  CpuBuffer state{};  ///< Rows: each query's max, its sum, and the scale of its earlier blocks.
  std::vector<StagedLoad> staged{};
};

struct CpuChoices {
  /// The kernel's parameters, then the schedule's own.
  std::vector<std::int64_t> arguments;
  /// A task's size along each axis; the constant 0 for all of it. Tasks are numbered in row-major
  /// order.
  std::vector<ir::Dim> block;
  std::int64_t tasks = 1;
  int phases = 1;  ///< Each runs every task, and ends before the next begins.
  int threads = 1;
  /// The workspace is `shared_bytes`, then `local_bytes` for each thread.
  std::int64_t shared_bytes = 0;
  std::int64_t local_bytes = 0;
  /// Of the operand that is packed once, if there is one.
  std::int64_t packed_bytes = 0;
  std::variant<CpuMap, CpuRows, CpuMatmul, CpuAttention> body;
};

/// A matmul as its code sees it, after any swap.
struct ProductView {
  ProductView(const ir::Kernel& kernel, bool swapped);
  const ir::Hook* a;
  const ir::Hook* b;
  int rows;
  int columns;
  int depth;
};

}  // namespace andon::planner
