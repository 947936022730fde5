#include "codegen/cpu/schedule/matmul_realize.hpp"

#include <algorithm>

#include "codegen/cpu/schedule/lane_strides.hpp"
#include "codegen/cpu/schedule/tiling.hpp"
#include "codegen/long_sums.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// With split K, gives each task `blocks` of the K blocks and room for its partial sums in the
/// shared workspace. The other axes must be partitioned already.
void split_depth(ScheduleBuilder& builder, MatmulChoices& matmul, int depth_axis,
                 const TileCalculator& tiles, std::int64_t blocks, std::int64_t sums_bytes) {
  matmul.split = blocks > 0;
  if (!matmul.split) return;
  builder.partition(depth_axis, ceil_div(tiles.k_blocks(), blocks), blocks * tiles.tiling().macro.k,
                    kDepthMultiple);
  builder.choices.code.phases = 2;
  builder.choices.shared_bytes = builder.choices.tasks * sums_bytes;
  matmul.partial_sums_bytes = builder.argument(sums_bytes, kCacheLine);
}

/// Gives the rows of memory that `rows` of sums take. Compensated sums are followed by their
/// remainders.
std::int64_t rows_with_remainders(ScheduleBuilder& builder, MatmulChoices& matmul,
                                  std::int64_t rows, std::int64_t columns) {
  if (!matmul.compensated) return rows;
  matmul.remainders_at = builder.argument(rows * padded_row(columns), kLineWords);
  return 2 * rows;
}

/// The CPU blocks the depth at one level only, that of the midi tile. A forced tiling may have a
/// deeper macro tile, which then has no effect.
Tiling with_one_k_level(Tiling tiling) {
  tiling.macro.k = tiling.midi.k;
  return tiling;
}

RegisterTile microkernel(const SizedKernel& sized, const Orientation& way,
                         const TileCalculator& tiles) {
  if (way.tile.amx) return way.tile;
  const TileSize& micro = tiles.tiling().micro;
  const auto rows = static_cast<int>(micro.m);
  RegisterTile tile{.rows = rows,
                    .edge_rows = default_edge_rows(rows),
                    .vectors = static_cast<int>(micro.n / sized.lanes),
                    .unroll = static_cast<int>(micro.k)};
  // When the number of rows is a constant, the shorter microkernel grows to finish them in one go.
  const std::int64_t count = tiles.count(TileLevel::macro);
  if (sized.is_constant(way.view.rows) && count > 0) {
    const Tile last = tiles.macro_tile(count - 1);
    tile.edge_rows = std::max(tile.edge_rows, static_cast<int>(last.rows % rows));
  }
  return tile;
}

/// Prefetches only what is larger than half of L2, since the rest is likely to be there already.
void choose_prefetches(const SizedKernel& sized, const Orientation& way, MatmulChoices& matmul) {
  const ir::Kernel& kernel = sized.kernel;
  const ProductView& view = way.view;
  // A named size counts as large, so that the code doesn't change with it.
  const auto is_large = [&](std::uint32_t axes) {
    double bytes = 4;
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      if ((axes >> axis & 1U) == 0) continue;
      if (!sized.is_constant(axis)) return true;
      bytes *= static_cast<double>(sized.extent(axis));
    }
    return bytes > static_cast<double>(sized.target.l2_bytes) / 2;
  };
  const bool streams_b = way.streams_b(matmul.b_source);
  const bool b_is_plain = matrix_load(kernel, *view.b, view.depth, view.columns) != ir::kNoExpr;
  const bool a_is_by_rows = matmul.tile.amx
                                ? is_dense_matrix(kernel, *view.a, view.rows, view.depth, bf16)
                                : matmul.a_source == OperandSource::in_place;
  matmul.prefetches_a =
      a_is_by_rows && matmul.a_run == 0 && is_large(kernel.expr[view.a->value].axes);
  matmul.prefetches_b = matmul.b_source == OperandSource::prepacked ||
                        (b_is_plain && !streams_b && is_large(kernel.expr[view.b->value].axes));
  matmul.prefetches_c = !streams_b && !matmul.tile.amx && is_large(~(1U << view.depth));
}

