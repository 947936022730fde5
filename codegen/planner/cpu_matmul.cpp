// The CPU's schedule for a matmul.
#include <algorithm>
#include <numeric>

#include "codegen/planner/cpu_draft.hpp"
#include "codegen/planner/cpu_lanes.hpp"
#include "codegen/planner/cpu_tiling.hpp"
#include "ir/checked.hpp"

namespace andon::planner {
namespace {

using ir::ExprId;

/// A few rows of A this deep stay in L1, and a sum of this many terms loses little.
constexpr std::int64_t kSkinnyDepth = 1024;

/// Up to this many strips of A, packing B takes longer than reading it again where it lies.
constexpr std::int64_t kFewStrips = 4;

/// The stride along `axis` of a hook that only loads `dtype`.
std::optional<ir::Dim> plain_stride(const ir::Kernel& kernel, const ir::Hook& hook, int axis,
                                    int other, DType dtype) {
  const ExprId load = matrix_load(kernel, hook, axis, other);
  if (load == ir::kNoExpr || kernel.buffer(load).dtype != dtype) return std::nullopt;
  return kernel.access(load).strides[axis];
}

/// Whether a hook gives the same values at every size, and packing them takes no more memory than
/// they do now.
bool can_pack_once(const ir::Kernel& kernel, const ProductView& view, bool pairs) {
  if (!ir::is_constant(kernel, *view.b)) return false;
  const std::uint32_t axes = kernel.expr[view.b->value].axes;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const bool used = (axes >> axis & 1U) != 0 || axis == view.columns || axis == view.depth;
    if (used && !kernel.extents[axis].is_constant()) return false;
  }
  bool covered = false;
  for (const ExprId id : ir::needed(kernel.expr, *view.b)) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.form == ir::Form::parameter) return false;
    if (instr.form != ir::Form::load) continue;
    const ir::Access& access = kernel.access(id);
    if (!access.offset.is_constant() ||
        !std::ranges::all_of(access.strides, &ir::Dim::is_constant)) {
      return false;
    }
    covered |= instr.axes == axes && size_of(kernel.buffer(id).dtype) >= (pairs ? 2 : 4);
  }
  return covered;
}

/// One of the two ways to lay a product over register tiles.
struct Orientation {
  CpuMatmul matmul;
  TileProblem problem;
  bool transposes_a = false;
  bool streams_b = false;
  double cycles = 0;
};

Orientation orient(const CpuDraft& draft, bool swapped) {
  const ir::Kernel& kernel = draft.kernel;
  const auto& body = std::get<ir::MatmulBody>(kernel.body);
  const ProductView view(kernel, swapped);
  Orientation way;
  way.problem = {draft.extent(view.rows),  draft.extent(view.columns),
                 draft.extent(view.depth), body.operand,
                 draft.choices.tasks,      draft.choices.threads};
  const TileProblem& problem = way.problem;
  CpuMatmul& matmul = way.matmul;
  matmul.swapped = swapped;
  matmul.pairs = draft.target.bf16_dot && body.operand == bf16;
  matmul.tile = register_tile(draft.target, draft.is_constant(view.columns) ? problem.n : 0);
  matmul.transposes_store = prefers(kernel, body.store, view.rows, view.columns, draft.lanes);
  way.transposes_a = prefers(kernel, *view.a, view.rows, view.depth, draft.lanes);

  const auto a_step =
      plain_stride(kernel, *view.a, view.depth, view.rows, matmul.pairs ? bf16 : f32);
  if (a_step && a_step->is(1) &&
      (!matmul.pairs || (kernel.extents[view.depth].is_multiple_of(2) &&
                         kernel.access(view.a->value).strides[view.rows].is_multiple_of(2)))) {
    matmul.a_source = OperandSource::in_place;
  }
  const auto b_step = plain_stride(kernel, *view.b, view.columns, view.depth, f32);
  if (can_pack_once(kernel, view, matmul.pairs)) {
    matmul.b_source = OperandSource::packed_once;
  } else if (b_step && b_step->is(1) && !matmul.pairs && !draft.request.forced &&
             (kernel.extents[view.columns].is_multiple_of(draft.lanes) || draft.lanes > 4)) {
    // Packing gains nothing when B is one panel, stays in L1 as it lies, or meets only a few
    // strips. Its edge needs masked loads, which 128-bit vectors lack.
    const std::int64_t row = plain_stride(kernel, *view.b, view.depth, view.columns, f32)
                                 .value_or(ir::Dim{})
                                 .in(draft.request.parameters);
    const bool is_small = std::abs(row) <= std::int64_t{matmul.tile.vectors} * draft.lanes ||
                          4 * std::abs(row) * problem.k <= draft.target.l1_bytes / 2;
    if (is_small || problem.m <= kFewStrips * matmul.tile.rows) {
      way.streams_b = !is_small;
      matmul.b_source = OperandSource::in_place;
    }
  }

  // In cycles for each vector: two multiply-adds a cycle, two for a copy, and more to transpose.
  // Pairs halve the multiply-adds, and take a second pass to pack.
  const auto m = static_cast<double>(problem.m);
  const auto k = static_cast<double>(problem.k);
  const auto vectors = static_cast<double>(ir::ceil_div(problem.n, draft.lanes));
  way.cycles = std::max(m, 4.0) * vectors * k * (matmul.tile.vectors == 1 ? 0.6 : 0.5);
  if (matmul.pairs) way.cycles /= 2;
  const double pairing = matmul.pairs ? 2 : 0;
  if (way.streams_b) way.cycles += vectors * k;
  if (matmul.b_source == OperandSource::packed) {
    way.cycles +=
        vectors * k *
        (pairing + (prefers(kernel, *view.b, view.depth, view.columns, draft.lanes) ? 4 : 2));
  }
  if (matmul.a_source == OperandSource::packed) {
    const double times = std::max(1.0, static_cast<double>(problem.n) / 128);
    way.cycles += m * k / draft.lanes * times * (pairing + (way.transposes_a ? 4 : 2));
  }
  if (matmul.transposes_store) way.cycles += m * vectors * 6;
  return way;
}

