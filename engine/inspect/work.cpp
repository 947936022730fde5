// How much arithmetic and memory traffic a kernel needs, however it is scheduled.
#include <algorithm>

#include "engine/inspect/inspection.hpp"
#include "support/match.hpp"

namespace andon::engine {
namespace {

constexpr std::uint32_t kAllAxes = ~0U;
// For each score: a max, a subtraction, an exp and a sum.
constexpr double kSoftmaxOperations = 4;

/// The number of points in the space that the bits of `axes` span.
double points(const ir::Kernel& kernel, ir::Parameters parameters, std::uint32_t axes) {
  double count = 1;
  for (std::size_t axis = 0; axis < kernel.extents.size(); ++axis) {
    if ((axes >> axis & 1U) != 0) count *= static_cast<double>(kernel.extents[axis].in(parameters));
  }
  return count;
}

/// The number of pairs of a query and a key that a causal mask with this offset leaves visible.
double visible_pairs(std::int64_t queries, std::int64_t keys, std::int64_t offset) {
  // Query i sees clamp(i + offset + 1, 0, keys) keys. `ramp(x)` is the sum of clamp(j, 0, keys)
  // over j up to x.
  const auto ramp = [keys = static_cast<double>(keys)](double x) {
    const double rising = std::clamp(x, 0.0, keys);
    return rising * (rising + 1) / 2 + std::max(x - keys, 0.0) * keys;
  };
  const auto first = static_cast<double>(offset);
  return ramp(first + static_cast<double>(queries)) - ramp(first);
}

double attention_operations(const ir::Kernel& kernel, const ir::AttentionBody& body,
                            ir::Parameters parameters) {
  const ir::AttentionAxes axes(kernel);
  const auto extent = [&](int axis) {
    return kernel.extents[static_cast<std::size_t>(axis)].in(parameters);
  };
  const std::int64_t keys = extent(axes.key);
  const std::int64_t offset = body.causal_offset ? body.causal_offset->in(parameters) : keys;
  const double batch = points(kernel, parameters, (1U << axes.query) - 1);
  const auto depths = static_cast<double>(extent(axes.depth) + extent(axes.value_depth));
  return batch * visible_pairs(extent(axes.query), keys, offset) *
         (2 * depths + kSoftmaxOperations);
}

double skeleton_operations(const ir::Kernel& kernel, ir::Parameters parameters) {
  const double all = points(kernel, parameters, kAllAxes);
  return match(
      kernel.body, [](const ir::MapBody&) { return 0.0; },
      [&](const ir::ReduceBody& body) { return all * static_cast<double>(body.stages.size()); },
      [&](const ir::ScanBody&) { return all; }, [&](const ir::MatmulBody&) { return 2 * all; },
      [&](const ir::AttentionBody& body) {
        return attention_operations(kernel, body, parameters);
      });
}

}  // namespace

double count_operations(const ir::Kernel& kernel, ir::Parameters parameters) {
  double count = skeleton_operations(kernel, parameters);
  for (const ir::Instr& instr : kernel.expr.instrs) {
    if (instr.form == ir::Form::scalar && instr.type == ir::Type::f32 &&
        instr.op != ir::ScalarOp::cast) {
      count += points(kernel, parameters, instr.axes);
    }
  }
  return count;
}

std::int64_t count_bytes(const codegen::SizedPlan& sized, std::size_t step) {
  const ir::Step& planned = sized.plan->steps[step];
  const ir::Kernel& kernel = *planned.kernel;
  std::vector<double> touched(kernel.buffers.size());
  for (const ir::Instr& instr : kernel.expr.instrs) {
    if (instr.form != ir::Form::load && instr.form != ir::Form::store) continue;
    const auto buffer =
        static_cast<std::size_t>(kernel.accesses[static_cast<std::size_t>(instr.slot)].buffer);
    touched[buffer] += points(kernel, sized.steps[step].parameters, instr.axes) *
                       size_of(kernel.buffers[buffer].dtype);
  }
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < touched.size(); ++i) {
    const std::int64_t whole = sized.buffers[static_cast<std::size_t>(planned.buffers[i])].bytes;
    bytes += static_cast<std::int64_t>(std::min(touched[i], static_cast<double>(whole)));
  }
  return bytes;
}

}  // namespace andon::engine