/// A prepacked B has a panel for each K block of each register tile's columns, in each batch that
/// it varies over.
std::int64_t prepacked_panels(const SizedKernel& sized, const Orientation& way,
                              const TileCalculator& tiles) {
  const Tiling& tiling = tiles.tiling();
  const TileSize panel{tiling.micro.m, tiling.micro.n, tiling.macro.k};
  const TileSize grid = TileCalculator(way.problem, {panel, panel, panel}).grid(TileLevel::macro);
  std::int64_t panels = grid.n * grid.k;
  for (int axis = 0; axis < ir::MatmulAxes(sized.kernel).m; ++axis) {
    if (sized.kernel.expr[way.view.b->value].varies_along(axis)) panels *= sized.extent(axis);
  }
  return panels;
}

/// Sets the K block, and takes the memory that the operands are packed into.
void allocate_operands(const SizedKernel& sized, const Orientation& way,
                       const TileCalculator& tiles, ScheduleBuilder& builder,
                       MatmulChoices& matmul) {
  const Tiling& tiling = tiles.tiling();
  const std::int64_t depth = tiling.macro.k;
  const std::int64_t width = tiling.micro.n;
  const bool depth_is_constant = sized.is_constant(way.view.depth) || sized.request.forced;
  matmul.block_depth = depth_is_constant ? ir::Dim{depth} : builder.argument(depth, kDepthMultiple);
  const std::int64_t words = way.bf16_pairs ? round_up(depth, kDepthMultiple) / 2 : depth;
  if (matmul.a_source == OperandSource::packed && way.bf16_pairs && matmul.a_run == 0) {
    matmul.a = builder.matrix(round_up(tiling.midi.m, 4), words, depth_is_constant);
  } else if (matmul.a_source == OperandSource::packed) {
    const std::int64_t rows = tiling.midi.m + (matmul.a_run > 0 ? 1 : 0);
    matmul.a = builder.matrix(rows, round_up(depth, kDepthMultiple), depth_is_constant);
  } else if (matmul.a_run > 0) {
    // A K block may begin and end within a run.
    const std::int64_t runs = depth / matmul.a_run + 2;
    matmul.a = builder.matrix(1, round_up(depth, kDepthMultiple), depth_is_constant);
    matmul.a_pointers = builder.allocate(8 * runs * round_up(tiling.midi.m, sized.lanes));
  }
  switch (matmul.b_source) {
    case OperandSource::in_place: break;
    case OperandSource::packed: {
      const std::int64_t panels = tiles.grid(TileLevel::midi).n * tiles.grid(TileLevel::micro).n;
      matmul.b = builder.matrix(panels, words * width, depth_is_constant);
      break;
    }
    case OperandSource::prepacked:
      matmul.b.row_stride = {words * width};
      builder.choices.packed_bytes =
          checked_mul(prepacked_panels(sized, way, tiles), 4 * matmul.b.row_stride.value);
      break;
  }
}

const char* packing_name(OperandSource b_source) {
  switch (b_source) {
    case OperandSource::in_place: return "unpacked";
    case OperandSource::packed: return "packed";
    case OperandSource::prepacked: return "weights packed once";
  }
  unhandled_enumerator();
}

}  // namespace

