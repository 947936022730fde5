#include "codegen/cpu/schedule/quantized.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codegen/cpu/schedule/lane_strides.hpp"
#include "codegen/cpu/schedule/orientation.hpp"
#include "codegen/cpu/schedule/tiling.hpp"
#include "codegen/long_sums.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

/// The columns whose sums are made before the store hook runs.
constexpr std::int64_t kQuantizedBlockColumns = 64;
/// The rows of a task. Unpacking a step's codes is a small part of the work for the fewest, and the
/// sums of the most stay in L1.
constexpr std::int64_t kFewestSharedRows = 32;
constexpr std::int64_t kMostSharedRows = 64;
/// Integer sums need the codes unpacked into memory, which fewer rows than this don't repay.
constexpr std::int64_t kFewestIntegerRows = 6;
/// Integer sums are stored only once, so they needn't stay in L1.
constexpr std::int64_t kMostIntegerRows = 256;
/// This many products of a signed byte and a step always fit an i32.
constexpr std::int64_t kLongestIntegerSum = 65536;
/// With this many rows of bf16, AMX repays the packing of a weight's values.
constexpr std::int64_t kFewestAmxRows = 48;

ir::ByteOperand byte_operand(const SizedKernel& sized) {
  return std::get<ir::MatmulBody>(sized.kernel.body).byte_operand;
}

/// How a product with a quantised weight multiplies.
struct Arithmetic {
  /// As MatmulChoices::words: anything but `floats` keeps integer sums over the whole depth.
  Words words = Words::floats;
  RegisterTile tile;

  bool has_integer_sums() const { return words != Words::floats; }
};

/// For sums that are integers over the whole depth.
Arithmetic integer_arithmetic(const CpuTarget& target, const ir::PackedBlocks& layout) {
  if (has_amx(target)) return {Words::bytes, kAmxTile};
  RegisterTile tile = register_tile(target, 0);
  if (target.integer_dot) return {Words::bytes, tile};
  // Without VNNI, bytes are multiplied into saturating sums of 16 bits, which only small steps are
  // sure to fit. Others are widened. Besides a row of B and a word of A, that takes a register for
  // the product, and bytes take another for the ones that widen it.
  const int spare = target.vector_registers - tile.vectors - (layout.has_small_steps ? 3 : 2);
  tile.rows = std::min(tile.rows, spare / tile.vectors);
  tile.edge_rows = default_edge_rows(tile.rows);
  tile.unroll = 1;  // LLVM would reassociate the additions of several steps, and then spill.
  return {layout.has_small_steps ? Words::small_bytes : Words::i16_pairs, tile};
}

Arithmetic choose_arithmetic(const SizedKernel& sized, const ProductView& view) {
  const CpuTarget& target = sized.target;
  const ir::PackedBlocks& layout =
      *sized.kernel.buffer(streamed_weight(sized.kernel, *view.b, view.depth)).packed;
  if (byte_operand(sized) == ir::ByteOperand::exact && layout.has_one_group() &&
      layout.length <= kLongestIntegerSum && target.arch == "x86-64" &&
      sized.extent(view.rows) >= kFewestIntegerRows) {
    return integer_arithmetic(target, layout);
  }
  // Where the scales change at every step, AMX is slower than VNNI: it can't scale its sums, so
  // each step's would pass through memory.
  return {.tile = {.vectors = target.vector_registers >= 32 ? 2 : 1}};
}

int quantized_threads(const SizedKernel& sized, const ProductView& view,
                      const Arithmetic& arithmetic) {
  // Unpacking costs about as much as four more rows do.
  const auto rows = static_cast<double>(std::max<std::int64_t>(sized.extent(view.rows), 1));
  const double each_cycle = !arithmetic.has_integer_sums() ? 2 : arithmetic.tile.amx ? 16 : 4;
  return sized.threads_for(sized.volume(sized.kernel.rank()) / rows * (rows + 4) / each_cycle /
                           sized.lanes);
}

