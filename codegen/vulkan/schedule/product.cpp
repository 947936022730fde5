#include "codegen/vulkan/schedule/product.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "codegen/long_sums.hpp"
#include "codegen/vulkan/schedule/access.hpp"
#include "codegen/vulkan/schedule/choices.hpp"
#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

std::int64_t splits_for_loop_limit(const GpuTarget& target, std::int64_t blocks,
                                   std::int64_t iterations_per_block) {
  if (target.max_loop_iterations == 0) return 1;
  // The limit is on all of a thread's loops together, so some of it is kept for those that come
  // before and after the sum.
  constexpr std::int64_t kOtherLoops = 8192;
  const std::int64_t budget =
      target.max_loop_iterations - std::min(kOtherLoops, target.max_loop_iterations / 2);
  const std::int64_t most_blocks = std::max<std::int64_t>(1, budget / iterations_per_block);
  const std::int64_t splits = std::max<std::int64_t>(1, ceil_div(blocks, most_blocks));
  if (splits > budget) {  // The merge shader loops over the splits.
    fail(ErrorKind::limit, "a sum is too long for this device, which ends loops after ",
         target.max_loop_iterations, " iterations (max_loop_iterations)");
  }
  return splits;
}

}  // namespace

bool has_edge(const ir::Kernel& kernel, TileSide side) {
  // For a named size, `value` is a known divisor. If tiles cover that divisor exactly, they cover
  // each of its multiples exactly too.
  const std::int64_t extent = kernel.extents[static_cast<std::size_t>(side.axis)].value;
  const TileSize size{side.size, 1, 1};
  const TileCalculator tiles({.m = extent, .n = 1}, {size, size, size});
  const std::int64_t count = tiles.count(TileLevel::macro);
  return count > 0 && tiles.macro_tile(count - 1).boundary;
}

// In both kinds of tile the pitch is odd, so that eight consecutive rows start in different banks.
OperandTile matrix_operand_tile(TileSide lines, TileSide run) {
  const int line_chunks = run.size / kOperandsInChunk;
  return {.lines = lines, .run = run, .line_chunks = line_chunks, .pitch = line_chunks | 1};
}

OperandTile plain_operand_tile(TileSide lines, TileSide run, int row_axis) {
  const bool transposed = run.axis != row_axis;
  return {.lines = lines,
          .run = run,
          .line_chunks = run.size / kFloatsInChunk,
          .transposed = transposed,
          .pitch = (transposed ? lines.size : run.size) / kFloatsInChunk | 1};
}

int store_run(const ir::Kernel& kernel, const ir::Hook& store, int axis) {
  int run = 1;
  for (const ir::ExprId id : store.effects) {
    if (kernel.expr[id].form != ir::Form::store ||
        !kernel.access(id).strides[static_cast<std::size_t>(axis)].is(1)) {
      continue;
    }
    const int size = size_of(kernel.buffer(id).dtype);
    const int widest = std::min(kOperandsInChunk, kWidestAccess / size);
    const RunAlignment alignment = run_alignment(kernel, id, axis, widest);
    // An unaligned run is stored in pieces, and adjacent threads' pieces would lie far apart.
    // Shorter runs keep those stores coalesced.
    run = std::max(run, alignment.may_be_better ? widest : alignment.bytes / size);
  }
  return run;
}

StagingTile fit_staging_tile(int lines, int length, int count, std::int64_t chunks) {
  for (int fragments = count; fragments > 1; --fragments) {
    const StagingTile tile{fragments, lines, fragments * length};
    if (count % fragments == 0 && tile.shared_chunks() <= chunks) return tile;
  }
  return {1, lines, length};
}

bool is_usable(const MatrixShape& shape) {
  // Both the rows and the columns of a fragment must be whole chunks.
  constexpr int kLargest = 32;
  return std::ranges::all_of(std::array{shape.m, shape.n, shape.k}, [](int size) {
    return size == kOperandsInChunk || size == kLargest / 2 || size == kLargest;
  });
}

