// The part of planning that depends on the sizes' values and on the Target.
#include <algorithm>
#include <cmath>
#include <map>

#include "codegen/planner/place_buffers.hpp"
#include "ir/check_node.hpp"
#include "ir/checked.hpp"
#include "ir/limits.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

using ir::Form;
using ir::Kernel;
using ir::Parameters;

/// Half of what 32 bits hold, since a skeleton also forms the indices of its padding.
constexpr double kNarrowLimit = 0x1p30;

double magnitude(std::int64_t value) { return std::abs(static_cast<double>(value)); }

/// The axis that a kernel sums over, which may be empty when there is still something to store.
int summed_axis(const Kernel& kernel) {
  if (std::holds_alternative<ir::MatmulBody>(kernel.body)) return ir::MatmulAxes(kernel).k;
  if (std::holds_alternative<ir::AttentionBody>(kernel.body)) return ir::AttentionAxes(kernel).key;
  const auto* rows = std::get_if<ir::ReduceBody>(&kernel.body);
  return rows != nullptr && !rows->per_row.effects.empty() ? kernel.rank() - 1 : -1;
}

bool is_idle(const Kernel& kernel, Parameters parameters) {
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (axis != summed_axis(kernel) && kernel.extents[axis].in(parameters) == 0) return true;
  }
  return false;
}

/// Bounds on the magnitude of an index instruction, from those of the earlier ones.
double index_bound(const Kernel& kernel, Parameters parameters, const ir::Instr& instr,
                   const std::vector<double>& bounds) {
  if (instr.form == Form::constant) return magnitude(instr.number.integer);
  if (instr.form == Form::parameter) return magnitude(parameters[instr.slot]);
  if (instr.form == Form::coordinate) return magnitude(kernel.extents[instr.slot].in(parameters));
  // A gather's index is cast, and then held within its axis by a minimum.
  if (instr.op == ir::ScalarOp::cast) return 0;
  const double a = bounds[instr.args[0]];
  const double b = bounds[instr.args[1]];
  if (instr.op == ir::ScalarOp::quotient) return a / std::max(b, 1.0);
  return instr.op == ir::ScalarOp::mul ? a * b : a + b;
}

bool needs_wide_offsets(const Kernel& kernel, Parameters parameters) {
  // The skeletons number their work by the product of these extents.
  const bool is_attention = std::holds_alternative<ir::AttentionBody>(kernel.body);
  const bool is_matmul = std::holds_alternative<ir::MatmulBody>(kernel.body);
  const int numbered = kernel.rank() - (is_attention ? 3 : 0) - (is_matmul ? 1 : 0);
  double largest = 1;
  for (int axis = 0; axis < numbered; ++axis) {
    largest *= std::max(1.0, magnitude(kernel.extents[axis].in(parameters)));
  }
  for (const ir::Dim& extent : kernel.extents) {
    largest = std::max(largest, magnitude(extent.in(parameters)));
  }
  for (const std::int64_t value : parameters) largest = std::max(largest, magnitude(value));
  if (const auto* attention = std::get_if<ir::AttentionBody>(&kernel.body)) {
    largest = std::max(largest, magnitude(attention->causal_offset.value_or(ir::Dim{}).value));
  }

  std::vector<double> bounds(kernel.expr.instrs.size());
  for (ir::ExprId id = 0; id < kernel.expr.size(); ++id) {
    const ir::Instr& instr = kernel.expr[id];
    if (instr.type == ir::Type::index) bounds[id] = index_bound(kernel, parameters, instr, bounds);
    largest = std::max(largest, bounds[id]);
    if (instr.form != Form::load && instr.form != Form::store) continue;
    const ir::Access& access = kernel.access(id);
    double reach = magnitude(access.offset.in(parameters));
    if (instr.offset() != ir::kNoExpr) reach += bounds[instr.offset()];
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      reach += magnitude(access.strides[axis].in(parameters)) *
               std::max(1.0, magnitude(kernel.extents[axis].in(parameters)) - 1);
    }
    // In bytes, so that a backend may scale an offset before it widens it.
    largest = std::max(largest, reach * size_of(kernel.buffer(id).dtype) / 2);
  }
  return largest >= kNarrowLimit;
}

SizedBuffer size_buffer(const ir::Graph& graph, const ir::Buffer& buffer, const SizeValues& sizes) {
  const ir::Node& node = graph[buffer.node];
  SizedBuffer sized{ir::concrete(node.shape, sizes), ir::concrete(buffer.strides, sizes)};
  sized.bytes = ir::checked_mul(ir::checked_product(sized.shape), size_of(node.dtype));
  if (sized.bytes > ir::kMaxTensorBytes) {
    ir::refuse(graph, node.source,
               ir::cat(node.dtype, sized.shape, " is past the limit of ", ir::kMaxTensorBytes,
                       " bytes for a tensor"),
               ErrorKind::limit);
  }
  return sized;
}

Schedule schedule(const Target& target, const Kernel& kernel, Parameters parameters,
                  const Sizing& sizing) {
  const bool is_matmul = std::holds_alternative<ir::MatmulBody>(kernel.body);
  const ScheduleRequest request{target,         kernel,
                                parameters,     needs_wide_offsets(kernel, parameters),
                                sizing.threads, is_matmul ? sizing.tiling : std::nullopt};
  return target.backend == Backend::vulkan ? schedule_for_gpu(request) : schedule_for_cpu(request);
}

}  // namespace

SizedPlan size_plan(std::shared_ptr<const ir::Plan> plan, const Target& target,
                    const Sizing& sizing) {
  SizedPlan sized{.plan = std::move(plan), .sizes = sizing.sizes, .threads = sizing.threads};
  for (const ir::Buffer& buffer : sized.plan->buffers) {
    sized.buffers.push_back(size_buffer(sized.plan->graph, buffer, sizing.sizes));
  }
  // Equal layers ask the same question.
  std::map<std::pair<const Kernel*, Dims>, std::size_t> first_asked;
  for (const ir::Step& step : sized.plan->steps) {
    SizedStep own{ir::concrete(step.parameters, sizing.sizes)};
    const auto [asked, is_new] =
        first_asked.emplace(std::pair(step.kernel.get(), own.parameters), sized.steps.size());
    if (is_new) {
      own.skipped = is_idle(*step.kernel, own.parameters);
      if (!own.skipped) own.schedule = schedule(target, *step.kernel, own.parameters, sizing);
    } else {
      own = sized.steps[asked->second];
    }
    sized.steps.push_back(std::move(own));
  }
  place_buffers(sized, !sizing.keep_scratch);
  return sized;
}

}  // namespace andon::planner
