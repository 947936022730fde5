#include <algorithm>
#include <cstring>
#include <thread>

#include "codegen/pipeline.hpp"
#include "engine/engine.hpp"
#include "tests/vulkan/fixture.hpp"

namespace andon::test {
namespace {

class Runtime : public OnDevice {};
ANDON_ON_PATHS(Runtime, plain_vulkan_path());

Tensor counting(std::int64_t size) {
  Tensor tensor = Tensor::empty(i32, {size});
  auto* data = static_cast<std::int32_t*>(tensor.data());
  for (std::int32_t i = 0; i < size; ++i) data[i] = i;
  return tensor;
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  const auto bytes = static_cast<std::size_t>(a.size() * size_of(a.dtype()));
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), bytes) == 0;
}

/// Two kernels, with scratch between them.
Value centred_columns_summed(const Value& x) { return sum(x - mean(x, 0, keepdims) * 0.5, 1); }

TEST_P(Runtime, DescribesTheDevice) {
  const auto all = devices();
  const auto info = std::ranges::find(all, "vulkan:" + std::to_string(device()), &DeviceInfo::id);
  ASSERT_NE(info, all.end());
  EXPECT_EQ(info->unusable, "");
  EXPECT_NE(info->driver, "");
  // The least that Vulkan allows.
  const GpuTarget& gpu = info->target.gpu;
  EXPECT_GE(gpu.max_workgroup_threads, 128);
  EXPECT_GE(gpu.shared_bytes, 16 << 10);
  EXPECT_GE(gpu.max_workgroups[2], 65535);
  EXPECT_GE(gpu.max_allocation_bytes, 1 << 30);
}

TEST_P(Runtime, ValidationLayersAreLoadedInCi) {
  if (!in_ci()) GTEST_SKIP() << "only CI must have them";
  EXPECT_TRUE(runtime::vulkan::validation_active());
}

TEST_P(Runtime, TensorsOfAnySizeComeBackUnchanged) {
  for (const std::int64_t size : {0, 1, 1000, (1 << 20) + 1, (3 << 20) + 77}) {
    const Tensor host = counting(size);
    EXPECT_TRUE(same_bytes(host.to("vulkan").to("cpu"), host)) << size;
  }
}

TEST_P(Runtime, CopiesBetweenOverlappingViews) {
  const Tensor whole = counting(6).to("vulkan");
  whole.view({4}, {}, 2).copy_from(whole.view({4}));
  EXPECT_EQ(whole.to("cpu").to_integers(), (std::vector<std::int64_t>{0, 1, 0, 1, 2, 3}));
}

TEST_P(Runtime, StagesSmallAndLargeHostTensorsInOneCall) {
  Graph graph;
  const Value large = graph.input("large", i32, {"n"});
  const Value small = graph.input("small", i32, {3});
  graph.output("large_out", large + sum(small));
  graph.output("small_out", small * 2);
  const Executable executable = compile(graph, path().options());
  for (const std::int64_t size : {10, 3 << 19, 7}) {
    const Outputs outputs = executable({{"large", counting(size)}, {"small", counting(3)}});
    EXPECT_TRUE(same_bytes(outputs["large_out"], counting(size + 3).view({size}, {}, 3))) << size;
    EXPECT_EQ(outputs["small_out"].to_integers(), (std::vector<std::int64_t>{0, 2, 4}));
  }
}

TEST_P(Runtime, ARepeatedCallIsOneSubmitAndAllocatesAndRecordsNothing) {
  Graph graph;
  graph.output("y", centred_columns_summed(graph.input("x", f32, {4, 8})));
  const Executable executable = compile(graph, path().options());
  std::vector<std::array<Tensor, 2>> calls;
  for (const double value : {1, 2, 3}) {
    calls.push_back(
        {Tensor::full(f32, {4, 8}, value).to("vulkan"), Tensor::empty(f32, {4}, "vulkan")});
  }
  const auto run = [&](std::array<Tensor, 2>& call) {
    executable.run({&call[0], 1}, {&call[1], 1});
  };
  const int index = device();
  run(calls[0]);
  const auto before = runtime::vulkan::activity(index);
  run(calls[1]);
  run(calls[2]);
  const auto after = runtime::vulkan::activity(index);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.recordings, before.recordings);
  EXPECT_EQ(after.submits, before.submits + 2);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const double sum = 4.0 * static_cast<double>(i + 1);
    EXPECT_TRUE(matches(calls[i][1].to("cpu"), Tensor::full(f32, {4}, sum)));
  }
}

TEST_P(Runtime, HostTensorsTravelInTheSameSubmitThroughReusedMemory) {
  const Executable executable = compile(increment_graph(), path().options());
  const int index = device();
  EXPECT_TRUE(increments(executable));
  const auto before = runtime::vulkan::activity(index);
  EXPECT_TRUE(increments(executable));
  const auto after = runtime::vulkan::activity(index);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.submits, before.submits + 1);
}

TEST_P(Runtime, UploadsWeightsAndConstantsOnceForAllSizes) {
  Graph graph;
  const Value weight = graph.weight("w", random_tensor(f32, {64}, 1));
  graph.output(
      "y", graph.input("x", f32, {"n", 64}) * weight + graph.constant(random_tensor(f32, {64}, 2)));
  const Executable executable = compile(graph, path().options());
  const Tensor x = Tensor::full(f32, {3, 64}, 1).to("vulkan");
  const std::int64_t before = activity().uploaded_bytes;
  for (const std::int64_t rows : {1, 2, 3}) executable({{"x", x.view({rows, 64})}});
  EXPECT_EQ(activity().uploaded_bytes - before, 2 * 64 * 4);
}

