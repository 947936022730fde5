// A child that is forked while another thread is inside Andon.
#include <chrono>
#include <latch>
#include <thread>

#include "andon/interrupt.hpp"
#include "andon/op_table.hpp"
#include "tests/host/process.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class ForkedChild : public testing::Test {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "a sanitizer's allocator may stay locked in the child";
  }
};

Executable column_sums(int threads) {
  Graph graph;
  graph.output("y", sum(graph.input("x", f32, {"n", 3}), 0));
  return compile(graph, {.device = "cpu", .threads = threads});
}

bool sums_rows(const Executable& executable, int rows) {
  return executable({{"x", Tensor::full(f32, {rows, 3}, 1)}})["y"].at({2}) == rows;
}

TEST_F(ForkedChild, CompilesForAnExecutableThatWasCompiling) {
  const Executable executable = column_sums(2);
  std::latch compiling(1);
  std::latch forked(1);
  const std::jthread caller([&] {
    bool first = true;
    const InterruptScope pause([&] {
      if (std::exchange(first, false)) compiling.count_down();
      forked.wait();
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // Until the check is due.
    EXPECT_TRUE(sums_rows(executable, 5));
  });
  compiling.wait();
  EXPECT_TRUE(holds_in_a_child([&] { return sums_rows(executable, 700); }));
  forked.count_down();
}

TEST_F(ForkedChild, CallsAnExecutableThatOthersWereCallingAtNewAndKnownSizes) {
  const Executable executable = column_sums(2);
  const auto call_until_stopped = [&](const std::stop_token& stop, int sizes) {
    for (int i = 0; !stop.stop_requested(); ++i) ASSERT_TRUE(sums_rows(executable, 1 + i % sizes));
  };
  const std::jthread known(call_until_stopped, 1);
  const std::jthread fresh(call_until_stopped, 3000);
  for (int round = 0; round < 30; ++round) {
    ASSERT_TRUE(holds_in_a_child([&] { return sums_rows(executable, 3001 + round); }));
  }
}

TEST_F(ForkedChild, UsesAStaticThatWasBeingInitialised) {
  if (!in_new_process()) return run_in_new_process();
  // Each round starts from this process, in which the table of ops has not been built.
  for (int round = 0; round < 200; ++round) {
    ASSERT_TRUE(holds_in_a_child([&] {
      const std::jthread first_use([] { op_table(); });
      std::this_thread::sleep_for(std::chrono::microseconds(round % 40 * 10));
      return holds_in_a_child([] { return !op_table().empty(); });
    }));
  }
}

}  // namespace
}  // namespace andon::test
