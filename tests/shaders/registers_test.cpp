// How kernels pick a subgroup size and a budget of registers, and what they do when they spill.
#include "andon/quantize.hpp"
#include "runtime/vulkan/hardware/architectures.hpp"
#include "tests/shaders/offline.hpp"
#include "tests/shaders/on_device.hpp"

namespace andon::test {
namespace {

Graph row_softmax() {
  Graph graph;
  graph.output("y", softmax(graph.input("x", f32, {4096, 1024}), -1));
  return graph;
}

int subgroup_size_on(const Target& target, const Graph& graph) {
  return OneKernel(graph).shaders(target).front().subgroup_size;
}

codegen::Schedule schedule_when(const Graph& graph, const codegen::SpillCounter& count) {
  return codegen::schedule_step(OneKernel(graph).kernel(), {}, find_target("vulkan-coopmat"),
                                {.count_spills = count})
      .value_or(codegen::Schedule{});
}

std::int64_t sums_in_a_thread(const codegen::Schedule& schedule) {
  return schedule.tiling.micro.m * schedule.tiling.micro.n;
}

TEST(SubgroupSizes, ProductsTakeTheMostRegistersAndRowsTheWidestThatHasEnough) {
  const Target amd = find_target("vulkan-amd-rdna3");
  EXPECT_EQ(subgroup_size_on(amd, product(f16, 2048, 2048, 2048)), 32);
  EXPECT_EQ(subgroup_size_on(amd, row_softmax()), 64);
  Target intel = find_target("vulkan-intel-xe");
  intel.gpu.matrix_shapes = {{8, 8, 16, f16}};
  EXPECT_EQ(subgroup_size_on(intel, product(f16, 2048, 2048, 2048)), 8);
  EXPECT_EQ(subgroup_size_on(intel, row_softmax()), 16);
}

TEST(SubgroupSizes, EmulatedMatricesAreNotUsed) {
  Target target = find_target("vulkan-coopmat");
  const OneKernel kernel(product(f16, 512, 512, 512));
  EXPECT_TRUE(kernel.sized(target).schedule.method.starts_with("cooperative matrix"));
  target.gpu.emulates_matrices = true;
  EXPECT_TRUE(kernel.sized(target).schedule.method.starts_with("plain tiles"));
}

TEST(Spills, AKernelTakesTheFirstScheduleThatHasNone) {
  const Graph graph = product(f32, 4096, 4096, 4096);
  EXPECT_EQ(sums_in_a_thread(schedule_when(graph, {})), 128);
  const auto past = [](std::int64_t most) {
    return [most](const ir::Kernel& /*kernel*/, const codegen::Schedule& schedule) {
      return std::max<std::int64_t>(sums_in_a_thread(schedule) - most, 0);
    };
  };
  EXPECT_EQ(sums_in_a_thread(schedule_when(graph, past(128))), 128);
  EXPECT_EQ(sums_in_a_thread(schedule_when(graph, past(64))), 32);
  EXPECT_EQ(sums_in_a_thread(schedule_when(graph, past(0))), 16) << "the one that spills least";
}

TEST(Spills, TheLastResortLeavesTheMatrixUnits) {
  const auto on_matrices = [](const ir::Kernel& /*kernel*/, const codegen::Schedule& schedule) {
    return std::int64_t{schedule.method.starts_with("cooperative")};
  };
  const codegen::Schedule last = schedule_when(causal_attention(f16, 8, 512, 512, 64), on_matrices);
  EXPECT_TRUE(last.method.starts_with("plain tiles")) << last.method;
}

TEST(Architectures, AreToldApartAndAnUnknownOneGetsFewRegisters) {
  using runtime::vulkan::architecture_of;
  using runtime::vulkan::kIntel;
  const auto meteor_lake = architecture_of({kIntel, 0x7d55, 8});
  EXPECT_TRUE(meteor_lake.emulates_matrices);
  EXPECT_EQ(meteor_lake.thread_registers(32), 32);
  EXPECT_FALSE(architecture_of({kIntel, 0x56a0, 8}).emulates_matrices);
  EXPECT_EQ(architecture_of({kIntel, 0x64a0, 16}).thread_registers(16), 128);
  EXPECT_EQ(architecture_of({runtime::vulkan::kNvidia}).thread_registers(32), 255);
  const ComputeUnit h100{.fragment_steps = {1, 8, 128}};
  EXPECT_TRUE(architecture_of({runtime::vulkan::kNvidia}).unit == h100);
  EXPECT_EQ(architecture_of({0x1234}).thread_registers(32), 64);
}

TEST(NarrowStorage, IsNeededOnlyByKernelsThatUseIt) {
  Target target = find_target("vulkan-plain");
  target.gpu.storage_8bit = target.gpu.storage_16bit = false;
  EXPECT_FALSE(OneKernel(product(f32, 67, 67, 67)).shaders(target).empty());
  EXPECT_TRUE(fails([&] { OneKernel(product(f16, 67, 67, 67)).shaders(target); }, ErrorKind::device,
                    {"matmul", "storageBuffer16BitAccess"}));
}

/// Runs on this device the schedules that a GPU with so many registers would take.
class WithRegisters : public OnChangedTarget {
 protected:
  void run_with(int registers) {
    gpu().software = false;
    gpu().emulates_matrices = gpu().matrix_shapes.empty();  // So that kernels take a share.
    gpu().subgroup_sizes = {{gpu().subgroup_size, registers, gpu().max_workgroup_threads}};
    gpu().unit = find_target("vulkan-intel-xe").gpu.unit;
    gpu().compute_units = 1;
    const auto half = [&](const Shape& shape) { return trial.input(shape, f16); };
    trial.check(matmul(trial.input({250, 70}), trial.input({70, 187})));
    trial.check(matmul(half({131, 48}), half({48, 139})));
    trial.check(matmul(half({3, 200}), half({200, 77})));
    trial.check(matmul(half({1, 512}), transpose(trial.weight({75, 512}, f16))));
    trial.check(attention(half({2, 45, 32}), half({2, 70, 32}), half({2, 70, 32})));
    trial.check(attention(half({2, 3, 32}), half({2, 300, 32}), half({2, 300, 32})));
    const Tensor blocks = quantize(random_tensor(f32, {75, 512}, 1), "q4_0");
    trial.check(matmul(trial.input({1, 512}), transpose(trial.graph.weight("blocks", blocks))));
    trial.check(softmax(trial.input({5, 3000}), -1));
    trial.run();
  }
};
ANDON_ON_PATHS(WithRegisters, vulkan_paths());

TEST_P(WithRegisters, Of32KernelsAreRight) { run_with(32); }
TEST_P(WithRegisters, Of128KernelsAreRight) { run_with(128); }

}  // namespace
}  // namespace andon::test
