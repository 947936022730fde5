// Limits of the device, failures of the driver, and its absence.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "andon/log.hpp"
#include "runtime/vulkan/probes.hpp"
#include "tests/vulkan/fixture.hpp"

namespace andon::test {
namespace {

using runtime::vulkan::Fault;
using runtime::vulkan::inject_fault;

class Faults : public OnDevice {};
ANDON_ON_PATHS(Faults, plain_vulkan_path());

bool cpu_works() { return increments(compile(increment_graph(), {.device = "cpu"})); }

TEST_P(Faults, TheBindingRangeDoesNotLimitATensor) {
  Target target = path().resolve();
  target.gpu.max_binding_bytes = 1 << 20;
  EXPECT_TRUE(increments(compile(increment_graph(), target, path().options()), 1 << 20));
}

TEST_P(Faults, WhatOutgrowsAnAllocationIsRefusedByName) {
  Target target = path().resolve();
  target.gpu.max_allocation_bytes = 4096;
  const auto refuses = [&](const Graph& graph, const TensorMap& inputs, const std::string& what) {
    return fails([&] { compile(graph, target, path().options())(inputs); }, ErrorKind::limit,
                 {what, "max_allocation_bytes", "4096"});
  };
  EXPECT_TRUE(refuses(increment_graph(), {{"x", Tensor::full(f32, {1025}, 0)}}, "input"));
  EXPECT_TRUE(increments(compile(increment_graph(), target, path().options()), 1024));

  Graph weighted;
  weighted.output("y", sum(weighted.weight("table", random_tensor(f32, {2000}, 1))));
  EXPECT_TRUE(refuses(weighted, {}, "weight 'table'"));

  Graph scratchy;
  const Value x = scratchy.input("x", f32, {64, 1});
  scratchy.output("y", max(cumsum(x * transpose(x), 1), 0));
  EXPECT_TRUE(refuses(scratchy, {{"x", Tensor::full(f32, {64, 1}, 1)}}, "scratch"));
}

TEST_P(Faults, ATensorPastTheDevicesOwnLimitIsRefusedByName) {
  const std::int64_t limit = path().resolve().gpu.max_allocation_bytes;
  if (limit >= std::int64_t{1} << 43) GTEST_SKIP() << "the device states no practical limit";
  EXPECT_TRUE(fails([&] { Tensor::empty(boolean, {limit + 1}, "vulkan"); }, ErrorKind::limit,
                    {"maxMemoryAllocationSize"}));
}

TEST_P(Faults, RunningOutOfMemoryAtAnyAllocationLeavesAllUsable) {
  Graph graph;
  const Value x = graph.input("x", f32, {4, 8}) * graph.weight("w", Tensor::full(f32, {8}, 2));
  graph.output("y", sum(x - mean(x, 0, keepdims) * 0.5, 1));
  const TensorMap inputs{{"x", Tensor::full(f32, {4, 8}, 1)}};
  const Executable keeps_the_pipelines = compile(graph, path().options());
  keeps_the_pipelines(inputs);
  const int index = device();
  const std::int64_t live_bytes = activity().live_bytes;

  int failures = 0;
  for (;; ++failures) {
    std::optional<Executable> executable;
    const auto call = [&] {
      if (!executable) executable = compile(graph, path().options());
      return (*executable)(inputs)["y"];
    };
    inject_fault(index, Fault::out_of_memory, failures);
    const bool failed = fails(call, ErrorKind::out_of_memory, {"device memory", "bytes"});
    inject_fault(index, Fault::none);
    EXPECT_TRUE(matches(call(), Tensor::full(f32, {4}, 8))) << "after failure " << failures;
    if (!failed) break;
  }
  EXPECT_GE(failures, 7) << "weight, status, arguments, input, output, arena and staging";
  EXPECT_EQ(activity().live_bytes, live_bytes);
  EXPECT_TRUE(cpu_works());
}

TEST_P(Faults, ALostDeviceIsAnErrorAndCanBeOpenedAgain) {
  for (const Fault fault : {Fault::lost_at_submit, Fault::lost_at_wait}) {
    const Executable executable = compile(increment_graph(), path().options());
    const Tensor resident = Tensor::full(f32, {100}, 2).to("vulkan");
    EXPECT_TRUE(increments(executable));
    inject_fault(device(), fault);
    for (int call = 0; call < 2; ++call) {
      EXPECT_TRUE(fails([&] { executable({{"x", Tensor::full(f32, {100}, 2)}}); },
                        ErrorKind::device, {"lost"}));
    }
    EXPECT_TRUE(fails([&] { resident.to("cpu"); }, ErrorKind::device, {"lost"}));
    EXPECT_TRUE(cpu_works());

    const Executable fresh = compile(increment_graph(), path().options());
    EXPECT_TRUE(increments(fresh));
    EXPECT_TRUE(fails([&] { fresh({{"x", resident}}); }, ErrorKind::device, {"lost"}));
  }
}

TEST_P(Faults, ALossInTheMiddleOfALongCopyIsAnError) {
  const Tensor large = Tensor::full(f32, {3 << 20}, 1);
  for (const Fault fault : {Fault::lost_at_submit, Fault::lost_at_wait}) {
    inject_fault(device(), fault, 1);
    EXPECT_TRUE(fails([&] { large.to("vulkan"); }, ErrorKind::device, {"lost"}));
  }
}

TEST_P(Faults, ADeviceInheritedOverAForkIsAnError) {
  std::optional<Executable> executable = compile(increment_graph(), path().options());
  std::optional<Tensor> resident = Tensor::full(f32, {100}, 2).to("vulkan");
  ASSERT_TRUE(increments(*executable));

  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    const std::vector<std::string> words{"fork"};
    for (const std::int64_t size : {100, 5}) {  // With a launch ready, and without.
      EXPECT_TRUE(fails([&] { (*executable)({{"x", Tensor::full(f32, {size}, 2)}}); },
                        ErrorKind::device, words));
    }
    EXPECT_TRUE(fails([&] { resident->to("cpu"); }, ErrorKind::device, words));
    EXPECT_TRUE(
        fails([&] { compile(increment_graph(), path().options()); }, ErrorKind::device, words));
    executable.reset();
    resident.reset();
    const Executable automatic = compile(increment_graph());
    EXPECT_EQ(automatic.device(), "cpu");
    EXPECT_TRUE(increments(automatic));
    _exit(HasFailure() ? 1 : 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(increments(*executable)) << "the child's releases must not reach the parent";
}

// Made before the driver is loaded, and so destroyed after the driver's own exit handlers.
std::optional<Executable> lasting_executable;
Tensor lasting_tensor;

TEST_P(Faults, StaticObjectsMayOutliveTheDriver) {
  if (!in_new_process()) return run_in_new_process();
  lasting_executable = compile(increment_graph(), path().options());
  lasting_tensor = Tensor::full(f32, {100}, 2).to("vulkan");
  EXPECT_TRUE(increments(*lasting_executable));
}

void expect_only_the_cpu(const std::string& reason) {
  const Executable automatic = compile(increment_graph());
  EXPECT_EQ(automatic.device(), "cpu");
  EXPECT_TRUE(increments(automatic));
  EXPECT_TRUE(
      fails([] { compile(increment_graph(), {.device = "vulkan"}); }, ErrorKind::device, {reason}));
  EXPECT_TRUE(fails([] { Tensor::empty(f32, {1}, "vulkan:0"); }, ErrorKind::device, {reason}));
  EXPECT_EQ(devices().size(), 2U);
}

TEST(NoVulkan, WithoutADriverAutoRunsOnTheCpu) {
  if (in_new_process()) return expect_only_the_cpu("no Vulkan");
  const TemporaryFolder empty;
  const ScopedEnvironment drivers("VK_DRIVER_FILES", empty.path() + "/none.json");
  run_in_new_process();
}

TEST(NoVulkan, WithoutALoaderAutoRunsOnTheCpu) {
  if (in_new_process()) return expect_only_the_cpu("no Vulkan loader");
  const TemporaryFolder empty;
  const ScopedEnvironment loader("ANDON_VULKAN_LOADER", empty.path() + "/libvulkan.so.1");
  run_in_new_process();
}

}  // namespace
}  // namespace andon::test
