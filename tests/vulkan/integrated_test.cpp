// What slow and integrated GPUs need: long calls in several submissions, and no staging copies.
#include "runtime/vulkan/hardware/long_calls.hpp"
#include "tests/vulkan/fixture.hpp"

namespace andon::test {
namespace {

class LongCall : public OnDevice {
 protected:
  /// Products, a reduction and a sort, so that kernels have several passes and depend on each
  /// other.
  Executable chain(std::int64_t most_clocks) const {
    Graph graph;
    const Value x = graph.input("x", f32, {"n", 96});
    graph.output("y", sort(matmul(softmax(matmul(x, transpose(x)), -1), x)));
    Target target = path().resolve();
    target.gpu.max_submission_clocks = most_clocks;
    target.gpu.compute_units = 2;
    target.gpu.max_workgroups = {5, 4, 65535};
    return compile(graph, target, {.device = "vulkan"});
  }

  static std::int64_t submissions_of(const Executable& executable, const Tensor& x) {
    executable({{"x", x}});
    const std::int64_t before = activity().submits;
    executable({{"x", x}});
    return activity().submits - before;
  }
};
ANDON_ON_PATHS(LongCall, plain_vulkan_path());

TEST_P(LongCall, IsSplitByItsSizesAndGivesTheSameBits) {
  const Executable whole = chain(0);
  const Executable split = chain(40'000);
  for (const std::int64_t n : {300, 4, 290, 300}) {
    const Tensor x = random_tensor(f32, {n, 96}, n);
    EXPECT_TRUE(same_bits(split({{"x", x}})["y"].to("cpu"), whole({{"x", x}})["y"].to("cpu")));
  }
  const Tensor large = random_tensor(f32, {300, 96}, 1).to("vulkan");
  EXPECT_EQ(submissions_of(whole, large), 1);
  EXPECT_GT(submissions_of(split, large), 8) << "more than it has kernels";
  EXPECT_EQ(submissions_of(split, random_tensor(f32, {4, 96}, 1).to("vulkan")), 1);
}

TEST_P(LongCall, IsRecordedOnceAndCanBeTimed) {
  const Executable split = chain(40'000);
  const TensorMap inputs{{"x", random_tensor(f32, {200, 96}, 1).to("vulkan")}};
  split(inputs);
  const std::int64_t before = activity().recordings;
  split(inputs);
  EXPECT_EQ(activity().recordings, before);
  const Profile timed =
      profile(split, inputs, {.min_seconds = 0, .min_calls = 1, .ceiling = false});
  EXPECT_EQ(timed.kernels.size(), timed.plan.kernels.size());
}

TEST(CallSplitter, GivesEachWorkgroupOnceAndKeepsEachSubmissionWithinTheLimit) {
  const ir::Grid grid{.waits = true, .groups = {7, 5, 3}, .first = 10, .end = 111};
  ir::Module module;
  module.dispatches.push_back({.work = ir::VulkanWork{{grid}, 1010}});
  const runtime::vulkan::CallSplitter splitter(module, 400);
  EXPECT_TRUE(splitter.is_long({}));
  EXPECT_FALSE(runtime::vulkan::CallSplitter(module, 1010).is_long({}));
  std::int64_t next = grid.first;
  for (const auto& pieces : splitter.split({})) {
    const std::int64_t start = next;
    for (const auto& [dispatch, piece] : pieces) {
      EXPECT_EQ(piece.first, next);
      EXPECT_EQ(piece.waits, next == grid.first);
      EXPECT_GE(piece.groups[0] * piece.groups[1] * piece.groups[2], piece.end - piece.first);
      EXPECT_TRUE(std::ranges::equal(piece.groups, grid.groups, std::less_equal()));
      next = piece.end;
    }
    EXPECT_LE(next - start, 40);
  }
  EXPECT_EQ(next, grid.end);
}

class SharedHostMemory : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    if (!path().resolve().gpu.software) GTEST_SKIP() << "only a software device has the choice";
    runtime::vulkan::set_maps_memory(device(), true);
    mapped_ = true;
  }
  void TearDown() override {
    if (mapped_) runtime::vulkan::set_maps_memory(device(), false);
    OnDevice::TearDown();
  }

 private:
  bool mapped_ = false;
};
ANDON_ON_PATHS(SharedHostMemory, plain_vulkan_path());

TEST_P(SharedHostMemory, TensorsAreCopiedWithNoSubmissionAndNoStagingMemory) {
  const Tensor values = random_tensor(f32, {3 << 20}, 1);
  const int index = device();
  const runtime::vulkan::Activity before = runtime::vulkan::activity(index);
  EXPECT_TRUE(same_bits(values.to("vulkan").to("cpu"), values));
  const runtime::vulkan::Activity after = runtime::vulkan::activity(index);
  EXPECT_EQ(after.submits, before.submits);
  EXPECT_EQ(after.allocations, before.allocations + 1);
}

TEST_P(SharedHostMemory, ACallOnHostTensorsOfAnySizeIsOneSubmission) {
  const Executable executable = compile(increment_graph(), path().options());
  for (const std::int64_t size : {100, 2 << 20, 7}) {
    const std::int64_t before = activity().submits;
    EXPECT_TRUE(increments(executable, size));
    EXPECT_EQ(activity().submits, before + 1);
  }
}

}  // namespace
}  // namespace andon::test
