// Chooses a kernel's loops. Each axis of the group's domain starts as one loop variable. Variables
// are split until the kernel's indices are affine in them, and are then merged into as few axes as
// the memory accesses allow.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/fusion/fusion.hpp"
#include "codegen/lowering/affine.hpp"

namespace andon::codegen {

/// The part that a loop variable plays in its skeleton. All the variables of one role are merged
/// into a single axis of the kernel, except that `outer` ones may make several.
enum class AxisRole : std::uint8_t {
  outer,    ///< An axis of a map, an axis that numbers rows, or a batch axis.
  reduced,  ///< The axis that a reduction or a scan runs along.
  // A matrix product's.
  m,
  n,
  k,
  // Attention's.
  query,
  key,
  depth,
  value_depth,
  // A scatter's or a sort's.
  source,
  target,
};

/// A loop over one axis of the domain, or over one factor of an axis that was split.
struct LoopVar {
  Size extent;
  int dim = 0;  ///< The axis of the domain that it is part of.
  AxisRole role = AxisRole::outer;
};

/// The parts of one axis are listed outermost first. Entry i is variable i of the IndexSpace.
using LoopVars = std::vector<LoopVar>;

/// For each of the kernel's axes, the loop variables that it merges, outermost first. An axis with
/// none has extent 1.
using Loops = std::vector<std::vector<int>>;

/// How a kernel uses its loop variables. It comes from a trial lowering in which every loop
/// variable is an axis of its own.
struct IndexUsage {
  std::vector<Affine> indices;      ///< Every index and memory offset that the kernel computes.
  std::vector<Affine> loads;        ///< Of those, the offsets of its loads,
  std::vector<Affine> stores;       ///< and those of its stores.
  Affine first_store;               ///< The offset of its first store.
  std::vector<Variable> quotients;  ///< The divisions that those indices need.
  /// A bit mask of the loop variables that a product's right operands (B, or K and V) depend on.
  std::uint32_t right_vars = 0;
  /// Whether those operands read only weights and constants, and so can be packed ahead of time.
  bool right_is_constant = false;
  bool causal = false;  ///< Whether it is attention with a causal mask.
};

/// Splits one loop variable in two, if that removes a division. Returns whether it did.
bool split_loop_var(LoopVars& vars, const IndexUsage& usage);

struct LoopNest {
  Loops loops;
  bool transposed = false;  ///< A product is computed as its transpose, with m and n exchanged.
};

/// Orders and merges the loop variables into the axes that `skeleton` expects.
LoopNest choose_loop_nest(Skeleton skeleton, const LoopVars& vars, const IndexUsage& usage);

}  // namespace andon::codegen
