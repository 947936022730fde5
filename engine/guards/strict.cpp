#include "engine/guards/strict.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

namespace andon::engine::guards {
namespace {

using ir::NodeId;

bool agrees(ir::Number got, const BoundedValue& expected, DType dtype, double tolerance) {
  if (!is_float(dtype)) return expected.error > 0 || got.integer == expected.number.integer;
  const double value = expected.number.real;
  // NaNs and infinities are left to the guard nodes. A kernel need not match them either: attention
  // may skip a NaN in a masked key.
  if (!std::isfinite(value) || !std::isfinite(tolerance)) return true;
  if (std::isinf(got.real)) {
    return ir::round_to(dtype, value + std::copysign(tolerance, got.real)) == got.real;
  }
  return std::abs(got.real - value) <= tolerance;
}

std::optional<Deviation> check_samples(ElementInterpreter& interpreter, NodeId id,
                                       const Tensor& result, std::int64_t rate) {
  const DType dtype = result.dtype();
  const auto* data = static_cast<const std::byte*>(result.data());
  const std::int64_t last = result.size() - 1;
  // The last element is always sampled, since bugs are most common at the edges of tiles.
  for (std::int64_t at = 0; at <= last; at += std::clamp<std::int64_t>(last - at, 1, rate)) {
    const std::int64_t offset =
        reference::dot(reference::unflatten(at, result.shape()), result.strides());
    const ir::Number got = ir::load_number(data + offset * size_of(dtype), dtype);
    const BoundedValue expected = interpreter.value({id, at});
    const double tolerance = expected.error + rounding_error(dtype, expected.number.real);
    if (agrees(got, expected, dtype, tolerance)) continue;
    return Deviation{
        {id, at}, ir::as_real(got, dtype), ir::as_real(expected.number, dtype), tolerance};
  }
  return std::nullopt;
}

}  // namespace

std::vector<ElementValue> scan_ports(const ir::Graph& graph, std::span<const NodeId> ports,
                                     std::span<const Tensor> tensors) {
  std::vector<bool> read(graph.nodes.size());
  for (const ir::Output& output : graph.outputs) read[output.node] = true;
  for (const ir::Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) read[operand] = true;
  }
  for (const ir::Write& write : graph.writes) {
    if (!write.is_whole()) read[graph.inputs[write.input]] = false;
  }
  std::vector<ElementValue> found;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!read[ports[i]] || !is_float(tensors[i].dtype())) continue;
    const auto bad = first_non_finite(ports[i], tensors[i], [](const ElementValue& element) {
      return failed_check(element.value) != ir::kNegativeInf;
    });
    if (bad) found.push_back(*bad);
  }
  return found;
}

std::vector<Deviation> find_deviations(Replay& replay, const Options& options) {
  const Trace& trace = replay.trace();
  const ir::Plan& plan = *trace.sized->plan;
  ElementInterpreter interpreter(replay.sized_graph(),
                                 {.bounded = true, .epsilon = options.epsilon});
  const auto is_given = [&](int buffer) { return plan.buffers[buffer].first_step < 0; };
  for (int i = 0; std::cmp_less(i, plan.buffers.size()); ++i) {
    const ir::BufferKind kind = plan.buffers[i].kind;
    if (kind == ir::BufferKind::input || kind == ir::BufferKind::weight) {
      interpreter.bind(plan.buffers[i].node, trace.buffers[i]);
    }
  }

  std::vector<Deviation> deviations;
  for (const ir::Step& step : plan.steps) {
    // Only the values that this kernel loads are bound. It uses those that it computes without
    // rounding them, even if it also stores them.
    std::vector<int> loaded;
    std::vector<int> written;
    for (std::size_t i = 0; i < step.buffers.size(); ++i) {
      if (is_given(step.buffers[i])) continue;
      (step.kernel->buffers[i].written ? written : loaded).push_back(step.buffers[i]);
    }
    for (const int i : loaded) interpreter.bind(plan.buffers[i].node, trace.buffers[i]);
    for (const int i : written) {
      const ir::Buffer& buffer = plan.buffers[i];
      std::optional<Deviation> found =
          check_samples(interpreter, buffer.node, trace.buffers[i], options.sample_rate);
      // The trace comes from a second run, so also check the first run's output, which is what the
      // caller gets.
      if (!found && buffer.kind == ir::BufferKind::output) {
        const Tensor output = replay.call().outputs[buffer.port].to("cpu");
        found = check_samples(interpreter, buffer.node, output, options.sample_rate);
      }
      if (!found) continue;
      found->step = &step;
      deviations.push_back(*found);
    }
    for (const int i : loaded) {
      if (!ir::is_leaf(plan.graph[plan.buffers[i].node].kind)) {
        interpreter.unbind(plan.buffers[i].node);
      }
    }
    interpreter.clear_cache();
  }
  return deviations;
}

}  // namespace andon::engine::guards
