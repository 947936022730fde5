// The CPU's schedule for a product with a quantised weight.
#pragma once

#include <optional>

#include "codegen/cpu/schedule/candidates.hpp"
#include "codegen/cpu/schedule/schedule_builder.hpp"

namespace andon::codegen::cpu {

/// The `dequantize` instruction that `hook` is, if ProductMethod::quantized can read it over the
/// axis `depth`. Otherwise kNoExpr.
ir::ExprId streamed_weight(const ir::Kernel& kernel, const ir::Hook& hook, int depth);
/// Whether the weight's rows follow the axis `columns`, tile by tile.
bool follows_tiles(const ir::Kernel& kernel, ir::ExprId weight, int columns);

/// The candidate of that method, if the matmul can have it.
std::optional<MatmulCandidate> quantized_matmul(const SizedKernel& sized);
Schedule realize_quantized_matmul(const SizedKernel& sized, const MatmulCandidate& candidate);

}  // namespace andon::codegen::cpu
