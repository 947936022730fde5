// How much arithmetic and memory traffic a kernel needs, however it is scheduled.
#include <algorithm>
#include <cmath>
#include <vector>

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
  std::int64_t queries = extent(axes.query);
  std::int64_t keys = extent(axes.key);
  if (body.hides_earlier_keys) std::swap(queries, keys);
  const std::int64_t offset = body.causal_offset ? body.causal_offset->in(parameters) : keys;
  const double batch = points(kernel, parameters, (1U << axes.query) - 1);
  const auto depths = static_cast<double>(extent(axes.depth) * (body.has_second_product() ? 2 : 1) +
                                          (body.has_values() ? extent(axes.value_depth) : 0));
  return batch * visible_pairs(queries, keys, offset) * (2 * depths + kSoftmaxOperations);
}

double matvec_operations(const ir::Kernel& kernel, const ir::MatvecBody& body) {
  auto rows = static_cast<double>(body.stages.size());
  for (const ir::MatvecBody::Segment& segment : body.segments) {
    rows += 2 * static_cast<double>(segment.columns * std::ssize(segment.products));
  }
  return rows * static_cast<double>(kernel.extents.back().value);
}

double extent_of(const ir::Kernel& kernel, ir::Parameters parameters, int axis) {
  return points(kernel, parameters, 1U << axis);
}

/// How many elements a scatter or a sort takes in.
double source_count(const ir::Kernel& kernel, ir::Parameters parameters) {
  return points(kernel, parameters, ~(1U << ir::SourceTargetAxes(kernel).target));
}

/// Each key meets about log2(n) others on its way to a place among the first n.
double sort_comparisons(const ir::Kernel& kernel, ir::Parameters parameters) {
  const double kept = extent_of(kernel, parameters, ir::SourceTargetAxes(kernel).target);
  return source_count(kernel, parameters) * std::ceil(std::log2(std::max(kept, 2.0)));
}

/// For each instruction of a matvec, the most columns of any segment that uses it.
std::vector<std::int64_t> columns_served(const ir::Kernel& kernel, const ir::MatvecBody& body) {
  std::vector<std::int64_t> columns(kernel.expr.instrs.size());
  for (const ir::MatvecBody::Segment& segment : body.segments) {
    const auto serve = [&](ir::ExprId id) {
      if (id != ir::kNoExpr) columns[id] = std::max(columns[id], segment.columns);
    };
    const auto serve_hook = [&](const ir::Hook& hook) {
      serve(hook.value);
      for (const ir::ExprId effect : hook.effects) serve(effect);
    };
    serve_hook(segment.store);
    for (const ir::MatvecBody::Product& product : segment.products) serve_hook(product.b);
  }
  for (std::size_t id = columns.size(); id-- > 0;) {
    for (const ir::ExprId operand : kernel.expr.instrs[id].args) {
      if (operand != ir::kNoExpr) columns[operand] = std::max(columns[operand], columns[id]);
    }
  }
  return columns;
}

/// How many times each instruction is needed: once for each point of the axes that it varies along,
/// except where a skeleton visits only a part of an axis.
std::vector<double> evaluations(const ir::Kernel& kernel, ir::Parameters parameters) {
  std::vector<double> counts;
  for (const ir::Instr& instr : kernel.expr.instrs) {
    counts.push_back(points(kernel, parameters, instr.axes));
  }
  const auto limit = [&](std::size_t id, int axis, double visited) {
    const std::uint32_t axes = kernel.expr.instrs[id].axes;
    if ((axes >> axis & 1U) == 0) return;
    counts[id] = std::min(counts[id], visited * points(kernel, parameters, axes & ~(1U << axis)));
  };
  if (const auto* body = std::get_if<ir::MatvecBody>(&kernel.body)) {
    const std::vector<std::int64_t> columns = columns_served(kernel, *body);
    for (std::size_t id = 0; id < counts.size(); ++id)
      limit(id, 0, static_cast<double>(columns[id]));
  }
  const auto* scatter = std::get_if<ir::ScatterBody>(&kernel.body);
  if (scatter != nullptr && scatter->initial.value == ir::kNoExpr) {
    const ir::SourceTargetAxes axes(kernel);
    for (std::size_t id = 0; id < counts.size(); ++id) {
      limit(id, axes.target, extent_of(kernel, parameters, axes.source));
    }
  }
  return counts;
}

double skeleton_operations(const ir::Kernel& kernel, ir::Parameters parameters) {
  const double all = points(kernel, parameters, kAllAxes);
  return match(
      kernel.body, [](const ir::MapBody&) { return 0.0; },
      [&](const ir::ReduceBody& body) { return all * static_cast<double>(body.stages.size()); },
      [&](const ir::ScanBody&) { return all; }, [&](const ir::MatmulBody&) { return 2 * all; },
      [&](const ir::AttentionBody& body) { return attention_operations(kernel, body, parameters); },
      [&](const ir::MatvecBody& body) { return matvec_operations(kernel, body); },
      [&](const ir::ScatterBody& body) {
        return body.current.value == ir::kNoExpr ? 0 : source_count(kernel, parameters);
      },
      [&](const ir::SortBody&) { return sort_comparisons(kernel, parameters); });
}

}  // namespace

double count_operations(const ir::Kernel& kernel, ir::Parameters parameters) {
  double count = skeleton_operations(kernel, parameters);
  const std::vector<double> times = evaluations(kernel, parameters);
  for (std::size_t id = 0; id < times.size(); ++id) {
    const ir::Instr& instr = kernel.expr.instrs[id];
    if (instr.form == ir::Form::scalar && instr.type == ir::Type::f32 &&
        instr.op != ir::ScalarOp::cast) {
      count += times[id];
    }
  }
  return count;
}

std::int64_t count_bytes(const codegen::SizedPlan& sized, std::size_t step) {
  const ir::Step& planned = sized.plan->steps[step];
  const ir::Kernel& kernel = *planned.kernel;
  std::vector<double> touched(kernel.buffers.size());
  const std::vector<double> times = evaluations(kernel, sized.steps[step].parameters);
  for (std::size_t id = 0; id < times.size(); ++id) {
    const ir::Instr& instr = kernel.expr.instrs[id];
    if (!instr.reads_memory() && instr.form != ir::Form::store) continue;
    const auto buffer =
        static_cast<std::size_t>(kernel.accesses[static_cast<std::size_t>(instr.slot)].buffer);
    touched[buffer] += times[id] * kernel.buffers[buffer].bytes_per_element();
  }
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < touched.size(); ++i) {
    const std::int64_t whole = sized.buffers[static_cast<std::size_t>(planned.buffers[i])].bytes;
    bytes += static_cast<std::int64_t>(std::min(touched[i], static_cast<double>(whole)));
  }
  return bytes;
}

}  // namespace andon::engine
