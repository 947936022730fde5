// How a matmul kernel runs on a GPU.
#pragma once

#include <array>

#include "codegen/planner/gpu_product.hpp"

namespace andon::planner {

/// Its shaders are the main one, the merge if it may split, then one for each packed operand.
struct MatmulChoices : ProductChoices {
  /// Slots of `extras`: where packed A, and then packed B, start in the workspace.
  static constexpr int kPackedAt = 2;

  struct Operand {
    StagedTile tile;
    /// An earlier pass evaluates its hook, and leaves whole tiles in the workspace.
    bool packed = false;
  };

  /// A few rows, with operands read straight from memory. Of its tiles, only the axes count.
  bool skinny = false;
  std::array<Operand, 2> operands;
  /// Fragments are loaded a step ahead of their products.
  bool pipelined = false;
};

/// The load that is all of a hook, when chunks of it can be copied to a matrix unit as they are, or
/// could be were they aligned. Else kNoExpr.
ir::ExprId copyable_load(const ir::Kernel& kernel, const ir::Hook& hook, DType operand, int axis);

}  // namespace andon::planner