std::optional<MatrixShape> best_matrix_shape(const GpuTarget& target, DType operand) {
  // The nearest to 16x16x16, which most devices run at their full rate.
  const auto rank = [](const MatrixShape& shape) {
    constexpr int kIdeal = 16;
    return std::tuple(std::max({shape.m, shape.n, shape.k}) <= kIdeal, shape.m * shape.n, shape.k);
  };
  std::optional<MatrixShape> best;
  for (const MatrixShape& shape : target.matrix_shapes) {
    if (shape.operand == operand && operand != f32 && is_usable(shape) &&
        (!best || rank(shape) > rank(*best))) {
      best = shape;
    }
  }
  return best;
}

bool ProductCode::has_shader(ShaderRole role) const {
  return std::ranges::find(shaders, role) != shaders.end();
}

int ProductCode::shader_index(ShaderRole role) const {
  ensure(has_shader(role), "a product's pass needs a shader that its schedule doesn't list");
  return static_cast<int>(std::ranges::find(shaders, role) - shaders.begin());
}

int splits_merged_at_once(const GpuTarget& target, int wanted) {
  return has_many_registers(target) ? wanted : std::max(wanted / 4, 1);
}

std::int64_t splits_for_accuracy(std::int64_t terms, double results, double operand_elements) {
  constexpr std::int64_t kLongestSplit = 8192;
  if (terms <= kLongestSplit) return 1;
  const auto splits = [&](std::int64_t length, double most_partials) {
    const auto affordable = static_cast<std::int64_t>(most_partials / std::max(results, 1.0));
    return std::clamp<std::int64_t>(affordable, 1, ceil_div(terms, length));
  };
  // Short splits are cheap while the partial results fit in a cache.
  const std::int64_t cheap = splits(kLongestSplit / 4, 0x1p20);
  if (!is_long_sum(terms)) return cheap;
  // A long sum is split even when they don't, in as much memory as its 16-bit operands take.
  return std::max(cheap, splits(kLongestSplit, std::min(operand_elements / 2, 0x1p26)));
}

Splits split_blocks(const GpuTarget& target, std::int64_t blocks, std::int64_t wanted,
                    std::int64_t iterations_per_block) {
  const std::int64_t needed = splits_for_loop_limit(target, blocks, iterations_per_block);
  const std::int64_t each = std::max<std::int64_t>(1, ceil_div(blocks, std::max(wanted, needed)));
  return {.count = std::max<std::int64_t>(1, ceil_div(blocks, each)), .blocks_each = each};
}

std::int64_t add_merge_pass(const ScheduleRequest& request, const ProductCode& code,
                            std::int64_t batches, std::int64_t splits,
                            std::vector<GpuPass>& passes) {
  if (splits == 1) return 0;
  const ResultRuns& result = code.result;
  const std::int64_t runs =
      checked_product(std::array{batches, extent_at(request, result.line_axis),
                                 ceil_div(extent_at(request, result.run_axis), result.run)});
  passes.push_back({code.shader_index(ShaderRole::merge), ceil_div(runs, kHelperThreads)});
  return round_up(
      checked_product(std::array<std::int64_t, 4>{runs, result.run, splits, size_of(f32)}),
      kChunkBytes);
}

ir::ExprId copyable_load(const ir::Kernel& kernel, const ir::Hook& hook, DType operand, int axis) {
  const ir::ExprId load = ir::plain_load(kernel, hook);
  const bool copyable = load != ir::kNoExpr && kernel.buffer(load).dtype == operand &&
                        kernel.access(load).strides[static_cast<std::size_t>(axis)].is(1);
  return copyable ? load : ir::kNoExpr;
}

ir::ExprId chunked_load(const ir::Kernel& kernel, const ir::Hook& hook, DType operand, int axis,
                        int lanes) {
  const std::optional<ir::RunLoad> runs = ir::load_in_runs(kernel, hook, axis);
  const bool copyable = runs && runs->load == hook.value && hook.effects.empty() &&
                        runs->length % lanes == 0 && kernel.buffer(runs->load).dtype == operand &&
                        kernel.extents[static_cast<std::size_t>(axis)].is_multiple_of(lanes) &&
                        run_alignment(kernel, runs->load, axis, lanes).bytes == kChunkBytes;
  return copyable ? runs->load : ir::kNoExpr;
}

}  // namespace andon::codegen::vulkan