/// Cuts the depth too when the result has too few tiles for the threads.
void split_if_idle(CpuDraft& draft, CpuMatmul& matmul, int depth_axis, std::int64_t block,
                   std::int64_t sums_bytes) {
  const std::int64_t depth = draft.extent(depth_axis);
  const std::int64_t parts = draft.choices.threads / std::max<std::int64_t>(draft.choices.tasks, 1);
  matmul.split = draft.fixed(parts > 1 && depth >= 8 * block && !draft.request.forced);
  if (!matmul.split) return;
  draft.cut(depth_axis, even_block(depth, ir::ceil_div(depth, parts), block), kDepthUnit);
  draft.choices.phases = 2;
  draft.choices.shared_bytes = draft.choices.tasks * sums_bytes;
  matmul.part_bytes = draft.sized(sums_bytes, kCacheLine);
}

Schedule schedule_skinny(CpuDraft& draft, bool swapped) {
  const ProductView view(draft.kernel, swapped);
  const std::int64_t m = draft.extent(view.rows);
  const std::int64_t n = draft.extent(view.columns);
  const std::int64_t rows = draft.is_constant(view.rows) || m == 1 ? m : kSkinnyRows;
  CpuMatmul matmul{.method = skinny_method(draft, *view.b, view.depth, view.columns),
                   .swapped = draft.fixed(swapped)};
  matmul.tile.rows = static_cast<int>(draft.fixed(rows));
  matmul.depth = {kSkinnyDepth};
  // B is read once, so this is bound by memory: about four cycles a vector.
  const int threads =
      draft.take_threads(draft.outer(draft.kernel.rank()) /
                         static_cast<double>(std::max<std::int64_t>(m, 1)) * 4 / draft.lanes);
  const std::int64_t shares = ir::ceil_div(threads, std::max<std::int64_t>(draft.choices.tasks, 1));
  // Scaled rows of B are read in runs as long as the sums in L1 allow. Dot products read each
  // column from end to end, a few at a time.
  const std::int64_t most = matmul.method == ProductMethod::dots
                                ? 64
                                : draft.target.l1_bytes / 2 / 4 / std::max<std::int64_t>(rows, 1);
  const std::int64_t columns = even_block(n, std::min(most, ir::ceil_div(n, shares)), 64);
  draft.cut(view.columns, columns, 64);
  split_if_idle(draft, matmul, view.depth, kSkinnyDepth, 4 * rows * padded_row(columns));
  matmul.a = draft.matrix(rows, kSkinnyDepth, true);
  matmul.sums = draft.matrix(rows, columns, false);
  matmul.spare = draft.matrix(rows, columns, false);
  draft.choices.body = matmul;
  const bool dots = matmul.method == ProductMethod::dots;
  const TileSize task{std::max<std::int64_t>(rows, 1), columns, kSkinnyDepth};
  std::string method = dots ? "skinny, by dot products" : "skinny, by rows of B";
  if (matmul.split) method += ", split K";
  return draft.finish(std::move(method),
                      {task, task, {task.m, dots ? 1 : draft.lanes, dots ? draft.lanes : 1}});
}

