#include "codegen/planner/fuse.hpp"
#include "codegen/planner/lower.hpp"
#include "codegen/planner/passes.hpp"
#include "codegen/planner/place_guards.hpp"
#include "codegen/planner/planner.hpp"
#include "ir/strings.hpp"

namespace andon::planner {

ir::Graph prepare_graph(const ir::Graph& graph, const Options& options,
                        const PassObserver& observer) {
  const auto after = [&](std::string_view pass, ir::Graph result) {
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

std::string stride_name(int port, int axis) { return ir::cat("#stride ", port, '.', axis); }

ir::Graph with_nodes(const ir::Graph& graph, std::vector<ir::Node> nodes,
                     const std::vector<ir::NodeId>& renamed) {
  ir::Graph result{.nodes = std::move(nodes),
                   .sources = graph.sources,
                   .inputs = graph.inputs,
                   .weights = graph.weights,
                   .outputs = graph.outputs,
                   .requirements = graph.requirements};
  for (ir::NodeId& id : result.inputs) id = renamed[id];
  for (ir::NodeId& id : result.weights) id = renamed[id];
  for (ir::Output& output : result.outputs) output.node = renamed[output.node];
  return result;
}

}  // namespace andon::planner
