// Copies to and from strided tensors on a device.
#include <thread>

#include "andon/memory.hpp"
#include "tests/vulkan/fixture.hpp"

namespace andon::test {
namespace {

class StridedCopy : public OnDevice {};
ANDON_ON_PATHS(StridedCopy, plain_vulkan_path());

TEST_P(StridedCopy, UploadsOnlyItsOwnElements) {
  const Tensor matrix = Tensor::full(f32, {5000, 80}, 0).to("vulkan");
  const Tensor column = matrix.view({5000}, {80}, 3);
  const Tensor values = random_tensor(f32, {5000}, 1);
  const std::int64_t before = activity().uploaded_bytes;
  column.copy_from(values);
  EXPECT_EQ(activity().uploaded_bytes - before, 5000 * 4);
  EXPECT_TRUE(same_bits(column.to("cpu"), values));
  const Tensor expected = Tensor::full(f32, {5000, 80}, 0);
  expected.view({5000}, {80}, 3).copy_from(values);
  EXPECT_TRUE(same_bits(matrix.to("cpu"), expected));
}

TEST_P(StridedCopy, OfAReinterpretedBlockIsCounted) {
  reset_peak_memory("vulkan");
  const MemoryUse before = memory_use("vulkan");
  const Tensor block = Tensor::empty(u8, {4096}, "vulkan");
  reinterpret(block, f32).view({2}, {}, 64).copy_from(Tensor::from({1, -2}, {2}));
  EXPECT_EQ(reinterpret(block.view({8}, {}, 256), i32).to_integers(),
            (std::vector<std::int64_t>{0x3f800000, -0x40000000}));
  const MemoryUse after = memory_use("vulkan");
  EXPECT_EQ(after.uploaded_bytes - before.uploaded_bytes, 8);
  EXPECT_EQ(after.downloaded_bytes - before.downloaded_bytes, 8);
  EXPECT_GE(after.peak_bytes, before.bytes + 4096);
  EXPECT_TRUE(fails([&] { reinterpret(block.view({8}, {}, 2), f32); }, ErrorKind::input,
                    {"multiples of 4"}));
  EXPECT_TRUE(fails([] { memory_use("cpu"); }, ErrorKind::input, {"Vulkan"}));
}

TEST_P(StridedCopy, OfRowsStaysOnTheDevice) {
  const Tensor cache = Tensor::full(f16, {4, 10, 8}, 0).to("vulkan");
  const Tensor rows = random_tensor(f16, {4, 2, 8}, 1).to("vulkan");
  const Tensor slot = cache.view({4, 2, 8}, {80, 8, 1}, 24);
  const std::int64_t before = activity().uploaded_bytes;
  slot.copy_from(rows);
  EXPECT_EQ(activity().uploaded_bytes, before);
  EXPECT_TRUE(same_bits(slot.to("cpu"), rows.to("cpu")));
}

TEST_P(StridedCopy, LetsThreadsWriteInterleavedViews) {
  const Tensor pairs = Tensor::full(i32, {64, 2}, 0).to("vulkan");
  const auto count_up = [&](int column) {
    const Tensor own = pairs.view({64}, {2}, column);
    for (int round = 1; round <= 50; ++round) {
      own.copy_from(Tensor::full(i32, {64}, round));
      ASSERT_TRUE(same_bits(own.to("cpu"), Tensor::full(i32, {64}, round)));
    }
  };
  const std::jthread other(count_up, 1);
  count_up(0);
}

TEST_P(StridedCopy, ReadsAndWritesViewsThatRepeatElements) {
  const Tensor row = Tensor::full(f32, {3}, 0).to("vulkan");
  const Tensor repeated = row.view({2, 3}, {0, 1});
  repeated.copy_from(Tensor::from({1, 2, 3, 4, 5, 6}, {2, 3}));
  EXPECT_EQ(repeated.to_floats(), (std::vector<float>{4, 5, 6, 4, 5, 6}));
  EXPECT_EQ(repeated.contiguous().to_floats(), repeated.to_floats());
}

}  // namespace
}  // namespace andon::test
