#include "codegen/sizing/sized_plan.hpp"
#include "ir/graph/check_node.hpp"
#include "support/checked.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::codegen {

std::int64_t buffer_bytes(const ir::Graph& graph, const ir::Buffer& buffer,
                          const SizeValues& sizes) {
  const ir::Node& node = graph[buffer.node];
  if (buffer.kind == ir::BufferKind::weight && node.packed) return node.packed->bytes();
  std::int64_t count = 1;
  for (const Size& size : node.shape) count = checked_mul(count, size.evaluate(sizes));
  if (buffer.kind == ir::BufferKind::scratch && count > 0) {  // Its rows may be padded.
    for (std::size_t axis = 0; axis < node.shape.size(); ++axis) {
      const std::int64_t size = node.shape[axis].evaluate(sizes);
      count = std::max(count, checked_mul(size, buffer.strides[axis].evaluate(sizes)));
    }
  }
  const std::int64_t bytes = checked_mul(count, size_of(node.dtype));
  if (bytes > kMaxTensorBytes) {
    ir::refuse(graph, node.source,
               cat(node.dtype, ir::concrete(node.shape, sizes), " is past the limit of ",
                   kMaxTensorBytes, " bytes for a tensor"),
               ErrorKind::limit);
  }
  return bytes;
}

SizedPlan evaluate_sizes(std::shared_ptr<const ir::Plan> plan, const Sizing& sizing) {
  SizedPlan sized{.plan = std::move(plan), .sizes = sizing.sizes, .threads = sizing.threads};
  sized.buffers.reserve(sized.plan->buffers.size());
  for (const ir::Buffer& buffer : sized.plan->buffers) {
    const ir::Graph& graph = sized.plan->graph;
    sized.buffers.push_back({ir::concrete(graph[buffer.node].shape, sizing.sizes),
                             ir::concrete(buffer.strides, sizing.sizes),
                             buffer_bytes(graph, buffer, sizing.sizes)});
  }
  sized.steps.reserve(sized.plan->steps.size());
  for (const ir::Step& step : sized.plan->steps) {
    sized.steps.push_back({ir::concrete(step.parameters, sizing.sizes)});
  }
  return sized;
}

}  // namespace andon::codegen
