#include "andon/interrupt.hpp"

#include <chrono>
#include <latch>
#include <thread>

#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

struct Stop {};

/// Runs `work` in a scope whose check is due at the first chance.
void with_check(const std::function<void()>& check, const std::function<void()>& work) {
  const InterruptScope scope(check);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  work();
}

void stop_the_work() { throw Stop(); }

Executable cube(Options options) {
  Graph graph;
  const Value x = graph.input("x", f32, {"n", "n"});
  graph.output("y", matmul(matmul(x, x), x));
  options.threads = 2;
  return compile(graph, options);
}

void expect_cube(const Executable& executable, int size) {
  EXPECT_EQ(executable({{"x", Tensor::full(f32, {size, size}, 1)}})["y"].at({0, 0}), size * size);
}

class Interrupt : public OnPath {};
ANDON_ON_PATHS(Interrupt, one_path_a_backend());

TEST_P(Interrupt, StopsACompileWhichTheNextCallRepeats) {
  const Executable executable = cube(path().options());
  EXPECT_THROW(with_check(stop_the_work, [&] { expect_cube(executable, 9); }), Stop);
  expect_cube(executable, 9);
}

TEST(InterruptCheck, StopsACallBetweenKernels) {
  const Executable executable = cube({.device = "cpu"});
  expect_cube(executable, 9);
  const Tensor y = Tensor::full(f32, {9, 9}, 7);
  const auto call = [&] { executable({{"x", Tensor::full(f32, {9, 9}, 1)}}, {{"y", y}}); };
  EXPECT_THROW(with_check(stop_the_work, call), Stop);
  EXPECT_EQ(y.at({0, 0}), 7);
  call();
  EXPECT_EQ(y.at({0, 0}), 81);
}

TEST(InterruptCheck, StopsAWaitForAnotherThreadsCompile) {
  const Executable executable = cube({.device = "cpu"});
  std::latch compiling(1);
  std::latch stopped(1);
  const std::jthread other([&] {
    const auto pause = [&] {
      if (!compiling.try_wait()) compiling.count_down();
      stopped.wait();
    };
    with_check(pause, [&] { expect_cube(executable, 9); });
  });
  compiling.wait();
  EXPECT_THROW(with_check(stop_the_work, [&] { expect_cube(executable, 10); }), Stop);
  stopped.count_down();
}

TEST(InterruptCheck, GetsAnErrorIfItNeedsTheCompileThatItPaused) {
  const Executable executable = cube({.device = "cpu"});
  EXPECT_TRUE(fails(
      [&] {
        with_check([&] { expect_cube(executable, 10); }, [&] { expect_cube(executable, 9); });
      },
      ErrorKind::input, {"its own compile"}));
  expect_cube(executable, 10);
}

TEST(InterruptCheck, MayMakeACallWithoutHidingAGuardOfThePausedOne) {
  const Executable other = cube({.device = "cpu"});
  Graph graph;
  const Value x = graph.input("x", f32, {4, 4});
  graph.output("bad", matmul(x, x));
  graph.output("good", cumsum(graph.input("z", f32, {4}), 0));
  const Executable executable = compile(graph, {.device = "cpu"});
  const auto call = [&] {
    executable({{"x", Tensor::full(f32, {4, 4}, kNan)}, {"z", Tensor::full(f32, {4}, 1)}});
  };
  EXPECT_TRUE(fails([&] { with_check([&] { expect_cube(other, 9); }, call); }, ErrorKind::guard));
}

}  // namespace
}  // namespace andon::test