TEST_P(Runtime, ReadsAWeightThatIsAlreadyOnTheDeviceAtAnyAddress) {
  Graph graph;
  graph.output("y", graph.input("x", i32, {8}) + graph.weight("w", i32, {8}));
  for (const std::int64_t offset : {0, 1}) {
    const Tensor weight = counting(9).to("vulkan").view({8}, {}, offset);
    const Executable executable = compile(graph, path().options(), {{"w", weight}});
    EXPECT_TRUE(matches(executable({{"x", Tensor::full(i32, {8}, 0)}})["y"].to("cpu"),
                        counting(9).view({8}, {}, offset)));
  }
}

TEST_P(Runtime, ExecutablesSharePipelinesAndFreeAllOnRelease) {
  Graph graph;
  graph.output(
      "y", softmax(graph.input("x", f32, {3, 19}) * graph.weight("w", Tensor::full(f32, {19}, 2))));
  const auto use = [&] {
    const Executable executable = compile(graph, path().options());
    executable({{"x", Tensor::full(f32, {3, 19}, 1)}});
    return executable;
  };
  use();  // The device's own staging memory now exists.
  const auto start = activity();
  {
    const Executable first = use();
    const Executable second = use();
    EXPECT_EQ(activity().pipelines, start.pipelines + 1);
    EXPECT_GT(activity().live_bytes, start.live_bytes);
  }
  EXPECT_EQ(activity().live_bytes, start.live_bytes);

  const std::int64_t compiled = statistics().kernels_compiled;
  use();
  EXPECT_EQ(activity().pipelines, start.pipelines + 2) << "the pipeline was freed";
  EXPECT_EQ(statistics().kernels_compiled, compiled) << "its SPIR-V came from the disk";
}

TEST_P(Runtime, TimesTheCallAndEachKernelOnTheDevice) {
  Graph graph;
  graph.output("y", centred_columns_summed(graph.input("x", f32, {256, 256})));
  const Profile times =
      profile(compile(graph, path().options()), {{"x", Tensor::full(f32, {256, 256}, 1)}},
              {.min_seconds = 0, .min_calls = 2, .ceiling = false});
  EXPECT_GT(times.device_seconds, 0);
  ASSERT_EQ(times.kernels.size(), 2U);
  for (const KernelTime& kernel : times.kernels) EXPECT_GT(kernel.seconds, 0);
}

TEST_P(Runtime, ManyThreadsCallOneExecutable) {
  Graph graph;
  graph.output("y", centred_columns_summed(graph.input("x", f32, {"n", 8})));
  const Executable executable = compile(graph, path().options());
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int t = 0; t < 6; ++t) {
    threads.emplace_back([&, t] {
      for (int call = 0; call < 20; ++call) {
        const std::int64_t rows = std::int64_t{1} << (call % 3);
        const Tensor x = Tensor::full(f32, {rows, 8}, t).to(t % 2 == 0 ? "cpu" : "vulkan");
        EXPECT_TRUE(
            matches(executable({{"x", x}})["y"].to("cpu"), Tensor::full(f32, {rows}, 4 * t)));
      }
    });
  }
}

ir::Module module_of(const Graph& graph, const Path& path) {
  codegen::Compiler compiler(*ir::GraphAccess::graph(graph), path.options(GuardMode::off),
                             path.resolve(), codegen::uncached_code(path.resolve()));
  return *compiler.compile({}, {}).module;
}

std::vector<bool> barriers(ir::Module module) {
  codegen::place_barriers(module);
  std::vector<bool> waits;
  for (const ir::Dispatch& dispatch : module.dispatches) waits.push_back(dispatch.waits);
  return waits;
}

TEST_P(Runtime, OnlyDependentKernelsWaitForEachOther) {
  Graph graph;
  const Value a = sum(graph.input("a", f32, {4, 8}), 0);
  const Value b = max(graph.input("b", f32, {5, 6}), 0);
  graph.output("y", reshape(a, {8, 1}) + b);
  EXPECT_EQ(barriers(module_of(graph, path())), (std::vector{false, false, true}));
}

TEST_P(Runtime, UnrelatedKernelsWaitWhenTheyShareArenaMemory) {
  Graph graph;
  graph.output("y", centred_columns_summed(graph.input("a", f32, {4, 8})));
  graph.output("z", centred_columns_summed(graph.input("b", f32, {5, 6})));
  ir::Module module = module_of(graph, path());
  ASSERT_EQ(module.dispatches.size(), 4U);
  const auto count_with_spacing = [&](std::int64_t spacing) {
    std::int64_t offset = 0;
    for (ir::ModuleBuffer& buffer : module.buffers) buffer.offset = offset += spacing;
    return std::ranges::count(barriers(module), true);
  };
  const auto apart = count_with_spacing(256);
  EXPECT_EQ(count_with_spacing(0), apart + 1);

  for (ir::Dispatch& dispatch : module.dispatches) dispatch.workspace_bytes = 16;
  EXPECT_EQ(count_with_spacing(256), 3) << "all four share a workspace";
}

}  // namespace
}  // namespace andon::test
