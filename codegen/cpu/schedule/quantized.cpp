#include "codegen/cpu/schedule/quantized.hpp"

#include <algorithm>

#include "codegen/cpu/schedule/lane_strides.hpp"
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

ir::ByteOperand byte_operand(const SizedKernel& sized) {
  return std::get<ir::MatmulBody>(sized.kernel.body).byte_operand;
}

int quantized_threads(const SizedKernel& sized, const ProductView& view) {
  // Unpacking costs about as much as four more rows do.
  const auto rows = static_cast<double>(std::max<std::int64_t>(sized.extent(view.rows), 1));
  return sized.threads_for(sized.volume(sized.kernel.rank()) / rows * (rows + 4) / 2 / sized.lanes);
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

    // A task's rows pass over each of its tiles, so they should stay in half of L2.
    const std::int64_t row_bytes =
        as_bytes ? ceil_div(depth, kRecordElements) * kRecordBytes : 4 * depth;
    const std::int64_t threads = quantized_threads(sized, view);
    const std::int64_t m = sized.extent(view.rows);
    const std::int64_t fitting =
        std::clamp(sized.target.l2_bytes / 2 / row_bytes, kLineWords, kMostSharedRows);
    const std::int64_t rows =
        even_block(m, std::min(fitting, std::max(m / threads, kFewestSharedRows)), 4);
    // Each task prepares its rows again, so there are only enough to keep the threads evenly busy.
    const std::int64_t strips = sized.positions(ir::MatmulAxes(sized.kernel).m) * ceil_div(m, rows);
    const std::int64_t parts =
        threads == 1 ? 1 : ceil_div(4 * threads, std::max<std::int64_t>(strips, 1));
    const std::int64_t n = sized.extent(view.columns);
    const TileSize task{rows, even_block(n, ceil_div(n, parts), kQuantizedBlockColumns),
                        round_up(depth, ir::PackedBlocks::kStep)};
    const std::int64_t width =
        std::int64_t{sized.target.vector_registers >= 32 ? 2 : 1} * sized.lanes;
    return MatmulCandidate{
        .method = ProductMethod::quantized,
        .swapped = swapped,
        .tiling = {
            task, {rows, kQuantizedBlockColumns, task.k}, {1, width, ir::PackedBlocks::kStep}}};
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
  MatmulChoices matmul{
      .method = ProductMethod::quantized,
      .swapped = candidate.swapped,
      .transposes_store = prefers_axis(kernel, store, view.rows, view.columns, sized.lanes),
      .tile = {.vectors = static_cast<int>(micro.n / sized.lanes)},
      .midi_rows = {transposes_a ? kLineWords : 1},
      .midi_columns = {midi.n}};
  matmul.block_depth = {midi.k};

  ScheduleBuilder builder(sized, quantized_threads(sized, view));
  builder.partition_batch(ir::MatmulAxes(kernel).m);
  builder.partition(view.rows, grid.m, macro.m, 4);
  builder.partition(view.columns, grid.n, macro.n, midi.n);
  const bool as_bytes = byte_operand(sized) != ir::ByteOperand::none;
  const std::int64_t padded = round_up(depth, kRecordElements);
  matmul.a = builder.matrix(as_bytes ? matmul.midi_rows.value : macro.m, padded, true);
  if (as_bytes)
    matmul.byte_rows = builder.allocate(macro.m * padded / kRecordElements * kRecordBytes);
  matmul.sums = builder.matrix(macro.m, midi.n, true);
  if (matmul.transposes_store) matmul.temporary = builder.matrix(midi.n, kMostSharedRows, true);
  builder.choices.code.body = matmul;
  return builder.finish(as_bytes ? "quantised, by integer dot products" : "quantised",
                        candidate.tiling);
}

}  // namespace andon::codegen::cpu