Schedule realize_skinny_matmul(const SizedKernel& sized, const TileProblem& problem,
                               const MatmulCandidate& candidate) {
  const ProductView view(sized.kernel, candidate.swapped);
  const TileCalculator tiles(problem, candidate.tiling);
  const auto [rows, columns, depth] = candidate.tiling.macro;
  MatmulChoices matmul{.method = candidate.method,
                       .swapped = candidate.swapped,
                       .compensated = is_long_sum(problem.k),
                       .tile = {.rows = static_cast<int>(rows)},
                       .block_depth = {depth}};

  ScheduleBuilder builder(sized, problem.threads);
  builder.partition_batch(ir::MatmulAxes(sized.kernel).m);
  builder.partition(view.columns, tiles.grid(TileLevel::macro).n, columns, kSkinnyColumnMultiple);
  const std::int64_t sums_rows = rows_with_remainders(builder, matmul, rows, columns);
  split_depth(builder, matmul, view.depth, tiles, candidate.split_blocks,
              4 * sums_rows * padded_row(columns));
  matmul.a = builder.matrix(rows, depth, true);
  matmul.sums = builder.matrix(sums_rows, columns, false);
  matmul.temporary = builder.matrix(rows, columns, false);
  builder.choices.code.body = matmul;

  std::string method =
      matmul.method == ProductMethod::dots ? "skinny, by dot products" : "skinny, by rows of B";
  if (matmul.split) method += ", split K";
  return builder.finish(std::move(method), candidate.tiling);
}

Schedule realize_tiled_matmul(const SizedKernel& sized, const Orientation& way,
                              const MatmulCandidate& candidate) {
  const ProductView& view = way.view;
  const TileCalculator tiles(way.problem, with_one_k_level(candidate.tiling));
  const auto& [macro, midi, micro] = tiles.tiling();
  MatmulChoices matmul{.swapped = way.swapped,
                       .words = way.bf16_pairs ? Words::bf16_pairs : Words::floats,
                       .compensated = is_long_sum(way.problem.k),
                       .transposes_store = way.transposes_store,
                       .stores_from_registers = candidate.stores_from_registers,
                       .a_run = way.a_run,
                       .a_source = way.a_source,
                       .b_source = candidate.b_source,
                       .tile = microkernel(sized, way, tiles),
                       .midi_rows = {midi.m},
                       .midi_columns = {tiles.grid(TileLevel::midi).n > 1 ? midi.n : 0}};
  choose_prefetches(sized, way, matmul);

  // A chosen macro tile changes with the sizes, but is always a multiple of the level below it.
  const bool forced = sized.request.forced.has_value();
  const TileSize grid = tiles.grid(TileLevel::macro);
  ScheduleBuilder builder(sized, way.problem.threads);
  builder.partition_batch(ir::MatmulAxes(sized.kernel).m);
  builder.partition(view.rows, grid.m, macro.m, forced ? macro.m : midi.m);
  builder.partition(view.columns, grid.n, macro.n, forced ? macro.n : micro.n);
  allocate_operands(sized, way, tiles, builder, matmul);

  // With several K blocks, the whole macro tile's sums are kept from one block to the next. The
  // last microkernel may write up to a register tile's rows past the end.
  const bool keeps_sums = tiles.k_blocks() > 1;
  const std::int64_t sums_rows =
      rows_with_remainders(builder, matmul, (keeps_sums ? macro.m : midi.m) + micro.m, macro.n);
  const std::int64_t sums_stride = padded_row(macro.n);
  split_depth(builder, matmul, view.depth, tiles, candidate.split_blocks,
              4 * sums_rows * sums_stride);
  matmul.sums = builder.matrix(matmul.split ? 0 : sums_rows, macro.n, false);
  matmul.sums_advance = builder.argument(keeps_sums ? sums_stride : 0, kLineWords);
  if (matmul.transposes_store) matmul.temporary = builder.matrix(macro.n, midi.m, true);
  builder.choices.code.body = matmul;

  std::string method = packing_name(matmul.b_source);
  if (matmul.a_run > 0) method += ", A by runs";
  if (way.bf16_pairs) method += matmul.tile.amx ? ", on AMX" : ", bf16 dot product";
  if (matmul.split) method += ", split K";
  if (matmul.swapped) method += ", as the transposed product";
  return builder.finish(std::move(method), candidate.tiling);
}

}  // namespace andon::codegen::cpu
