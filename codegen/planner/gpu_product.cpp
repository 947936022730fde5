#include "codegen/planner/gpu_product.hpp"

#include <algorithm>
#include <tuple>

#include "codegen/planner/gpu_access.hpp"
#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {

// With an odd pitch, eight consecutive rows start in different banks.
StagedTile stage_for_matrices(Side lines, Side run) {
  return {.lines = lines, .run = run, .pitch = run.size / kOperandsInChunk | 1};
}

StagedTile stage_for_floats(Side lines, Side run, int row_axis) {
  const bool transposed = run.axis != row_axis;
  return {.lines = lines,
          .run = run,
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
    // Unaligned runs would be stored piecemeal, far apart; then neighbours had better take turns.
    run = std::max(run, alignment.may_be_better ? widest : alignment.bytes / size);
  }
  return run;
}

Slab fit_slab(int lines, int length, int count, std::int64_t chunks) {
  for (int fragments = count; fragments > 1; --fragments) {
    const Slab slab{fragments, lines, fragments * length};
    if (count % fragments == 0 && slab.chunks() <= chunks) return slab;
  }
  return {1, lines, length};
}

bool is_usable(const MatrixShape& shape) {
  // A row of a fragment must be whole chunks, whichever way round it lies.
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

bool has_many_registers(const GpuTarget& target) {
  return target.subgroup_size >= 32 && target.shared_bytes >= 32 << 10;
}

std::int64_t staging_count(const StagedTile& tile, const ProductChoices& choices) {
  const int chunks = tile.run.size / (choices.fragment ? kOperandsInChunk : kFloatsInChunk);
  return 2 * loop_count(ir::ceil_div(std::int64_t{tile.lines.size} * chunks, choices.threads));
}

std::int64_t splits_for_loop_limit(const GpuTarget& target, std::int64_t blocks,
                                   std::int64_t iterations_per_block) {
  if (target.max_loop_iterations == 0) return 1;
  // The limit is on all of an invocation's loops together, those before and after the sum too.
  constexpr std::int64_t kOtherLoops = 8192;
  const std::int64_t left =
      target.max_loop_iterations - std::min(kOtherLoops, target.max_loop_iterations / 2);
  const std::int64_t most = std::max<std::int64_t>(1, left / iterations_per_block);
  const std::int64_t splits = std::max<std::int64_t>(1, ir::ceil_div(blocks, most));
  if (splits > left) {
    ir::fail(ErrorKind::limit, "a sum is too long for this device, which ends loops after ",
             target.max_loop_iterations, " iterations (max_loop_iterations)");
  }
  return splits;
}

std::int64_t add_merge(const ScheduleRequest& request, std::int64_t batches, std::int64_t splits,
                       ProductChoices& choices) {
  if (splits == 1) return 0;
  const auto extent = [&](int axis) {
    return request.kernel.extents[static_cast<std::size_t>(axis)].in(request.parameters);
  };
  const ResultRuns& result = choices.result;
  const std::int64_t runs = ir::checked_product(std::array{
      batches, extent(result.line_axis), ir::ceil_div(extent(result.run_axis), result.run)});
  choices.passes.push_back({.shader = 1, .workgroups = ir::ceil_div(runs, kHelperThreads)});
  return ir::round_up(
      ir::checked_product(std::array<std::int64_t, 4>{runs, result.run, splits, size_of(f32)}),
      kChunkBytes);
}

std::int64_t batch_count(const ScheduleRequest& request, int batch_axes) {
  std::int64_t count = 1;
  for (const ir::Dim& extent :
       std::span(request.kernel.extents).first(static_cast<std::size_t>(batch_axes))) {
    count = ir::checked_mul(count, extent.in(request.parameters));
  }
  return count;
}

bool has_constant_extents(const ir::Kernel& kernel) {
  return std::ranges::all_of(kernel.extents, &ir::Dim::is_constant);
}

}  // namespace andon::planner
