// A realized CPU schedule: what is compiled into a kernel's code, and what is passed to that code
// when it runs. An ir::Dim here is either a constant in the code or one of `CpuChoices::arguments`.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "codegen/pieces.hpp"
#include "ir/kernel/kernel.hpp"

namespace andon::codegen::cpu {

inline constexpr std::int64_t kCacheLine = 64;
/// The 32-bit words in a cache line.
inline constexpr std::int64_t kLineWords = kCacheLine / 4;

/// A row of bytes is held in records of this many, each of which takes this much memory. See
/// emit/quantized/byte_rows.hpp.
inline constexpr std::int64_t kRecordElements = 128;
inline constexpr std::int64_t kRecordBytes = 192;

/// A chosen K block is a multiple of this, so that in bf16 pairs it is whole cache lines.
inline constexpr std::int64_t kDepthMultiple = 32;

/// An AMX tile has this many rows, of as many words. The microkernel's sums are two by two tiles.
inline constexpr int kAmxRows = 16;
inline constexpr int kAmxBlock = 2 * kAmxRows;

/// A matrix of 32-bit words in a thread's own scratch memory.
struct ScratchMatrix {
  ir::Dim offset{};      ///< In bytes.
  ir::Dim row_stride{};  ///< In words.
};

/// A load that is first transposed into a staging tile, so that its hook can read whole vectors
/// instead of gathering.
struct StagedLoad {
  ir::ExprId load = ir::kNoExpr;
  ScratchMatrix tile{};
};

/// A map's task is a block of rows by columns, where the columns are the kernel's last axis.
struct MapChoices {
  int row_axis = -1;  ///< -1 when the kernel has only one axis.
  std::vector<StagedLoad> staged{};
  /// The store that is written with non-temporal instructions, if there is one.
  ir::ExprId streamed = ir::kNoExpr;
  /// When set, a task runs piece by piece. Their table is among the arguments, from `piece_table`.
  std::optional<PieceCode> pieces{};
  int piece_table = 0;
  /// The pieces are only a few columns wide, so the vectors lie along `row_axis`.
  bool down_columns = false;
  /// When a task has whole rows that a few pieces divide at constant columns: where each piece
  /// ends. The table is then unused.
  std::vector<std::int64_t> piece_ends{};
};

/// A value that one pass of a row program saves, so that later passes needn't recompute it.
struct CachedValue {
  ir::ExprId id = ir::kNoExpr;
  int pass = 0;  ///< The pass that computes it.
  ScratchMatrix values{};
  /// When set, the value is saved in the output row that this store will later overwrite, and
  /// `values` is unused.
  ir::ExprId store = ir::kNoExpr;
};

/// For a reduce or a scan. A task takes a group of rows that are neighbours along `row_axis`.
struct RowsChoices {
  int row_axis = 0;
  /// Each lane of a vector belongs to a different row. Otherwise the vectors lie along one row.
  bool across_rows = false;
  /// A task has several rows, so what is computed once a row is computed on a vector of rows.
  bool grouped = false;
  /// A task has only part of each row. Each pass is then a phase, and the next merges the parts.
  bool split = false;
  bool prefetches_loads = false;
  bool prefetches_stores = false;
  /// The per-row arrays in scratch memory, which hold the stages' results and the values derived
  /// from them. Each takes `array_bytes`, and has an entry for each row of the group.
  ir::Dim arrays_offset{};
  ir::Dim array_bytes{};
  std::vector<CachedValue> cached{};
  /// Loads that are contiguous along `row_axis`. A task transposes them for all of its rows, and
  /// then runs one row at a time.
  std::vector<StagedLoad> staged{};
  /// When not 0, a row is contiguous only in segments this long, and no vector straddles two.
  int period = 0;
  /// The stages are a max and its first position. The first pass notes where the max is, and the
  /// second looks only there.
  bool searches = false;
};

/// The accumulators of a product's microkernel: `rows` by `vectors` vector registers.
struct RegisterTile {
  int rows = 1;
  int edge_rows = 1;  ///< The height of a second, shorter microkernel, for the last rows.
  int vectors = 1;
  int unroll = 4;    ///< Of the loop over the depth.
  bool amx = false;  ///< They are AMX's tile registers instead.
};

/// What each 32-bit word of a microkernel's operands holds. Its elements are neighbours along the
/// depth. Sums of integers are i32, and all others f32.
enum class Words : std::uint8_t {
  floats,
  bf16_pairs,
  i16_pairs,
  bytes,        ///< A's are signed, and B's unsigned.
  small_bytes,  ///< The same, but none of B's is over 128.
};

enum class ProductMethod : std::uint8_t {
  tiles,      ///< By register tiles.
  dots,       ///< For a few rows: dot products, with the vectors along the depth.
  axpys,      ///< For a few rows: B's rows are scaled by A's elements and summed.
  quantized,  ///< B is a quantised weight, whose codes are unpacked in registers.
};

/// Where a microkernel reads an operand.
enum class OperandSource : std::uint8_t {
  in_place,   ///< From the caller's buffer.
  packed,     ///< From scratch memory, which each task fills a block at a time.
  prepacked,  ///< From a copy of a constant operand, which is packed before the first call.
};

/// A task is a macro tile. A strip is as many rows of A as a register tile has, and a panel is as
/// many columns of B.
struct MatmulChoices {
  ProductMethod method = ProductMethod::tiles;
  /// The transposed product is computed, so the kernel's `b` hook is A and its `a` hook is B.
  bool swapped = false;
  /// With a quantised B, anything but `floats` means that its sums are integers over the whole
  /// depth. See emit/quantized/whole_rows.hpp.
  Words words = Words::floats;
  /// Split K: a task has part of the depth, and a second phase adds the partial sums.
  bool split = false;
  /// The sum is long, so it is taken in chains and compensated, as codegen/long_sums.hpp says.
  bool compensated = false;
  /// The sums are transposed, so that the store hook's vectors can lie along the rows' axis.
  bool transposes_store = false;
  /// The store hook runs inside the microkernel, so the sums never pass through memory.
  bool stores_from_registers = false;
  bool prefetches_a = false;  ///< The next strip of A.
  bool prefetches_b = false;  ///< The next K block of B.
  bool prefetches_c = false;  ///< What the store hook will read and write.
  /// When not 0, A is an ir::RunLoad with runs this long. If it is packed, it is copied a run at a
  /// time. In place, the microkernel reads each run through a pointer in `a_pointers`, and `a` is
  /// the row of zeros that padding points to.
  int a_run = 0;
  OperandSource a_source = OperandSource::packed;
  OperandSource b_source = OperandSource::packed;
  RegisterTile tile{};
  ir::Dim block_depth{};  ///< Of one K block.
  ir::Dim midi_rows{};
  ir::Dim midi_columns{};  ///< 0 when a midi tile is as wide as the macro tile.
  ScratchMatrix a{};
  ir::Dim a_pointers{};  ///< The offset of a table with a pointer for each run and each row.
  ScratchMatrix b{};     ///< Its `row_stride` is from one panel to the next.
  ScratchMatrix sums{};
  /// The words of `sums` to skip for each row of the macro tile above the current midi tile. It is
  /// 0 when there is one K block, since every midi tile can then reuse the same memory.
  ir::Dim sums_advance{};
  ir::Dim remainders_at{};  ///< When compensated: the words from each sum to its remainder.
  /// With split K, the size of one task's partial sums in the shared workspace.
  ir::Dim partial_sums_bytes{};
  /// Holds the transposed sums, or a skinny product's sums over one K block.
  ScratchMatrix temporary{};
  /// With a quantised B: the offset of A's rows, when they are held in records of bytes.
  ir::Dim byte_rows{};
  /// When the sums are integers: A's rows as `words`, and the offset of each row's sum.
  ScratchMatrix integer_rows{};
  ir::Dim row_sums{};
};

/// A task takes a block of queries. With ProductMethod::tiles the scores and the sums are held
/// transposed, with one query in each lane. The softmax then needs no reduction across lanes, and K
/// and V need no transposition. On AMX, Q, K, V and the probabilities are held as bf16 pairs.
struct AttentionChoices {
  ProductMethod scores_method = ProductMethod::tiles;  ///< For Q times K.
  ProductMethod values_method = ProductMethod::tiles;  ///< For the probabilities times V.
  RegisterTile tile{};
  std::int64_t block_keys = 0;
  bool k_in_place = false;
  bool v_in_place = false;
  bool transposes_store = false;
  /// There are many keys, so the sums over them are compensated, as codegen/long_sums.hpp says.
  bool compensated = false;
  ir::Dim remainders_at{};  ///< When compensated: the words from each of `sums` to its remainder.
  /// 1 to prefetch the operands, else 0. It is a Dim so that, where sizes are named, one compiled
  /// kernel serves both cases.
  ir::Dim prefetches{};
  ScratchMatrix q{};
  ScratchMatrix k{};
  ScratchMatrix v{};
  ScratchMatrix scores{};
  ScratchMatrix sums{};
  /// Holds the transposed sums, or with a few queries the sums over one block of keys.
  ScratchMatrix temporary{};
  /// The online softmax's four rows: each query's max, its sum, the factor that rescales what its
  /// earlier blocks gave, and the remainder of a compensated sum.
  ScratchMatrix state{};
  /// When a few queries' keys are split into parts, each task leaves a row of this many words for
  /// each query in the shared workspace: its max and its sum, and from the second cache line on its
  /// sums. A second phase merges them.
  std::int64_t part_words = 0;
  std::vector<StagedLoad> staged{};
  /// For a second product, whose keys take turns with the first's in `k`.
  bool k2_in_place = false;
  ScratchMatrix q2{};
  ScratchMatrix second_scores{};
};

/// The sums of all the rows of a quantised matrix, which a matvec reads in another order than
/// theirs, as a rotation does. Each tile is computed when one of its sums is first wanted.
struct TileTable {
  int buffer = 0;
  ir::Dim known{};  ///< The offset in scratch memory of a flag for each tile, in a byte.
  ir::Dim sums{};
};

/// The segments' columns are laid end to end, and each task takes an equal part of their work.
struct MatvecChoices {
  /// Tasks take whole units of this many columns, so only a segment's last vector has a tail.
  static constexpr std::int64_t kUnit = kLineWords;
  struct Segment {
    std::vector<ProductMethod> methods;  ///< For each product; never `tiles`.
    std::int64_t block_columns = 0;      ///< How many sums are made before the store hook runs.
    int streams = 1;                     ///< How many columns the dot products read at once.
    std::int64_t unit_work = 1;          ///< What a unit costs, beside one of another segment.
  };
  std::vector<Segment> segments;
  /// The `a` hook is only a load, so it runs in the inner loop, and `row` is unused.
  bool row_in_place = false;
  ScratchMatrix row{};
  /// A row for each product of a segment, then one for the sums over a block of the depth.
  ScratchMatrix sums{};
  bool has_quantized = false;
  /// How the quantised products take the row, and where it is held if as bytes.
  ir::ByteOperand byte_operand = ir::ByteOperand::none;
  ir::Dim byte_row{};
  std::vector<TileTable> tables{};
};

/// A task takes a group of positions along `row_axis`, and its part of their targets. It looks at
/// all of their sources in order, so no two tasks write one target.
struct ScatterChoices {
  /// The sources are evaluated in blocks of this many, before any of them is applied.
  static constexpr std::int64_t kBlock = 64;
  int row_axis = -1;  ///< -1 when there is no outer axis.
  /// The vectors lie along `row_axis`. Otherwise they lie along the sources, and the targets.
  bool across_rows = false;
  /// The index doesn't vary along `row_axis`, so a source updates whole vectors.
  bool whole_vectors = false;
  ir::Dim prefetches_targets{};  ///< 1 when a task's targets outgrow L2, else 0.
};

enum class SortMethod : std::uint8_t {
  whole,   ///< A task sorts whole rows.
  select,  ///< It keeps only the keys that may still be among the first few, and sorts those.
  split,   ///< Several tasks share a row, and each sorts one range of its keys.
  keys,    ///< As `whole`, but where a row allows it the keys are sorted without their positions.
};

/// An entry is a key with its position. The keys and the positions are in arrays of their own, and
/// sorting moves them between two such pairs.
struct SortChoices {
  /// The entries past an array's end that whole vectors may read or write.
  static constexpr std::int64_t kPadding = 5 * kLineWords;
  /// How many keys are sampled for each part of a split row, to find the parts' ranges.
  static constexpr std::int64_t kSamples = 64;
  SortMethod method = SortMethod::whole;
  int row_axis = -1;   ///< -1 when there is no outer axis.
  ir::Dim capacity{};  ///< The entries of each array in a thread's own memory, before the padding.
  ir::Dim entries_offset{};
  /// When rows are split, each has this much of the shared workspace: its keys in their own order,
  /// and then the arrays that its parts sort, of `shared_capacity` entries each.
  ir::Dim row_bytes{};
  ir::Dim shared_capacity{};
};

/// All of a schedule that is compiled into the code. The emitter is given nothing else of it, and
/// `Schedule::variant` is made from every field, so equal variants always have equal code.
struct CodeChoices {
  bool wide_offsets = false;
  int argument_count = 0;
  /// A task's size along each axis; the constant 0 means the whole axis. Tasks are numbered in
  /// row-major order.
  std::vector<ir::Dim> task_shape;
  /// This many consecutive tasks have the same ranges, and the skeleton divides the work among
  /// them.
  ir::Dim parts{1};
  int phases = 1;  ///< Each phase runs every task, and ends before the next begins.
  bool has_pack_function = false;
  std::variant<MapChoices, RowsChoices, MatmulChoices, AttentionChoices, MatvecChoices,
               ScatterChoices, SortChoices>
      body;
};

struct CpuChoices {
  CodeChoices code;

  // The rest is only needed to run the code, and may change with the sizes.
  /// The kernel's parameters, then the schedule's own.
  std::vector<std::int64_t> arguments;
  std::int64_t tasks = 1;
  int threads = 1;
  /// The workspace is `shared_bytes`, then `local_bytes` for each thread.
  std::int64_t shared_bytes = 0;
  std::int64_t local_bytes = 0;
  /// The size of the prepacked operand; 0 when there is none.
  std::int64_t packed_bytes = 0;
};

/// A matmul's hooks and axes in the roles that its code gives them, after any swap.
struct ProductView {
  ProductView(const ir::Kernel& kernel, bool swapped) {
    const auto& body = std::get<ir::MatmulBody>(kernel.body);
    const ir::MatmulAxes axes(kernel);
    a = swapped ? &body.b : &body.a;
    b = swapped ? &body.a : &body.b;
    rows = swapped ? axes.n : axes.m;
    columns = swapped ? axes.m : axes.n;
    depth = axes.k;
  }
  const ir::Hook* a;
  const ir::Hook* b;
  int rows;
  int columns;
  int depth;
};

}  // namespace andon::codegen::cpu
