#include "codegen/cpu/schedule/orientation.hpp"

#include <algorithm>
#include <cstdlib>

#include "codegen/cpu/schedule/lane_strides.hpp"
#include "codegen/cpu/schedule/tiling.hpp"
#include "codegen/long_sums.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

/// With at most this many strips of A, packing B takes longer than rereading it in place.
constexpr std::int64_t kFewStrips = 4;
/// For a shorter run of A, changing the microkernel's pointers costs more than packing does.
constexpr int kShortestRunInPlace = 8;

bool can_read_a_in_place(const ir::Kernel& kernel, const ProductView& view, bool bf16_pairs) {
  if (!is_dense_matrix(kernel, *view.a, view.rows, view.depth, bf16_pairs ? bf16 : f32)) {
    return false;
  }
  // To read A's bf16 as 32-bit pairs, both the length of a row and the row stride must be even.
  return !bf16_pairs || (kernel.extents[view.depth].is_multiple_of(2) &&
                         kernel.access(view.a->value).strides[view.rows].is_multiple_of(2));
}

/// Whether B has the same values on every call at every size, and its packed copy would be no
/// larger than one of the buffers that it is computed from.
bool can_prepack_b(const ir::Kernel& kernel, const ProductView& view, bool bf16_pairs) {
  if (!ir::is_constant(kernel, *view.b)) return false;
  const auto& body = std::get<ir::MatmulBody>(kernel.body);
  if (body.overlaps[view.b == &body.a ? 0 : 1]) return false;
  const std::uint32_t axes = kernel.expr[view.b->value].axes;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const bool used = (axes >> axis & 1U) != 0 || axis == view.columns || axis == view.depth;
    if (used && !kernel.extents[axis].is_constant()) return false;
  }
  bool has_source_as_large = false;
  for (const ir::ExprId id : ir::needed(kernel.expr, *view.b)) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.form == ir::Form::parameter) return false;
    if (instr.form != ir::Form::load) continue;
    const ir::Access& access = kernel.access(id);
    if ((!access.offset.is_constant() && !access.has_fixed_offset) ||
        !std::ranges::all_of(access.strides, &ir::Dim::is_constant)) {
      return false;
    }
    // A convolution's filters need gathers, which are worth a copy even in a wider type.
    const bool is_wide = size_of(kernel.buffer(id).dtype) >= (bf16_pairs ? 2 : 4);
    has_source_as_large |= instr.axes == axes && (is_wide || instr.offset() != ir::kNoExpr);
  }
  return has_source_as_large;
}

/// For each vector, a multiply-add takes half a cycle, a copy two, and a transposing copy four.
/// With bf16 pairs there are half as many multiply-adds, and AMX takes 16 cycles for each tile.
double estimate_cycles(const SizedKernel& sized, const Orientation& way) {
  const ProductView& view = way.view;
  const auto m = static_cast<double>(way.problem.m);
  const auto k = static_cast<double>(way.problem.k);
  const auto vectors = static_cast<double>(ceil_div(way.problem.n, sized.lanes));
  double cycles = std::max(m, 4.0) * vectors * k * (way.tile.vectors == 1 ? 0.6 : 0.5);
  if (way.bf16_pairs) cycles /= 2;
  if (way.tile.amx) {
    cycles = static_cast<double>(round_up(way.problem.m, kAmxRows)) *
             static_cast<double>(round_up(way.problem.n, kAmxBlock)) * k / 512;
  }
  // An operand that is contiguous along neither of its axes is gathered, a lane at a time.
  const auto gathering = [&](const ir::Hook& hook, int other) {
    return 2.0 * sized.lanes *
           std::min(count_scattered(sized.kernel, hook, view.depth, sized.lanes),
                    count_scattered(sized.kernel, hook, other, sized.lanes));
  };
  if (way.streams_b(way.b_source)) cycles += vectors * k;
  if (way.b_source == OperandSource::packed) {
    const bool transposes_b =
        prefers_axis(sized.kernel, *view.b, view.depth, view.columns, sized.lanes);
    cycles += vectors * k * ((transposes_b ? 4 : 2) + gathering(*view.b, view.columns));
  }
  if (way.a_source == OperandSource::packed) {
    // A is packed again for each macro tile along the columns.
    const double times =
        std::max(1.0, static_cast<double>(way.problem.n) / (way.tile.amx ? 512 : 128));
    cycles += m * k / sized.lanes * times *
              ((way.transposes_a ? 4 : 2) + (way.a_run > 0 ? 0 : gathering(*view.a, view.rows)));
  }
  if (way.transposes_store) cycles += m * vectors * 6;
  return cycles;
}

}  // namespace

