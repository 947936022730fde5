#include "codegen/planner/lower.hpp"

#include <algorithm>

#include "codegen/planner/lower_group.hpp"
#include "codegen/planner/passes.hpp"

namespace andon::planner {
namespace {

using ir::BufferKind;
using ir::NodeId;

bool has_work(const LowerContext& context, const Group& group) {
  const auto is_wanted = [&](NodeId id) { return context.buffers.wanted_scratch(id) >= 0; };
  return !group.sinks.empty() || std::ranges::any_of(group.tied, is_wanted) ||
         std::ranges::any_of(group.adopted, is_wanted);
}

/// Why the step of `consumer` loads a value that another step computes.
std::string_view why_apart(const Fusion& fusion, const Group& consumer, NodeId producer) {
  const Home& home = fusion.homes[producer];
  if (!home.why_apart.empty()) return home.why_apart;
  const Skeleton from = fusion.groups[home.group].skeleton;
  const bool from_product = from == Skeleton::matmul || from == Skeleton::attention;
  switch (consumer.skeleton) {
    case Skeleton::matmul:
    case Skeleton::attention:
      if (from_product) return "each product has a kernel of its own, but for attention's two";
      return "a product works on tiles, and this value is made a whole row at a time";
    case Skeleton::reduce:
    case Skeleton::scan:
      if (from_product) return "a product gives its result in tiles, and this needs whole rows";
      return "the two kernels run along different rows";
    case Skeleton::map: break;
  }
  return "it is read at other positions than those where it is made, or beside a later result";
}

class Assembler {
 public:
  explicit Assembler(LowerContext& context) : context_(context), graph_(context.graph) {
    for (const auto& [product, why] : context.fusion.matches.refused) refused_[product] = why;
  }

  ir::Step step(int group) {
    LoweredGroup lowered = lower_group(context_, group);
    BuiltKernel& built = lowered.built;
    ir::Step step{.buffers = built.buffers,
                  .parameters = built.parameters,
                  .guards = built.guards,
                  .nodes = std::move(lowered.nodes)};
    for (std::size_t slot = 0; slot < step.buffers.size(); ++slot) {
      context_.buffers.mark_used(step.buffers[slot]);
      const ir::Buffer& buffer = context_.buffers[step.buffers[slot]];
      ir::KernelBuffer& own = built.kernel.buffers[slot];
      own.constant = buffer.kind == BufferKind::weight || buffer.kind == BufferKind::constant;
      own.aligned = buffer.aligned;
      own.label = buffer.kind == BufferKind::output ? graph_.outputs[buffer.port].name
                                                    : graph_.source_of(buffer.node).name;
      if (!own.written && buffer.kind >= BufferKind::output) refuse(step, group, buffer.node);
    }
    for (const NodeId id : step.nodes) {
      if (roundings_[static_cast<std::size_t>(id)]) continue;
      const std::string& op = graph_.source_of(id).op;
      if (std::ranges::count(built.kernel.ops, op) == 0) built.kernel.ops.push_back(op);
    }
    built.kernel.key = print(built.kernel, false);
    // Steps are made last first, and the kernel that equal ones share keeps the first one's names.
    auto& shared = kernels_[built.kernel.key];
    if (!shared) shared = std::make_shared<ir::Kernel>();
    *shared = std::move(built.kernel);
    step.kernel = shared;
    return step;
  }

 private:
  void refuse(ir::Step& step, int index, NodeId producer) const {
    const Fusion& fusion = context_.fusion;
    const Group& group = fusion.groups[index];
    std::string_view why = why_apart(fusion, group, producer);
    if (group.skeleton == Skeleton::matmul &&
        fusion.groups[fusion.homes[producer].group].skeleton == Skeleton::reduce) {
      if (const auto found = refused_.find(group.tied[0]); found != refused_.end()) {
        why = found->second;
      }
    }
    step.refusals.push_back({producer, std::string(why)});
  }

  LowerContext& context_;
  const ir::Graph& graph_;
  const std::vector<bool> roundings_ = find_roundings(graph_);
  std::unordered_map<NodeId, std::string_view> refused_;
  std::unordered_map<std::string, std::shared_ptr<ir::Kernel>> kernels_;
};

}  // namespace

ir::Plan lower(ir::Graph graph, const Fusion& fusion, const std::vector<Layout>& layouts) {
  ir::Plan plan{.graph = std::move(graph)};
  LowerContext context(plan.graph, fusion, layouts);
  Assembler assembler(context);
  // Last first, since a kernel stores just what the later ones load.
  for (int group = static_cast<int>(fusion.groups.size()); group-- > 0;) {
    if (has_work(context, fusion.groups[group])) plan.steps.push_back(assembler.step(group));
  }
  std::ranges::reverse(plan.steps);
  context.buffers.move_into(plan);
  for (ir::Step& step : plan.steps) {
    step.first_status = plan.status_words;
    plan.status_words += step.kernel->guards;
  }
  return plan;
}

}  // namespace andon::planner