/// The words of a row of A, or of a column of B, when the sums are integers.
std::int64_t integer_words(const Arithmetic& arithmetic, std::int64_t depth) {
  return round_up(depth, kRecordElements) / (arithmetic.words == Words::i16_pairs ? 2 : 4);
}

/// A task's rows are a multiple of this. AMX reads and writes whole tiles.
std::int64_t row_multiple(const Arithmetic& arithmetic) {
  return arithmetic.tile.amx ? kAmxRows : 4;
}

std::int64_t most_rows(const Arithmetic& arithmetic) {
  return arithmetic.has_integer_sums() ? kMostIntegerRows : kMostSharedRows;
}

TileSize choose_task(const SizedKernel& sized, const ProductView& view,
                     const Arithmetic& arithmetic) {
  // A task's rows pass over each of its tiles, so they should stay in half of L2.
  const std::int64_t depth = sized.extent(view.depth);
  std::int64_t row_bytes = 4 * depth;
  if (arithmetic.has_integer_sums()) {
    row_bytes = 4 * integer_words(arithmetic, depth);
  } else if (byte_operand(sized) != ir::ByteOperand::none) {
    row_bytes = ceil_div(depth, kRecordElements) * kRecordBytes;
  }
  const std::int64_t threads = quantized_threads(sized, view, arithmetic);
  const std::int64_t m = sized.extent(view.rows);
  const std::int64_t fitting =
      std::clamp(sized.target.l2_bytes / 2 / row_bytes, kLineWords, most_rows(arithmetic));
  const std::int64_t n = sized.extent(view.columns);
  std::int64_t wanted = std::max(m / threads, kFewestSharedRows);
  // Integer sums are so quick that reading the weight again for every few rows would take as long.
  if (arithmetic.has_integer_sums()) {
    const double area =
        static_cast<double>(m) * static_cast<double>(n) / static_cast<double>(threads);
    wanted = std::max(wanted, static_cast<std::int64_t>(std::sqrt(area) / 2));
  }
  const std::int64_t rows = even_block(m, std::min(fitting, wanted), row_multiple(arithmetic));
  // Each task prepares its rows again, so there are only enough to keep the threads evenly busy.
  const std::int64_t strips = std::max<std::int64_t>(
      sized.positions(ir::MatmulAxes(sized.kernel).m) * ceil_div(m, rows), 1);
  std::int64_t parts = threads == 1 ? 1 : ceil_div(4 * threads, strips);
  if (arithmetic.has_integer_sums()) parts = std::min(parts, threads / std::gcd(strips, threads));
  return {rows, even_block(n, ceil_div(n, parts), kQuantizedBlockColumns),
          round_up(depth, ir::PackedBlocks::kStep)};
}

std::string method_name(const SizedKernel& sized, const Arithmetic& arithmetic) {
  if (byte_operand(sized) == ir::ByteOperand::none) return "quantised";
  std::string name = "quantised, by integer dot products";
  if (arithmetic.has_integer_sums()) name += " of whole rows";
  if (arithmetic.words == Words::i16_pairs) name += ", widened";
  if (arithmetic.tile.amx) name += ", on AMX";
  return name;
}

}  // namespace

ir::ExprId streamed_weight(const ir::Kernel& kernel, const ir::Hook& hook, int depth) {
  const ir::ExprId weight = ir::quantized_operand(kernel, hook, depth);
  if (weight == ir::kNoExpr) return ir::kNoExpr;
  const ir::PackedBlocks& layout = *kernel.buffer(weight).packed;
  const bool fits = kernel.extents[depth].is(layout.length) && layout.tile_rows == kLineWords &&
                    layout.shared_run() >= ir::PackedBlocks::kStep / 2;
  return fits ? weight : ir::kNoExpr;
}

bool follows_tiles(const ir::Kernel& kernel, ir::ExprId weight, int columns) {
  return ir::is_aligned_run(kernel.expr, kernel.expr[weight].row(), columns, kLineWords);
}