std::int64_t skinny_rows(const SizedKernel& sized, int axis) {
  const std::int64_t rows = sized.extent(axis);
  return sized.is_constant(axis) || rows == 1 ? std::max<std::int64_t>(rows, 1) : kSkinnyRows;
}

ProductMethod skinny_method(const SizedKernel& sized, const ir::Hook& b, int depth, int columns) {
  const int along_depth = count_scattered(sized.kernel, b, depth, sized.lanes);
  const int along_columns = count_scattered(sized.kernel, b, columns, sized.lanes);
  const bool narrow = sized.is_constant(columns) && sized.extent(columns) < sized.lanes / 2;
  const bool dots = along_depth < along_columns || (along_depth == along_columns && narrow);
  return dots ? ProductMethod::dots : ProductMethod::axpys;
}

bool takes_amx(const SizedKernel& sized) {
  const DType operand = std::get<ir::MatmulBody>(sized.kernel.body).operand;
  if (const std::optional<Tiling>& forced = sized.request.forced) {
    return forced->micro == kAmxMicro && suits_amx(sized.target, operand, kAmxMicro);
  }
  const ir::MatmulAxes axes(sized.kernel);
  const auto known = [&](int axis) { return sized.is_constant(axis) ? sized.extent(axis) : 0; };
  return suits_amx(sized.target, operand, {known(axes.m), known(axes.n), known(axes.k)});
}

Orientation::Orientation(const SizedKernel& sized, bool swapped, const TileProblem& problem)
    : swapped(swapped),
      view(sized.kernel, swapped),
      problem(problem),
      tile(takes_amx(sized)
               ? kAmxTile
               : register_tile(sized.target, sized.is_constant(view.columns) ? problem.n : 0)),
      bf16_pairs(tile.amx || (sized.target.bf16_dot && problem.operand == bf16)) {
  const ir::Kernel& kernel = sized.kernel;
  const int lanes = sized.lanes;
  const ir::Hook& store = std::get<ir::MatmulBody>(kernel.body).store;
  transposes_store = prefers_axis(kernel, store, view.rows, view.columns, lanes);
  // A tile's load can't stop at an edge, and is slow unless its rows are whole cache lines.
  a_source = !tile.amx && can_read_a_in_place(kernel, view, bf16_pairs) ? OperandSource::in_place
                                                                        : OperandSource::packed;
  if (const auto runs = ir::load_in_runs(kernel, *view.a, view.depth);
      runs && a_source == OperandSource::packed) {
    a_run = runs->length;
    const bool is_plain = runs->load == view.a->value && view.a->effects.empty() &&
                          kernel.buffer(runs->load).dtype == f32;
    if (is_plain && a_run >= kShortestRunInPlace && !bf16_pairs && !is_long_sum(problem.k)) {
      a_source = OperandSource::in_place;
    }
  }
  transposes_a = a_run == 0 && prefers_axis(kernel, *view.a, view.rows, view.depth, lanes);

  // In place, B's last columns need masked loads, which 128-bit vectors lack.
  can_read_b_in_place = is_dense_matrix(kernel, *view.b, view.depth, view.columns, f32) &&
                        !bf16_pairs && !sized.request.forced &&
                        (kernel.extents[view.columns].is_multiple_of(lanes) || lanes > 4);
  if (can_read_b_in_place) {
    const std::int64_t row_stride =
        std::abs(kernel.access(view.b->value).strides[view.depth].in(sized.request.parameters));
    b_is_small = row_stride <= std::int64_t{tile.vectors} * lanes ||
                 4 * row_stride * problem.k <= sized.target.l1_bytes / 2;
  }
  if (can_prepack_b(kernel, view, bf16_pairs)) {
    b_source = OperandSource::prepacked;
  } else if (can_read_b_in_place && (b_is_small || problem.m <= kFewStrips * tile.rows)) {
    b_source = OperandSource::in_place;
  } else {
    b_source = OperandSource::packed;
  }
  cycles = estimate_cycles(sized, *this);
}

}  // namespace andon::codegen::cpu
