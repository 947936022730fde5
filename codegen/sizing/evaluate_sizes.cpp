#include "codegen/sizing/sized_plan.hpp"
#include "ir/graph/check_node.hpp"
#include "support/checked.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

SizedBuffer size_buffer(const ir::Graph& graph, const ir::Buffer& buffer, const SizeValues& sizes) {
  const ir::Node& node = graph[buffer.node];
  SizedBuffer sized{ir::concrete(node.shape, sizes), ir::concrete(buffer.strides, sizes)};
  sized.bytes = checked_mul(checked_product(sized.shape), size_of(node.dtype));
  if (sized.bytes > kMaxTensorBytes) {
    ir::refuse(graph, node.source,
               cat(node.dtype, sized.shape, " is past the limit of ", kMaxTensorBytes,
                   " bytes for a tensor"),
               ErrorKind::limit);
  }
  return sized;
}

}  // namespace

SizedPlan evaluate_sizes(std::shared_ptr<const ir::Plan> plan, const Sizing& sizing) {
  SizedPlan sized{.plan = std::move(plan), .sizes = sizing.sizes, .threads = sizing.threads};
  sized.buffers.reserve(sized.plan->buffers.size());
  for (const ir::Buffer& buffer : sized.plan->buffers) {
    sized.buffers.push_back(size_buffer(sized.plan->graph, buffer, sizing.sizes));
  }
  sized.steps.reserve(sized.plan->steps.size());
  for (const ir::Step& step : sized.plan->steps) {
    sized.steps.push_back({ir::concrete(step.parameters, sizing.sizes)});
  }
  return sized;
}

}  // namespace andon::codegen
