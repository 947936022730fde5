// A system resets a GPU that stays on one submission for too long, which may be only two seconds.
// So a long call is cut into several submissions, if need be in the middle of a grid.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ir/module/module.hpp"

namespace andon::runtime::vulkan {

/// Consecutive workgroups of one of a dispatch's grids.
struct GridPiece {
  std::size_t dispatch = 0;
  ir::Grid grid;
  bool operator==(const GridPiece&) const = default;
};
using Submissions = std::vector<std::vector<GridPiece>>;

class CallSplitter {
 public:
  /// `most_clocks` is the limit for one submission, or 0 for none.
  CallSplitter(const ir::Module& module, std::int64_t most_clocks);

  /// `work` is the call's. This allocates nothing, and doesn't grow with the number of layers.
  bool is_long(std::span<const ir::Work* const> work) const;
  /// Every workgroup of the call, in order. Only a single workgroup may pass the limit.
  Submissions split(std::span<const ir::Work* const> work) const;

 private:
  const ir::Module& module_;
  double most_clocks_;
  double own_clocks_ = 0;           ///< Of the whole module, at its own sizes.
  double fixed_clocks_ = 0;         ///< Of the dispatches that are the same at all sizes.
  std::vector<int> class_members_;  ///< How many dispatches each size class has.
};

}  // namespace andon::runtime::vulkan