void reserve_tiles(CpuDraft& draft, CpuMatmul& matmul, const TileProblem& problem,
                   const Tiling& tiling) {
  const ProductView view(draft.kernel, matmul.swapped);
  const bool depth_is_fixed = draft.is_constant(view.depth) || draft.request.forced;
  const std::int64_t depth = tiling.midi.k;
  const std::int64_t width = tiling.micro.n;
  matmul.depth = depth_is_fixed ? draft.baked(depth) : draft.sized(depth, kDepthUnit);
  if (matmul.a_source == OperandSource::packed) {
    matmul.a = draft.matrix(tiling.midi.m, ir::round_up(depth, kDepthUnit), depth_is_fixed);
  }
  if (matmul.b_source == OperandSource::packed) {
    matmul.b = draft.matrix(tiling.macro.n / width, depth * width, depth_is_fixed);
  } else if (matmul.b_source == OperandSource::packed_once) {
    // Pairs are made from one panel of f32 at a time.
    if (matmul.pairs) matmul.b.at = draft.reserve(4 * depth * width);
    matmul.b.row = draft.baked(depth / (matmul.pairs ? 2 : 1) * width);
    std::int64_t panels = ir::ceil_div(problem.n, width) * ir::ceil_div(problem.k, depth);
    for (int axis = 0; axis < ir::MatmulAxes(draft.kernel).m; ++axis) {
      if (draft.kernel.expr[view.b->value].varies_along(axis)) panels *= draft.extent(axis);
    }
    draft.choices.packed_bytes = ir::checked_mul(panels, 4 * matmul.b.row.value);
  }
  const bool keeps_sums = problem.k > depth;
  const std::int64_t rows = (keeps_sums ? tiling.macro.m : tiling.midi.m) + tiling.micro.m;
  const std::int64_t row = padded_row(tiling.macro.n);
  split_if_idle(draft, matmul, view.depth, depth, 4 * rows * row);
  matmul.sums = draft.matrix(matmul.split ? 0 : rows, tiling.macro.n, false);
  matmul.sums_advance = draft.sized(keeps_sums ? row : 0, kLineWords);
  if (matmul.transposes_store) matmul.spare = draft.matrix(tiling.macro.n, tiling.midi.m, true);
}

/// Whether to copy the store hook into each register tile. Over a short depth, passing the sums
/// through memory would be a large part of the work; over a long one it isn't worth the code.
bool has_light_store(const CpuDraft& draft, const ProductView& view) {
  constexpr std::int64_t kShortDepth = 256;
  constexpr int kLightCost = 4;
  const ir::Kernel& kernel = draft.kernel;
  const ir::Hook& store = std::get<ir::MatmulBody>(kernel.body).store;
  // Tails of a size that isn't known take masks, which 128-bit vectors lack.
  const bool has_cheap_tail = draft.lanes > 4 || draft.is_constant(view.columns);
  return draft.is_constant(view.depth) && draft.extent(view.depth) <= kShortDepth &&
         has_cheap_tail && ir::cost(kernel.expr, store) <= kLightCost &&
         count_scattered(kernel, store, view.columns, draft.lanes) == 0;
}

/// What fits in half of L2 is likely to be there already.
void choose_prefetches(CpuDraft& draft, Orientation& way) {
  const ir::Kernel& kernel = draft.kernel;
  CpuMatmul& matmul = way.matmul;
  const ProductView view(kernel, matmul.swapped);
  const auto is_large = [&](std::uint32_t axes) {
    double bytes = 4;
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      if ((axes >> axis & 1U) == 0) continue;
      if (!draft.is_constant(axis)) return true;
      bytes *= static_cast<double>(draft.extent(axis));
    }
    return bytes > static_cast<double>(draft.target.l2_bytes) / 2;
  };
  const bool b_is_plain = matrix_load(kernel, *view.b, view.depth, view.columns) != ir::kNoExpr;
  matmul.fetches_a = draft.fixed(matmul.a_source == OperandSource::in_place &&
                                 is_large(kernel.expr[view.a->value].axes));
  matmul.fetches_b =
      draft.fixed(matmul.b_source == OperandSource::packed_once ||
                  (b_is_plain && !way.streams_b && is_large(kernel.expr[view.b->value].axes)));
  matmul.fetches_c = draft.fixed(!way.streams_b && is_large(~(1U << view.depth)));
}

