#include "codegen/planner/fuse.hpp"
#include "codegen/planner/lower.hpp"
#include "codegen/planner/passes.hpp"
#include "codegen/planner/place_guards.hpp"
#include "codegen/planner/planner.hpp"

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

}  // namespace andon::planner
