#include "codegen/pipeline.hpp"

#include <algorithm>

#include "codegen/fusion/fuse.hpp"
#include "codegen/lowering/lower.hpp"
#include "codegen/passes/passes.hpp"
#include "codegen/passes/place_guards.hpp"
#include "support/fork_gate.hpp"
#include "support/interrupt.hpp"
#include "support/strings.hpp"

namespace andon::codegen {

ir::Graph prepare_graph(const ir::Graph& graph, const Options& options,
                        const PassObserver& observer) {
  const auto after = [&](std::string_view pass, ir::Graph result) {
    check_interrupt();
    ir::verify(result, pass);
    if (observer) observer(pass, result);
    return result;
  };
  ir::Graph result = after("precision", apply_precision(graph, options.precision));
  result = after("simplify", simplify(result, options.guard != GuardMode::off));
  return after("guards", place_guards(std::move(result), options.guard));
}

ir::Plan make_plan(ir::Graph prepared, const std::vector<Layout>& layouts) {
  const Fusion fusion = fuse(prepared);
  ir::Plan plan = lower(std::move(prepared), fusion, layouts);
  ir::verify(plan);
  return plan;
}

SizedPlan size_plan(std::shared_ptr<const ir::Plan> plan, const Target& target,
                    const Sizing& sizing) {
  SizedPlan sized = evaluate_sizes(std::move(plan), sizing);
  schedule_steps(sized, target, sizing);
  place_buffers(sized, !sizing.keep_scratch);
  return sized;
}

ir::Module make_module(const SizedPlan& sized, const Target& target, const CodeSource& source) {
  ir::Module module = build_module(sized, target, source);
  place_barriers(module);
  ir::verify(module);
  return module;
}

Compiler::Compiler(const ir::Graph& graph, const Options& options, Target target, CodeSource source)
    : prepared_(prepare_graph(graph, options)),
      target_(std::move(target)),
      source_(std::move(source)) {}

Compiled Compiler::compile(const std::vector<Layout>& layouts, const Sizing& sizing,
                           std::span<const ir::NodeId> more_outputs) {
  auto sized = std::make_shared<const SizedPlan>(
      size_plan(plan_for(layouts, more_outputs), target_, sizing));
  return {std::make_shared<const ir::Module>(make_module(*sized, target_, source_)), sized};
}

std::shared_ptr<const ir::Plan> Compiler::plan_for(const std::vector<Layout>& layouts,
                                                   std::span<const ir::NodeId> more_outputs) {
  constexpr std::size_t kMostPlans = 64;
  for (const auto& [known, plan] : plans_) {
    if (known.first == layouts && std::ranges::equal(known.second, more_outputs)) return plan;
  }
  ir::Graph graph = prepared_;
  for (const ir::NodeId id : more_outputs) graph.outputs.push_back({cat('#', id), id, false});
  auto plan = std::make_shared<const ir::Plan>(make_plan(std::move(graph), layouts));
  const ForkGate gate;  // A forked child goes on using this Compiler.
  if (plans_.size() >= kMostPlans) plans_.erase(plans_.begin());
  PlanKey key{layouts, {more_outputs.begin(), more_outputs.end()}};
  return plans_.emplace_back(std::move(key), std::move(plan)).second;
}

}  // namespace andon::codegen
