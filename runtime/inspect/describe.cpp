// From the planner's own structures to the public PlanInfo.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "codegen/planner/passes.hpp"
#include "ir/float_state.hpp"
#include "ir/limits.hpp"
#include "ir/strings.hpp"
#include "runtime/bind.hpp"
#include "runtime/engine.hpp"
#include "runtime/inspect/inspection.hpp"

namespace andon::runtime {
namespace {

int offline_threads(const Target& target, const Options& options) {
  if (options.threads < 0) ir::fail(ErrorKind::input, "threads is negative: ", options.threads);
  if (options.threads > 0) return options.threads;
  // A dump for other hardware must not depend on the machine that writes it.
  return target == cpu_device().target ? default_thread_count() : 1;
}

using Roundings = std::vector<bool>;

/// The op that computed the elements of `node`.
const Source& known_as(const ir::Graph& graph, const Roundings& roundings, ir::NodeId node) {
  while (roundings[static_cast<std::size_t>(node)] || ir::is_view(graph[node].kind)) {
    node = graph[node].operands.front();
  }
  return graph.source_of(node);
}

std::string buffer_text(const planner::SizedPlan& sized, const Roundings& roundings, int index) {
  const ir::Graph& graph = sized.plan->graph;
  const ir::Buffer& buffer = sized.plan->buffers[static_cast<std::size_t>(index)];
  const ir::Node& node = graph[buffer.node];
  std::string name = buffer.kind == ir::BufferKind::output
                         ? graph.outputs[static_cast<std::size_t>(buffer.port)].name
                         : node.name;
  const Source& source = known_as(graph, roundings, buffer.node);
  if (name.empty()) name = source.name.empty() ? ir::cat(source.op, "#", index) : source.name;
  return ir::cat(name, ": ", node.dtype, sized.buffers[static_cast<std::size_t>(index)].shape);
}

std::vector<Source> fused_ops(const ir::Plan& plan, const Roundings& roundings,
                              const ir::Step& step) {
  std::vector<Source> ops;
  std::set<std::int32_t> seen;
  const auto note = [&](ir::NodeId node) {
    // A front end gives one source to all the ops that it spells one of its own with.
    const Source& source = plan.graph.source_of(node);
    const bool repeats = !ops.empty() && ops.back() == source;
    if (seen.insert(plan.graph[node].source).second && !repeats) ops.push_back(source);
  };
  for (const ir::NodeId node : step.nodes) {
    const bool rounds = roundings[static_cast<std::size_t>(node)];
    if (plan.graph[node].kind != ir::NodeKind::guard && !rounds) note(node);
  }
  if (!ops.empty()) return ops;
  // Copying a view, or rounding, may be all that a kernel does.
  for (std::size_t i = 0; i < step.buffers.size(); ++i) {
    if (step.kernel->buffers[i].written) {
      note(plan.buffers[static_cast<std::size_t>(step.buffers[i])].node);
    }
  }
  return ops;
}

DType operand_type(const ir::Kernel& kernel) {
  if (const auto* matmul = std::get_if<ir::MatmulBody>(&kernel.body)) return matmul->operand;
  if (const auto* body = std::get_if<ir::AttentionBody>(&kernel.body)) return body->operand;
  return f32;
}

KernelInfo describe_step(const planner::SizedPlan& sized, const Roundings& roundings,
                         std::size_t index) {
  const ir::Plan& plan = *sized.plan;
  const ir::Step& step = plan.steps[index];
  const ir::Kernel& kernel = *step.kernel;
  const planner::SizedStep& at_sizes = sized.steps[index];
  KernelInfo info{.skeleton = std::string(ir::skeleton_name(kernel)),
                  .method = at_sizes.schedule.method,
                  .skipped = at_sizes.skipped,
                  .ops = fused_ops(plan, roundings, step),
                  .operand = operand_type(kernel),
                  .tiles = at_sizes.schedule.tiling};
  for (const ir::Dim& extent : kernel.extents) {
    info.extents.push_back(extent.in(at_sizes.parameters));
  }
  for (std::size_t i = 0; i < step.buffers.size(); ++i) {
    auto& list = kernel.buffers[i].written ? info.writes : info.reads;
    list.push_back(buffer_text(sized, roundings, step.buffers[i]));
  }
  for (const ir::NodeId guard : step.guards) {
    info.guards.push_back(describe_guard(plan.graph, guard));
  }
  for (const ir::Refusal& refusal : step.refusals) {
    info.refusals.push_back({known_as(plan.graph, roundings, refusal.producer), refusal.reason});
  }
  if (!at_sizes.skipped) {
    info.operations = count_operations(kernel, at_sizes.parameters);
    info.bytes = count_bytes(sized, index);
  }
  return info;
}

std::string checks_text(std::uint8_t checks) {
  if (checks == ir::kNonFinite) return "NaN or Inf";
  std::string text;
  for (const auto& [bit, word] : {std::pair{ir::kNan, "NaN"}, std::pair{ir::kPositiveInf, "+Inf"},
                                  std::pair{ir::kNegativeInf, "-Inf"}}) {
    if ((checks & bit) != 0) text += ir::cat(text.empty() ? "" : " or ", word);
  }
  return text;
}

}  // namespace

std::string describe_guard(const ir::Graph& graph, ir::NodeId guard) {
  const ir::Node& node = graph[guard];
  const std::string checks = checks_text(node.guard.checks);
  const std::string value = ir::describe(graph.source_of(node.operands.front()));
  switch (node.guard.reason) {
    case ir::GuardReason::output:
      return ir::cat(checks, " in output '",
                     graph.outputs[static_cast<std::size_t>(node.guard.output)].name, "'");
    case ir::GuardReason::lost_nan:
      return ir::cat(checks, " in ", value, ", which ",
                     ir::describe(graph.source_of(node.operands.back())), " would lose");
    case ir::GuardReason::made_inf:
      return ir::cat(checks, " made by ", value, ", which could pass for a mask's");
    case ir::GuardReason::index: return ir::cat("an index out of range in ", value);
    case ir::GuardReason::user: break;
  }
  return ir::cat(checks, " in ", value);
}

OfflinePlan plan_offline(const ir::Graph& graph, const Target& target, const Options& options) {
  check_given_sizes(graph, options.sizes);
  planner::Sizing sizing{options.sizes, offline_threads(target, options), options.tiling};
  OfflinePlan result;
  for (const std::string& name : size_names(graph)) {
    if (sizing.sizes.emplace(name, kAssumedSize).second) result.assumed.push_back(name);
  }
  try {
    planner::check_sizes(graph, sizing.sizes);
  } catch (const Error& error) {
    if (result.assumed.empty()) throw;
    std::string list;
    for (const std::string& name : result.assumed) list += ir::cat(" '", name, "'");
    ir::fail(error.kind(), error.what(), " (", kAssumedSize, " was assumed for", list, ")");
  }
  auto plan =
      std::make_shared<ir::Plan>(planner::make_plan(planner::prepare_graph(graph, options)));
  if (target.backend == Backend::reference) {
    result.sized.sizes = sizing.sizes;
  } else {
    result.sized = planner::size_plan(std::move(plan), target, sizing);
  }
  return result;
}

PlanInfo describe_plan(const planner::SizedPlan& sized, const Target& target) {
  PlanInfo info{.target = target.name,
                .threads = target.backend == Backend::cpu ? sized.threads : 1,
                .sizes = sized.sizes,
                .scratch_bytes = sized.scratch_bytes};
  if (sized.plan == nullptr) return info;
  const ir::Graph& graph = sized.plan->graph;
  // The planner's names for the strides of a call's tensors are not the user's sizes.
  for (int port = 0; port < std::ssize(graph.inputs) + std::ssize(graph.outputs); ++port) {
    for (int axis = 0; axis < ir::kMaxRank; ++axis)
      info.sizes.erase(planner::stride_name(port, axis));
  }
  const Roundings roundings = planner::find_roundings(graph);
  // Launch sizes are part of a dump, so files are shared only where the parameters agree too.
  std::map<std::tuple<const ir::Kernel*, std::string, Dims>, std::string> stems;
  for (std::size_t i = 0; i < sized.steps.size(); ++i) {
    KernelInfo& kernel = info.kernels.emplace_back(describe_step(sized, roundings, i));
    if (kernel.skipped) continue;
    const std::string stem = ir::cat(i < 10    ? "k00"
                                     : i < 100 ? "k0"
                                               : "k",
                                     i, "_", kernel.skeleton);
    const planner::SizedStep& step = sized.steps[i];
    const ir::Kernel* code = sized.plan->steps[i].kernel.get();
    kernel.code =
        stems.try_emplace({code, step.schedule.variant, step.parameters}, stem).first->second;
  }
  return info;
}

}  // namespace andon::runtime

namespace andon {

PlanInfo describe(const Graph& graph, const Target& target, const Options& options) {
  const ir::DefaultFloatState float_state;
  const runtime::OfflinePlan plan =
      runtime::plan_offline(*ir::GraphAccess::graph(graph), target, options);
  PlanInfo info = runtime::describe_plan(plan.sized, target);
  info.assumed = plan.assumed;
  return info;
}

PlanInfo describe(const Executable& executable, const TensorMap& inputs) {
  const auto sized = runtime::ExecutableAccess::engine(executable)
                         .plan_for(runtime::in_port_order(executable.inputs(), inputs));
  return runtime::describe_plan(*sized, executable.target());
}

}  // namespace andon
