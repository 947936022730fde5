#include <latch>
#include <thread>

#include "tests/host/encoder.hpp"
#include "tests/host/process.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

/// Runs `work` on eight threads that start together.
void together(const std::function<void(int thread)>& work) {
  constexpr int kThreads = 8;
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(work(thread));
    });
  }
}

class Threads : public OnPath {};
ANDON_ON_PATHS(Threads, one_path_a_backend());

TEST_P(Threads, CompileAndRunTogether) {
  together([](int thread) {
    for (int round = 0; round < 100; ++round) {
      Graph graph;
      graph.output("y", sum(graph.input("x", f32, {1000})));
      const Tensor x = Tensor::full(f32, {1000}, thread);
      ASSERT_EQ(compile(graph, path().options())({{"x", x}})["y"].at({}), 1000 * thread);
    }
  });
}

TEST_P(Threads, CallOneExecutableAtDifferentLengths) {
  const Graph graph = encoder(1, "n", 32, 2);
  Options options = path().options();
  options.threads = 2;
  const Executable layer = compile(graph, options);
  together([&](int thread) {
    const TensorMap inputs{
        {"x", random_tensor(f32, {thread % 2 == 0 ? 150 : 20 + thread, 32}, thread)}};
    const Tensor first = layer(inputs)["y"];
    EXPECT_TRUE(matches(first, reference_outputs(graph, inputs).at("y"), 1e-4));
    for (int call = 0; call < 5; ++call) EXPECT_TRUE(same_bits(layer(inputs)["y"], first));
  });
}

TEST_P(Threads, OnlyTheCallWithTheBadNumberStops) {
  Graph graph;
  graph.output("y", log(graph.input("x", f32, {64})));
  const Executable executable = compile(graph, path().options());
  together([&](int thread) {
    const bool bad = thread % 2 == 1;
    const Tensor x = tabulate(f32, {64}, [&](auto i) { return bad && i == thread ? -1 : 1; });
    for (int call = 0; call < 20; ++call) {
      if (bad) {
        EXPECT_TRUE(fails([&] { executable({{"x", x}}); }, ErrorKind::guard,
                          {"[" + std::to_string(thread) + "]"}));
      } else {
        EXPECT_TRUE(matches(executable({{"x", x}})["y"], Tensor::full(f32, {64}, 0), 1e-6));
      }
    }
  });
}

Graph squaring(int size) {
  Graph graph;
  const Value x = graph.input("x", f32, {size, size});
  graph.output("y", matmul(x, x));
  return graph;
}

TEST(Fork, TheChildRunsAndCompilesOnItsOwnPool) {
  const Options options{.device = "cpu", .threads = 3};
  const Executable product = compile(squaring(300), options);
  const TensorMap inputs{{"x", random_tensor(f32, {300, 300}, 1)}};
  const Tensor before = product(inputs)["y"];
  EXPECT_TRUE(holds_in_a_child([&] {
    const Tensor fresh =
        compile(squaring(310), options)({{"x", Tensor::full(f32, {310, 310}, 1)}})["y"];
    return same_bits(product(inputs)["y"], before) && fresh.at({309, 309}) == 310;
  }));
  EXPECT_TRUE(same_bits(product(inputs)["y"], before));
}

TEST(Fork, MayHappenWhileOthersCompileAndCall) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's allocator may stay locked in the child";
  const Options options{.device = "cpu", .threads = 2};
  const Executable product = compile(squaring(200), options);
  const TensorMap inputs{{"x", Tensor::full(f32, {200, 200}, 1)}};
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) product(inputs);
  });
  const std::jthread compiler([&](const std::stop_token& stop) {
    for (int size = 20; !stop.stop_requested(); ++size) compile(squaring(size), options);
  });
  for (int size = 1; size <= 10; ++size) {
    ASSERT_TRUE(holds_in_a_child([&] {
      const Tensor ones = Tensor::full(f32, {size, size}, 1);
      return product(inputs)["y"].at({0, 0}) == 200 &&
             compile(squaring(size), options)({{"x", ones}})["y"].at({0, 0}) == size;
    }));
  }
}

}  // namespace
}  // namespace andon::test
