// What a new length asks of the device.
#include "tests/support/decoder.hpp"
#include "tests/vulkan/fixture.hpp"

namespace andon::test {
namespace {

class Lengths : public OnDevice {};
ANDON_ON_PATHS(Lengths, plain_vulkan_path());

TEST_P(Lengths, AfterPrepareATokenIsOneSubmitAndNothingElse) {
  const Decoder decoder{.capacity = 1100};
  const Graph graph = decoder.graph();
  const Executable model = compile(graph, path().options());
  std::vector<Tensor> inputs = decoder.inputs("vulkan");
  for (const int cache : {1, 2}) {
    inputs[cache].copy_from(random_tensor(f32, inputs[cache].shape(), cache));
  }
  Tensor y = Tensor::empty(f32, {1, Decoder::kWidth});
  model.prepare({{"seq", {1, 1}}, {"past", {0, 1099}}});

  const int index = device();
  const auto before = runtime::vulkan::activity(index);
  const std::int64_t compiled = statistics().kernels_compiled;
  std::int64_t calls = 0;
  for (std::int64_t past = 0; past < 1100; past += full_run() ? 1 : 13, ++calls) {
    model.run(inputs, {&y, 1}, {{"past", past}});
  }
  model.run(inputs, {&y, 1}, {{"past", 1099}});
  const auto after = runtime::vulkan::activity(index);
  EXPECT_EQ(after.submits, before.submits + calls + 1);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.recordings, before.recordings);
  EXPECT_EQ(after.pipelines, before.pipelines);
  EXPECT_EQ(statistics().kernels_compiled, compiled);

  const TensorMap last{
      {"x", inputs[0]}, {"keys0", inputs[1].to("cpu")}, {"values0", inputs[2].to("cpu")}};
  EXPECT_TRUE(
      matches(y, reference_outputs(graph, last, {.sizes = {{"past", 1099}}}).at("y"), 1e-4));
}

TEST_P(Lengths, AGridThatChangesIsRecordedOnceMore) {
  const Executable executable = compile(increment_graph(), path().options());
  EXPECT_TRUE(increments(executable, 4000));
  EXPECT_TRUE(increments(executable, 1000));
  const int index = device();
  const auto before = runtime::vulkan::activity(index);
  for (const std::int64_t size : {1500, 4096, 4000, 2049, 1001, 3333}) {
    EXPECT_TRUE(increments(executable, size)) << size;
  }
  EXPECT_EQ(runtime::vulkan::activity(index).recordings, before.recordings);
  EXPECT_EQ(runtime::vulkan::activity(index).allocations, before.allocations);
}

}  // namespace
}  // namespace andon::test
