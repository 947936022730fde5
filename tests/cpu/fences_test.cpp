// Sanitizers can't see generated code, and `run_fenced` can fence only the caller's tensors. Here
// the scratch, the workspaces, the packed weights and the status words meet unreadable pages too.
#include "codegen/cpu/compile.hpp"
#include "codegen/planner/cpu_choices.hpp"
#include "ir/checked.hpp"
#include "runtime/cpu/loader.hpp"
#include "runtime/engine.hpp"
#include "tests/cpu/scenarios.hpp"

namespace andon::test {
namespace {

/// Calls a plan's kernels as the runtime does, but with each piece of memory on pages of its own.
class FencedPlan {
 public:
  FencedPlan(const planner::SizedPlan& sized, const TensorMap& given, Fence fence)
      : sized_(sized), plan_(*sized.plan), fence_(fence) {
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) buffers_.push_back(place(i, given));
  }

  TensorMap run(const CpuTarget& target) const {
    for (std::size_t i = 0; i < plan_.steps.size(); ++i) {
      if (!sized_.steps[i].skipped) run_step(target, plan_.steps[i], sized_.steps[i].schedule);
    }
    TensorMap outputs;
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
      if (plan_.buffers[i].kind != ir::BufferKind::output) continue;
      const std::string& name = plan_.graph.outputs[plan_.buffers[i].port].name;
      outputs[name] = buffers_[i].result(name);
    }
    return outputs;
  }

 private:
  Fenced place(std::size_t number, const TensorMap& given) const {
    const ir::Node& node = plan_.graph[plan_.buffers[number].node];
    const planner::SizedBuffer& buffer = sized_.buffers[number];
    switch (plan_.buffers[number].kind) {
      case ir::BufferKind::input:
      case ir::BufferKind::weight: return {given.at(node.name), fence_, false};
      case ir::BufferKind::constant:
        return {Tensor::wrap(node.data->data(), node.dtype, buffer.shape), fence_, false};
      default: return {node.dtype, buffer.shape, buffer.strides, fence_, false};
    }
  }

  /// Kernels count on its starting at a cache line. It is filled with NaNs.
  Fenced workspace(std::int64_t bytes) const {
    return {f32, {ir::round_up(bytes, 64) / 4}, {}, fence_, false};
  }

  void run_step(const CpuTarget& target, const ir::Step& step,
                const planner::Schedule& schedule) const {
    const auto code = runtime::find_code(codegen::cpu::code_key(target, *step.kernel, schedule));
    ASSERT_NE(code, nullptr);
    const planner::CpuChoices& choices = *schedule.cpu;
    const Fenced status(Tensor::full(i32, {std::ssize(step.guards)}, 0), fence_, false);
    const Fenced shared = workspace(choices.shared_bytes);
    const Fenced packed = workspace(choices.packed_bytes);
    const Fenced local = workspace(choices.local_bytes);
    std::vector<void*> pointers{status.tensor().data(), shared.tensor().data(),
                                packed.tensor().data()};
    for (const int buffer : step.buffers) pointers.push_back(buffers_[buffer].tensor().data());

    const auto call = [&](codegen::cpu::Entry entry, std::int64_t tasks) {
      entry(pointers.data(), choices.arguments.data(),
            static_cast<std::byte*>(local.tensor().data()), 0, tasks);
    };
    if (choices.packed_bytes > 0) call(code->entries.back(), 1);
    for (int phase = 0; phase < choices.phases; ++phase) call(code->entries[phase], choices.tasks);
    EXPECT_TRUE(status.untouched()) << "a guard tripped";
  }

  const planner::SizedPlan& sized_;
  const ir::Plan& plan_;
  Fence fence_;
  std::vector<Fenced> buffers_;
};

class Fences : public testing::TestWithParam<Scenario> {};
INSTANTIATE_TEST_SUITE_P(, Fences, testing::ValuesIn(scenarios()),
                         testing::PrintToStringParamName());

TEST_P(Fences, KernelsStayWithinEveryPieceOfTheirMemory) {
  CpuTrial trial;
  trial.target = with_small_caches(find_target("host"));
  GetParam().build(trial);
  const Executable& executable = trial.executable();
  for (const SizeValues& sizes : GetParam().runs) {
    TensorMap given = trial.inputs(sizes);
    const Outputs usual = executable(given);
    const auto sized = runtime::ExecutableAccess::engine(executable)
                           .plan_for(runtime::in_port_order(executable.inputs(), given));
    given.merge(trial.graph.weight_values());
    for (const Fence fence : {Fence::after, Fence::before}) {
      const TensorMap outputs = FencedPlan(*sized, given, fence).run(executable.target().cpu);
      for (const auto& [name, expected] : usual) {
        EXPECT_TRUE(same_bits(outputs.at(name), expected)) << name;
      }
    }
  }
}

}  // namespace
}  // namespace andon::test