Schedule schedule_tiles(CpuDraft& draft) {
  const std::optional<Tiling>& forced = draft.request.forced;
  draft.take_threads(draft.outer(draft.kernel.rank()) / 2 / draft.lanes);
  Orientation way = orient(draft, false);
  if (!forced) {
    if (Orientation other = orient(draft, true); other.cycles < 0.97 * way.cycles) way = other;
  }
  CpuMatmul& matmul = way.matmul;
  RegisterTile& tile = matmul.tile;
  const ProductView view(draft.kernel, draft.fixed(matmul.swapped));
  draft.fixed(matmul.b_source);
  // Transposing wants whole cache lines along the rows.
  const std::int64_t midi_rows = way.transposes_a || matmul.transposes_store
                                     ? std::lcm<std::int64_t>(tile.rows, kLineWords)
                                     : tile.rows;
  const bool packs_b = matmul.b_source == OperandSource::packed;
  const TileCalculator tiles =
      forced ? TileCalculator(draft.request.target, way.problem, *forced)
             : TileCalculator(way.problem, tile_product(draft.target, way.problem, tile, midi_rows,
                                                        packs_b, way.streams_b));
  Tiling tiling = tiles.tiling();
  tile.rows = static_cast<int>(draft.fixed(tiling.micro.m));
  tile.vectors = static_cast<int>(draft.fixed(tiling.micro.n / draft.lanes));
  tile.unroll = static_cast<int>(draft.fixed(tiling.micro.k));
  tile.low_rows = (2 * tile.rows + 2) / 3;
  if (draft.is_constant(view.rows)) {
    tile.low_rows = std::max(tile.low_rows, static_cast<int>(way.problem.m % tile.rows));
  }
  choose_prefetches(draft, way);
  matmul.midi_rows = draft.baked(tiling.midi.m);
  matmul.midi_columns = draft.baked(tiling.midi.n < tiling.macro.n ? tiling.midi.n : 0);
  draft.cut(view.rows, tiling.macro.m, forced ? tiling.macro.m : tiling.midi.m);
  draft.cut(view.columns, tiling.macro.n, forced ? tiling.macro.n : tiling.micro.n);
  reserve_tiles(draft, matmul, way.problem, tiling);
  matmul.stores_directly =
      draft.fixed(!forced && way.problem.k <= tiling.midi.k && has_light_store(draft, view));

  std::string method = packs_b ? "packed" : "unpacked";
  if (matmul.b_source == OperandSource::packed_once) method = "weights packed once";
  if (matmul.pairs) method += ", bf16 dot product";
  if (matmul.split) method += ", split K";
  if (matmul.swapped) method += ", as the transposed product";
  draft.choices.body = matmul;
  return draft.finish(std::move(method), tiling);
}

}  // namespace

ProductView::ProductView(const ir::Kernel& kernel, bool swapped) {
  const auto& body = std::get<ir::MatmulBody>(kernel.body);
  const ir::MatmulAxes axes(kernel);
  a = swapped ? &body.b : &body.a;
  b = swapped ? &body.a : &body.b;
  rows = swapped ? axes.n : axes.m;
  columns = swapped ? axes.m : axes.n;
  depth = axes.k;
}

ProductMethod skinny_method(const CpuDraft& draft, const ir::Hook& hook, int depth, int columns) {
  const int along_depth = count_scattered(draft.kernel, hook, depth, draft.lanes);
  const int along_columns = count_scattered(draft.kernel, hook, columns, draft.lanes);
  const bool narrow = draft.is_constant(columns) && draft.extent(columns) < draft.lanes / 2;
  const bool dots = along_depth < along_columns || (along_depth == along_columns && narrow);
  return dots ? ProductMethod::dots : ProductMethod::axpys;
}

Schedule schedule_cpu_matmul(CpuDraft& draft) {
  const ir::MatmulAxes axes(draft.kernel);
  draft.cut_singly(axes.m);
  const auto is_skinny = [&](int axis) { return draft.extent(axis) <= kSkinnyRows; };
  const bool swapped = !is_skinny(axes.m);
  if (draft.fixed(!draft.request.forced && (is_skinny(axes.m) || is_skinny(axes.n)))) {
    return schedule_skinny(draft, swapped);
  }
  return schedule_tiles(draft);
}

}  // namespace andon::planner
