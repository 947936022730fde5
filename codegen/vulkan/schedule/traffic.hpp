// Analysis for the memory-bound skeletons (map, reduce and scan): which accesses move most of a
// kernel's bytes, and how wide those accesses can be.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/kernel/kernel.hpp"

namespace andon::codegen::vulkan {

/// What a value takes in registers or in shared memory. An index counts as 32 bits.
int value_bytes(ir::Type type);

/// The loads that `roots` use directly, rather than to address another load, in order.
std::vector<ir::ExprId> outermost_loads(const ir::Expr& expr, std::span<const ir::ExprId> roots);

/// Whether the alignment of runs along the last axis depends on named sizes, and at these values
/// allows the widest access.
bool is_aligned_at(const ir::Kernel& kernel, ir::Parameters parameters);
/// A copy of the kernel in which the named sizes that `is_aligned_at` tests are declared to be
/// aligned, so that its shader can use the widest access. It is valid only at sizes where that test
/// holds.
ir::Kernel assume_aligned(ir::Kernel kernel);

class Traffic {
 public:
  explicit Traffic(const ir::Kernel& kernel);

  /// Whether an access moves a large share of the bytes. A bias, which stays in the cache, does
  /// not.
  bool is_major(ir::ExprId access) const;
  /// An estimate of the bytes moved by the major accesses that are contiguous along `axis`.
  double contiguous_bytes(int axis) const;
  /// The size of the widest element that a major access moves.
  int element_bytes() const { return element_bytes_; }
  /// How many positions along `axis` a thread should take at once: enough for the widest access,
  /// or fewer where alignment would break that into pieces. With fewer, adjacent threads take
  /// adjacent elements, and the memory system coalesces their accesses.
  int lanes(int axis) const;
  /// The same, lowered until it divides the axis's extent.
  int dividing_lanes(int axis) const;

 private:
  struct Transfer {
    ir::ExprId access = ir::kNoExpr;
    double elements = 0;
  };
  bool is_contiguous(const Transfer& transfer, int axis) const;

  const ir::Kernel& kernel_;
  std::vector<Transfer> major_;
  int element_bytes_ = 1;
};

}  // namespace andon::codegen::vulkan
