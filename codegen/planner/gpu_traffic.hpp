// How the skeletons that are bound by memory see a kernel: which accesses carry its bytes, and how
// wide they can be.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "andon/target.hpp"
#include "ir/kernel.hpp"

namespace andon::planner {

/// A workgroup that is large enough to hide the cost of its launch, and small enough that several
/// share a compute unit.
inline constexpr int kUsualThreads = 256;

/// The most threads that a workgroup may have, as a power of two.
int most_threads(const GpuTarget& target);

/// The loads that `roots` use directly, rather than to address another load, in order.
std::vector<ir::ExprId> outermost_loads(const ir::Expr& expr, std::span<const ir::ExprId> roots);

/// Whether the named sizes that decide the alignment of runs along the last axis are, at these
/// values, multiples of the widest access. False when there are none.
bool aligned_by_chance(const ir::Kernel& kernel, ir::Parameters parameters);
/// The kernel as it is when that holds.
ir::Kernel assume_aligned(ir::Kernel kernel);

class Traffic {
 public:
  explicit Traffic(const ir::Kernel& kernel);

  /// Whether an access moves a real share of the bytes. A bias, which the cache holds, does not.
  bool is_major(ir::ExprId access) const;
  /// The bytes of the major accesses whose elements are consecutive along `axis`, as an estimate.
  double consecutive_bytes(int axis) const;
  /// The size of the widest element that a major access moves.
  int element_bytes() const { return element_bytes_; }
  /// How many positions along `axis` a thread should take at once: as many as make one access of
  /// the widest kind, or fewer where the alignment would break it up. Then neighbouring threads
  /// take neighbouring elements instead, which the memory system merges.
  int lanes(int axis) const;
  /// The same, lowered until it divides the axis's extent.
  int dividing_lanes(int axis) const;

 private:
  struct Flow {
    ir::ExprId access = ir::kNoExpr;
    double elements = 0;
  };
  bool is_consecutive(const Flow& flow, int axis) const;

  const ir::Kernel& kernel_;
  std::vector<Flow> major_;
  int element_bytes_ = 1;
};

}  // namespace andon::planner
