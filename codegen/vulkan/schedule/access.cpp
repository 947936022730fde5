#include "codegen/vulkan/schedule/access.hpp"

#include <algorithm>
#include <numeric>

namespace andon::codegen::vulkan {
namespace {

// A power of two, at most kWidestAccess, that always divides an index.
std::int64_t known_factor(const ir::Expr& expr, ir::ExprId id, int depth = 0) {
  constexpr int kMaxDepth = 12;
  const ir::Instr& instr = expr[id];
  if (instr.form == ir::Form::constant) {
    return std::gcd(instr.number.integer % kWidestAccess, kWidestAccess);
  }
  if (instr.form != ir::Form::scalar || depth == kMaxDepth) return 1;
  const auto factor = [&](std::size_t arg) {
    return known_factor(expr, instr.args[arg], depth + 1);
  };
  if (instr.op == ir::ScalarOp::add || instr.op == ir::ScalarOp::sub) {
    return std::min(factor(0), factor(1));
  }
  if (instr.op == ir::ScalarOp::mul) {
    return std::min<std::int64_t>(factor(0) * factor(1), kWidestAccess);
  }
  return 1;  // Always safe, so other ops need no case.
}

}  // namespace

RunAlignment run_alignment(const ir::Kernel& kernel, ir::ExprId access, int axis, int lanes) {
  const ir::KernelBuffer& buffer = kernel.buffer(access);
  const int size = size_of(buffer.dtype);
  const std::int64_t widest = std::min(lanes, kWidestAccess / size);
  // The alignment in elements that the constant and the run-time terms of the address each allow.
  std::int64_t from_constants = buffer.aligned ? widest : 1;
  std::int64_t from_parameters = widest;
  const auto add = [&](const ir::Dim& dim) {
    std::int64_t& elements = dim.is_constant() ? from_constants : from_parameters;
    elements = std::gcd(elements, dim.value);
  };
  add(kernel.access(access).offset);
  for (int other = 0; other < kernel.rank(); ++other) {
    const auto index = static_cast<std::size_t>(other);
    if (other != axis && !kernel.extents[index].is(1)) add(kernel.access(access).strides[index]);
  }
  if (const ir::ExprId offset = kernel.expr[access].offset(); offset != ir::kNoExpr) {
    from_parameters = std::min(from_parameters, known_factor(kernel.expr, offset));
  }
  return {.bytes = static_cast<int>(std::min(from_constants, from_parameters)) * size,
          .may_be_better = from_constants == widest && from_parameters < widest};
}

int contiguous_axis(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second) {
  int first_minus_second = 0;
  for (const ir::ExprId id : ir::needed(kernel.expr, hook)) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.form == ir::Form::dequantize) {
      const ir::Instr& position = kernel.expr[instr.position()];
      first_minus_second +=
          (position.varies_along(first) ? 16 : 0) - (position.varies_along(second) ? 16 : 0);
    }
    if (instr.form != ir::Form::load && instr.form != ir::Form::store) continue;
    // A bias or a scale is read over and over from the cache, and so hardly counts.
    const bool whole = instr.varies_along(first) && instr.varies_along(second);
    const int weight = whole ? 16 * size_of(kernel.buffer(id).dtype) : 1;
    const std::vector<ir::Dim>& strides = kernel.access(id).strides;
    if (strides[static_cast<std::size_t>(first)].is(1)) first_minus_second += weight;
    if (strides[static_cast<std::size_t>(second)].is(1)) first_minus_second -= weight;
  }
  return first_minus_second >= 0 ? first : second;
}

bool has_loads(const ir::Expr& expr, const ir::Hook& hook) {
  return std::ranges::any_of(ir::needed(expr, hook),
                             [&](ir::ExprId id) { return expr[id].reads_memory(); });
}

bool reads_whole_runs(const ir::Kernel& kernel, ir::ExprId id, int axis, int lanes) {
  constexpr int kQuad = 4;
  return lanes >= kQuad && ir::reads_along_row(kernel, id, axis) &&
         lanes <= kernel.buffer(id).packed->shared_run();
}

}  // namespace andon::codegen::vulkan
