#include "codegen/lowering/lower.hpp"

#include <algorithm>

#include "codegen/lowering/group_results.hpp"
#include "codegen/lowering/lower_group.hpp"
#include "codegen/lowering/share_kernels.hpp"
#include "codegen/passes/passes.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

using ir::BufferKind;
using ir::NodeId;

/// Whether the group needs a kernel.
bool has_work(const LowerContext& context, const Group& group) {
  return !group.is_merged &&
         (has_results(context, group) || std::ranges::any_of(group.members, [&](int member) {
            return has_results(context, context.fusion.groups[member]);
          }));
}

bool is_product(Skeleton skeleton) {
  switch (skeleton) {
    case Skeleton::matmul:
    case Skeleton::matvec:
    case Skeleton::attention: return true;
    case Skeleton::scatter:
    case Skeleton::sort:
    case Skeleton::map:
    case Skeleton::reduce:
    case Skeleton::stencil:
    case Skeleton::scan: return false;
  }
  unhandled_enumerator();
}

/// Explains, for plans, why `consumer` loads the value of `producer` from another kernel.
std::string_view unfused_reason(const Fusion& fusion, const Group& consumer, NodeId producer) {
  const Assignment& assignment = fusion.assignments[producer];
  if (!assignment.unfused_reason.empty()) return assignment.unfused_reason;
  const bool from_product = is_product(fusion.groups[assignment.group].skeleton);
  switch (consumer.skeleton) {
    case Skeleton::matmul:
    case Skeleton::matvec:
    case Skeleton::attention:
      if (from_product) return "each product has a kernel of its own, but for attention's two";
      return "a product works on tiles, and this value is made a whole row at a time";
    case Skeleton::reduce:
    case Skeleton::scan:
      if (from_product) return "a product gives its result in tiles, and this needs whole rows";
      return "the two kernels run along different rows";
    case Skeleton::scatter:
    case Skeleton::sort: return "a scatter or a sort moves elements, so it needs them all first";
    case Skeleton::stencil: return "a window reads it at other positions than where it is made";
    case Skeleton::map:
      return "it is read at other positions than those where it is made, or beside a later result";
  }
  unhandled_enumerator();
}

/// Makes the plan's steps, and lets steps with equal kernels share one.
class StepBuilder {
 public:
  explicit StepBuilder(LowerContext& context) : context_(context), graph_(context.graph) {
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
      // A graph with state mostly runs one row at a time, which reads the weights where they are.
      // A packed copy for its few longer calls would double its memory.
      own.constant = is_constant(buffer.kind) && graph_.updates.empty();
      own.aligned = buffer.aligned;
      if (buffer.kind == BufferKind::weight) own.packed = graph_[buffer.node].packed;
      const bool is_named =
          buffer.kind == BufferKind::output && graph_.outputs[buffer.port].write < 0;
      own.label = is_named ? graph_.outputs[buffer.port].name : graph_.source_of(buffer.node).name;
      if (!own.written && ir::is_computed(buffer.kind)) record_refusal(step, group, buffer.node);
    }
    for (const NodeId id : step.nodes) {
      if (roundings_[static_cast<std::size_t>(id)]) continue;
      const std::string& op = graph_.source_of(id).op;
      if (std::ranges::count(built.kernel.ops, op) == 0) built.kernel.ops.push_back(op);
    }
    built.kernel.key = print(built.kernel, false);
    // Steps are built from the last to the first, so overwriting the shared kernel leaves it with
    // the labels of the first step that uses it.
    auto& shared = kernels_[built.kernel.key];
    if (!shared) shared = std::make_shared<ir::Kernel>();
    *shared = std::move(built.kernel);
    step.kernel = shared;
    return step;
  }

 private:
  void record_refusal(ir::Step& step, int index, NodeId producer) const {
    const Fusion& fusion = context_.fusion;
    const Group& group = fusion.groups[index];
    std::string_view why = unfused_reason(fusion, group, producer);
    if (group.skeleton == Skeleton::matmul &&
        fusion.groups[fusion.assignments[producer].group].skeleton == Skeleton::reduce) {
      if (const auto found = refused_.find(group.anchor()); found != refused_.end()) {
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
  StepBuilder steps(context);
  // Groups are lowered in reverse, since a kernel stores only the values that later kernels load.
  for (int group = static_cast<int>(fusion.groups.size()); group-- > 0;) {
    if (has_work(context, fusion.groups[group])) plan.steps.push_back(steps.step(group));
  }
  std::ranges::reverse(plan.steps);
  share_kernels_across_offsets(plan.steps);
  context.buffers.move_into(plan);
  for (ir::Step& step : plan.steps) {
    step.first_status = plan.status_words;
    plan.status_words += step.kernel->guards;
  }
  return plan;
}

}  // namespace andon::codegen
