// Sanitizers can't see generated code, and `run_fenced` can fence only the caller's tensors. Here
// the scratch, the workspaces, the packed weights and the status words meet unreadable pages too.
#include "engine/engine.hpp"
#include "runtime/cpu/loader.hpp"
#include "support/checked.hpp"
#include "tests/cpu/scenarios.hpp"

namespace andon::test {
namespace {

/// Calls a plan's kernels as the runtime does, but with each piece of memory on pages of its own.
class FencedPlan {
 public:
  FencedPlan(const codegen::Compiled& compiled, const TensorMap& given, Fence fence)
      : module_(*compiled.module), sized_(*compiled.sized), plan_(*sized_.plan), fence_(fence) {
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) buffers_.push_back(place(i, given));
  }

  TensorMap run() const {
    for (const ir::Dispatch& dispatch : module_.dispatches) run_dispatch(dispatch);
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
    const codegen::SizedBuffer& buffer = sized_.buffers[number];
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
    return {f32, {round_up(bytes, 64) / 4}, {}, fence_, false};
  }

  void run_dispatch(const ir::Dispatch& dispatch) const {
    const auto code = runtime::load_code(*dispatch.code);
    const auto& work = std::get<ir::CpuWork>(dispatch.work);
    const Fenced status(Tensor::full(i32, {dispatch.status_words}, 0), fence_, false);
    const Fenced shared = workspace(work.shared_bytes);
    const Fenced packed = workspace(work.packing ? work.packing->bytes : 0);
    const Fenced local = workspace(work.local_bytes);
    std::vector<void*> pointers{status.tensor().data(), shared.tensor().data(),
                                packed.tensor().data()};
    for (const ir::BufferUse& use : dispatch.buffers) {
      pointers.push_back(buffers_[use.buffer].tensor().data());
    }

    const auto call = [&](ir::cpu_abi::Entry entry, std::int64_t tasks) {
      entry(pointers.data(), dispatch.arguments.data(),
            static_cast<std::byte*>(local.tensor().data()), 0, tasks);
    };
    if (work.packing) call(code->pack, 1);
    for (const ir::cpu_abi::Entry phase : code->phases) call(phase, work.tasks);
    EXPECT_TRUE(status.untouched()) << "a guard tripped";
  }

  const ir::Module& module_;
  const codegen::SizedPlan& sized_;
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
    const auto compiled = engine::ExecutableAccess::engine(executable)
                              .compiled_for(engine::in_port_order(executable.inputs(), given));
    given.merge(weights_for(*compiled.sized->plan, trial));
    for (const Fence fence : {Fence::after, Fence::before}) {
      const TensorMap outputs = FencedPlan(compiled, given, fence).run();
      for (const auto& [name, expected] : usual) {
        EXPECT_TRUE(same_bits(outputs.at(name), expected)) << name;
      }
    }
  }
}

}  // namespace
}  // namespace andon::test
