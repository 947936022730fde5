#include "codegen/planner/gpu_access.hpp"

#include <algorithm>
#include <numeric>

namespace andon::planner {
namespace {

// A power of two, at most kWidestAccess, that always divides an index.
std::int64_t known_factor(const ir::Expr& expr, ir::ExprId id, int depth = 0) {
  constexpr int kMaxDepth = 8;
  const ir::Instr& instr = expr[id];
  if (instr.form == ir::Form::constant) {
    return std::gcd(instr.number.integer % kWidestAccess, kWidestAccess);
  }
  if (instr.form != ir::Form::scalar || depth == kMaxDepth) return 1;
  const auto factor = [&](std::size_t arg) {
    return known_factor(expr, instr.args[arg], depth + 1);
  };
  switch (instr.op) {
    case ir::ScalarOp::add:
    case ir::ScalarOp::sub: return std::min(factor(0), factor(1));
    case ir::ScalarOp::mul: return std::min<std::int64_t>(factor(0) * factor(1), kWidestAccess);
    default: return 1;
  }
}

}  // namespace

RunAlignment run_alignment(const ir::Kernel& kernel, ir::ExprId access, int axis, int lanes) {
  const ir::KernelBuffer& buffer = kernel.buffer(access);
  const int size = size_of(buffer.dtype);
  const std::int64_t widest = std::min(lanes, kWidestAccess / size);
  std::int64_t fixed = buffer.aligned ? widest : 1;
  std::int64_t varying = widest;
  const auto add = [&](const ir::Dim& dim) {
    std::int64_t& elements = dim.is_constant() ? fixed : varying;
    elements = std::gcd(elements, dim.value);
  };
  add(kernel.access(access).offset);
  for (int other = 0; other < kernel.rank(); ++other) {
    const auto place = static_cast<std::size_t>(other);
    if (other != axis && !kernel.extents[place].is(1)) add(kernel.access(access).strides[place]);
  }
  if (const ir::ExprId offset = kernel.expr[access].offset(); offset != ir::kNoExpr) {
    varying = std::min(varying, known_factor(kernel.expr, offset));
  }
  return {.bytes = static_cast<int>(std::min(fixed, varying)) * size,
          .may_be_better = fixed == widest && varying < widest};
}

int faster_axis(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second) {
  int lead = 0;
  for (const ir::ExprId id : ir::needed(kernel.expr, hook)) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.form != ir::Form::load && instr.form != ir::Form::store) continue;
    // A bias or a scale is read over and over from the cache, and so hardly counts.
    const bool whole = instr.varies_along(first) && instr.varies_along(second);
    const int weight = whole ? 16 * size_of(kernel.buffer(id).dtype) : 1;
    const std::vector<ir::Dim>& strides = kernel.access(id).strides;
    if (strides[static_cast<std::size_t>(first)].is(1)) lead += weight;
    if (strides[static_cast<std::size_t>(second)].is(1)) lead -= weight;
  }
  return lead >= 0 ? first : second;
}

}  // namespace andon::planner
