// How a matmul kernel runs on a GPU: in tiles that pass through shared memory, or, when it has only
// a few rows ("skinny"), straight from memory.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "codegen/vulkan/schedule/product.hpp"
#include "codegen/vulkan/schedule/scheduler.hpp"

namespace andon::codegen::vulkan {

struct MatmulCandidate {
  Tiling tiling;
  bool skinny = false;
  /// Into how many parts K is split for speed. The schedule may use more, for accuracy or to stay
  /// within the Target's limit on loop iterations.
  std::int64_t splits = 1;
  /// For A and B: whether an earlier pass evaluates its hook, and leaves whole tiles of the matrix
  /// unit's type in the workspace.
  std::array<bool, 2> packed{};
  bool operator==(const MatmulCandidate&) const = default;
};

struct MatmulCode {
  /// Two slots of GpuChoices::arguments: the chunks of the workspace at which packed A and packed B
  /// start.
  static constexpr int kPackedAt = 2;
  static constexpr std::array kPackShaders{ShaderRole::pack_a, ShaderRole::pack_b};

  ProductCode product;
  bool skinny = false;
  /// A and B. When skinny, these are one thread's tiles, and only their sides are set.
  std::array<OperandTile, 2> operands;
  /// The steps of a block of K, when tiled. A step is one fragment deep, or else one element.
  int steps = 0;
  /// Fragments are loaded one step ahead of their products.
  bool pipelined = false;

  bool is_packed(std::size_t operand) const { return product.has_shader(kPackShaders[operand]); }
};

std::unique_ptr<Scheduler<MatmulCandidate>> matmul_scheduler(const ScheduleRequest& request);

}  // namespace andon::codegen::vulkan
