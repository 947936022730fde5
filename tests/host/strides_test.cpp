// Outputs whose axes interleave in memory.
#include <random>
#include <set>

#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class InterleavedOutput : public OnPath {};
ANDON_ON_PATHS(InterleavedOutput, one_path_a_backend());

TEST_P(InterleavedOutput, IsRefusedOnlyIfTwoElementsCollide) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {"a", "b", "c"}) + 1);
  const Executable executable = compile(graph, path().options());
  const Tensor x = tabulate(f32, {2, 3, 4}, [](auto i) { return i; });
  std::mt19937 random(1);  // NOLINT(cert-msc*): the test must repeat.
  std::set<bool> outcomes;
  for (int round = 0; round < 200; ++round) {
    Dims strides(3);
    for (std::int64_t& stride : strides) stride = static_cast<std::int64_t>(random() % 31) - 15;
    constexpr std::int64_t kMiddle = 100;
    std::vector<float> expected(2 * kMiddle);
    bool distinct = true;
    for (int i = 0; i < 24; ++i) {
      float& element =
          expected[kMiddle + i / 12 * strides[0] + i / 4 % 3 * strides[1] + i % 4 * strides[2]];
      distinct = distinct && element == 0;
      element = static_cast<float>(i + 1);
    }
    outcomes.insert(distinct);
    const Tensor memory = Tensor::full(f32, {2 * kMiddle}, 0).to(executable.device());
    const auto call = [&] {
      executable({{"x", x}}, {{"y", memory.view(x.shape(), strides, kMiddle)}});
    };
    if (distinct) {
      call();
      ASSERT_EQ(memory.to_floats(), expected) << testing::PrintToString(strides);
    } else {
      ASSERT_TRUE(fails(call, ErrorKind::input, {"in one place"}))
          << testing::PrintToString(strides);
    }
  }
  EXPECT_EQ(outcomes.size(), 2U);
}

}  // namespace
}  // namespace andon::test
