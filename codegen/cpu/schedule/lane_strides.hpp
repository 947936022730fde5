// How a kernel's values and addresses change from one lane of a vector to the next. The scheduler
// uses this to choose the axis to vectorise, and the emitter to choose between scalar, contiguous
// and gathering accesses.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/kernel/kernel.hpp"

namespace andon::codegen::cpu {

class LaneStrides {
 public:
  /// For vectors along `axis` that start at multiples of `lanes`. With `lanes` 0 they may start
  /// anywhere, and with `axis` -1 every value is uniform.
  LaneStrides(const ir::Kernel& kernel, int axis, int lanes);

  /// The difference between a value's neighbouring lanes, if that is a constant. 0 means uniform.
  std::optional<std::int64_t> of_value(ir::ExprId id) const { return strides_[id]; }
  /// The same for the index of the element that a load or a store accesses.
  std::optional<std::int64_t> of_access(ir::ExprId id) const;
  /// Whether `id` is a load, a store or a `dequantize` that is neither uniform nor contiguous.
  bool is_scattered(ir::ExprId id) const;
  int count_scattered(const std::vector<ir::ExprId>& ids) const;

 private:
  std::optional<std::int64_t> derive(ir::ExprId id) const;
  const ir::Kernel& kernel_;
  int axis_;
  int lanes_;
  std::vector<std::optional<std::int64_t>> strides_;
};

/// Whether an instruction is a load or a store.
bool is_access(const ir::Instr& instr);

/// How many of a hook's accesses are scattered when its vectors lie along `axis`.
int count_scattered(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int lanes);
/// Whether a hook has fewer scattered accesses with its vectors along `axis` than along `other`.
bool prefers_axis(const ir::Kernel& kernel, const ir::Hook& hook, int axis, int other, int lanes);
/// The loads of a hook that are scattered along `axis` and contiguous along `other`, and so could
/// be transposed through a staging tile.
std::vector<ir::ExprId> transposed_loads(const ir::Kernel& kernel, const ir::Hook& hook, int axis,
                                         int other, int lanes);

/// Whether an access has no predicate, and its address is affine in these two axes.
bool is_affine_in(const ir::Kernel& kernel, ir::ExprId access, int first, int second);
/// If a hook is nothing but one load that is affine in these two axes, that load; else kNoExpr.
ir::ExprId matrix_load(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second);
/// Whether a hook is such a load, of `dtype`, and is contiguous along `columns`.
bool is_dense_matrix(const ir::Kernel& kernel, const ir::Hook& hook, int rows, int columns,
                     DType dtype);

}  // namespace andon::codegen::cpu
