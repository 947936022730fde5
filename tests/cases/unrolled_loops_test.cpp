// Steps whose kernels differ only in an offset.
#include <set>

#include "andon/inspect.hpp"
#include "codegen/pipeline.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class UnrolledLoops : public OnPath {};
ANDON_ON_PATHS(UnrolledLoops, one_path_a_backend());

Value row_of(const Value& x, int t) {
  const Shape shape = x.shape();
  return reshape(slice(x, 0, t, t + 1), Shape(shape.begin() + 1, shape.end()));
}

/// With a stack of weights, each step has its own.
Value recurrence(Value h, const Value& w, const Value& xs) {
  for (int t = 0; t < xs.size(0).value(); ++t) {
    h = tanh(matmul(h, w.rank() == 3 ? row_of(w, t) : w) + row_of(xs, t));
  }
  return h;
}

std::size_t distinct_codes(const PlanInfo& plan) {
  std::set<std::string> codes;
  for (const KernelInfo& kernel : plan.kernels) codes.insert(kernel.code);
  return codes.size();
}

ir::Plan plan_of_recurrence(int steps, const Size& rows, int width) {
  Graph graph;
  const Value h = graph.input("h", f32, {rows, width});
  const Value w = graph.input("w", f32, {width, width});
  graph.output("y", recurrence(h, w, graph.input("xs", f32, {steps, rows, width})));
  return codegen::make_plan(codegen::prepare_graph(*ir::GraphAccess::graph(graph), {}));
}

TEST_P(UnrolledLoops, ShareTheirCodeAndReadTheirOwnElements) {
  for (const Size& rows : {Size(24), Size("rows")}) {
    Trial trial(path());
    const Value h = trial.input({rows, 32});
    const Value w = trial.weight({32, 32}, f32, -0.2, 0.2);
    trial.check(recurrence(h, w, trial.input({40, rows, 32})));
    for (const int count : {24, 5}) trial.run({{"rows", count}});
    EXPECT_LE(distinct_codes(describe(trial.graph, path().resolve())), 3);
  }
}

TEST_P(UnrolledLoops, EachStepMayHaveItsOwnSliceOfAWeight) {
  for (const bool scales : {false, true}) {
    Trial trial(path());
    const Value h = trial.input({64, 32});
    const Value w = trial.weight({8, 32, 32}, f32, -0.2, 0.2);
    trial.check(recurrence(h, scales ? w * 0.7 : w, trial.input({8, 64, 32})));
    trial.run();
    const PlanInfo plan = describe(trial.graph, path().resolve());
    EXPECT_LE(distinct_codes(plan), 2);
    // The last step has a guard, and so a kernel of its own. Sharing has cost the first nothing.
    EXPECT_EQ(plan.kernels.front().method, plan.kernels.back().method);
  }
}

TEST(SharedKernels, KnowTheAlignmentOfEachStepsOffset) {
  const ir::Plan plan = plan_of_recurrence(1000, 3, 7);
  std::set<const ir::Kernel*> kernels;
  for (const ir::Step& step : plan.steps) {
    kernels.insert(step.kernel.get());
    for (const ir::Access& access : step.kernel->accesses) {
      if (!access.has_fixed_offset) continue;
      const std::int64_t offset = step.parameters[access.offset.parameter].value();
      for (const int lanes : {2, 4}) {
        ASSERT_EQ(access.offset.is_multiple_of(lanes), offset % lanes == 0) << offset;
      }
    }
  }
  EXPECT_EQ(kernels.size(), 4);  // Three alignments, and the last step.
}

TEST(SharedKernels, AFewRelativesKeepTheirConstants) {
  const ir::Plan plan = plan_of_recurrence(3, 4, 8);
  for (const ir::Step& step : plan.steps) EXPECT_EQ(step.kernel->parameters, 0);
}

}  // namespace
}  // namespace andon::test