std::optional<MatmulCandidate> quantized_matmul(const SizedKernel& sized) {
  if (sized.request.forced) return std::nullopt;
  for (const bool swapped : {false, true}) {
    const ProductView view(sized.kernel, swapped);
    const ir::ExprId weight = streamed_weight(sized.kernel, *view.b, view.depth);
    if (weight == ir::kNoExpr || !follows_tiles(sized.kernel, weight, view.columns)) continue;
    const std::int64_t depth = sized.extent(view.depth);
    const bool as_bytes = byte_operand(sized) != ir::ByteOperand::none;
    if (!as_bytes && is_long_sum(depth)) continue;
    if (!as_bytes && takes_amx(sized) && sized.extent(view.rows) >= kFewestAmxRows) continue;

    const Arithmetic arithmetic = choose_arithmetic(sized, view);
    const TileSize task = choose_task(sized, view, arithmetic);
    const std::int64_t width = std::int64_t{arithmetic.tile.vectors} * sized.lanes;
    return MatmulCandidate{
        .method = ProductMethod::quantized,
        .swapped = swapped,
        .tiling = {
            task, {task.m, kQuantizedBlockColumns, task.k}, {1, width, ir::PackedBlocks::kStep}}};
  }
  return std::nullopt;
}

Schedule realize_quantized_matmul(const SizedKernel& sized, const MatmulCandidate& candidate) {
  const ir::Kernel& kernel = sized.kernel;
  const ProductView view(kernel, candidate.swapped);
  const auto& [macro, midi, micro] = candidate.tiling;
  const std::int64_t depth = sized.extent(view.depth);
  const TileSize grid =
      TileCalculator({.m = sized.extent(view.rows), .n = sized.extent(view.columns), .k = depth},
                     candidate.tiling)
          .grid(TileLevel::macro);
  const ir::Hook& store = std::get<ir::MatmulBody>(kernel.body).store;
  const bool transposes_a = prefers_axis(kernel, *view.a, view.rows, view.depth, sized.lanes);
  const Arithmetic arithmetic = choose_arithmetic(sized, view);
  MatmulChoices matmul{
      .method = ProductMethod::quantized,
      .swapped = candidate.swapped,
      .words = arithmetic.words,
      .transposes_store = prefers_axis(kernel, store, view.rows, view.columns, sized.lanes),
      .tile = arithmetic.tile,
      .midi_rows = {transposes_a ? kLineWords : 1},
      .midi_columns = {midi.n}};
  matmul.block_depth = {midi.k};

  ScheduleBuilder builder(sized, quantized_threads(sized, view, arithmetic));
  builder.partition_batch(ir::MatmulAxes(kernel).m);
  builder.partition(view.rows, grid.m, macro.m, row_multiple(arithmetic));
  builder.partition(view.columns, grid.n, macro.n, midi.n);
  const bool as_bytes = byte_operand(sized) != ir::ByteOperand::none;
  const std::int64_t padded = round_up(depth, kRecordElements);
  matmul.a = builder.matrix(as_bytes ? matmul.midi_rows.value : macro.m, padded, true);
  std::int64_t sums_rows = macro.m;
  if (arithmetic.has_integer_sums()) {
    const std::int64_t words = integer_words(arithmetic, depth);
    matmul.integer_rows = builder.matrix(macro.m, words, true);
    matmul.row_sums = builder.allocate(4 * macro.m);
    matmul.b.offset = builder.allocate(4 * words * micro.n);
    sums_rows += matmul.tile.rows;  // The last microkernel may write past the end.
  } else if (as_bytes) {
    matmul.byte_rows = builder.allocate(macro.m * padded / kRecordElements * kRecordBytes);
  }
  matmul.sums = builder.matrix(sums_rows, midi.n, true);
  if (matmul.transposes_store)
    matmul.temporary = builder.matrix(midi.n, most_rows(arithmetic), true);
  builder.choices.code.body = matmul;
  return builder.finish(method_name(sized, arithmetic), candidate.tiling);
}

}  // namespace andon::codegen::cpu
