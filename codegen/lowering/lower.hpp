// Lowering: turns each fused group into a kernel, and the values between them into buffers.
#pragma once

#include <vector>

#include "codegen/fusion/fusion.hpp"
#include "codegen/lowering/layout.hpp"
#include "ir/kernel/plan.hpp"

namespace andon::codegen {

/// `layouts` has one entry for each input and then one for each output. It may be empty when they
/// are all row-major and aligned.
ir::Plan lower(ir::Graph graph, const Fusion& fusion, const std::vector<Layout>& layouts);

}  // namespace andon::codegen
