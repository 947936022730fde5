// Static analysis of a kernel's loads and stores: their alignment, and the axis along which they
// are contiguous. A *run* is a few consecutive positions along one axis that a thread takes at
// once.
#pragma once

#include "ir/kernel/kernel.hpp"

namespace andon::codegen::vulkan {

/// The widest load or store that a shader makes, in bytes.
inline constexpr int kWidestAccess = 16;

struct RunAlignment {
  int bytes = 1;  ///< Divides the address of every run's first element; at most kWidestAccess.
  /// The address depends on sizes or data, so a test at run time may find it better aligned.
  bool may_be_better = false;
};

/// The alignment of a load or a store whose stride along `axis` is 1, for runs that start at
/// multiples of `lanes`.
RunAlignment run_alignment(const ir::Kernel& kernel, ir::ExprId access, int axis, int lanes);

/// Of two axes, the one along which more of a hook's bytes are contiguous; `first` on a tie.
int contiguous_axis(const ir::Kernel& kernel, const ir::Hook& hook, int first, int second);

bool has_loads(const ir::Expr& expr, const ir::Hook& hook);

/// Whether `id` is a `dequantize` that can read each aligned run of `lanes` along `axis` at once.
bool reads_whole_runs(const ir::Kernel& kernel, ir::ExprId id, int axis, int lanes);

}  // namespace andon::codegen::vulkan
