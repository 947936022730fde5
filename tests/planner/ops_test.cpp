// What the ops make of their operands, and how they refuse them.
#include "andon/ops.hpp"

#include <gtest/gtest.h>

#include <cstring>

#include "andon/executable.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Operands : public OnPath {};
ANDON_ON_PATHS(Operands, one_path_a_backend());

TEST_P(Operands, ANumberBeyondTheRangeOfF16KeepsItsValue) {
  Trial trial(path());
  const Value small = trial.given(Tensor::from({0, 0.25}, {2}, f16));
  const Value large = trial.given(Tensor::from({32768, 49152}, {2}, f16));
  trial.expect(small * 100000, {0, 24992});
  trial.expect(large / 131072.0, {0.25, 0.375});
  trial.expect(large * 0x1p-28, {0x1p-13, 0x1.8p-13});
  trial.expect(large - 65536, {-32768, -16384});
  trial.expect(small >= 1e-9, {0, 1});
  trial.run();
}

TEST_P(Operands, AHugeNumberThatMasksAnF16IsMinusInfAndTripsNoGuard) {
  Trial trial(path());
  const Value x = trial.given(Tensor::from({0, 1}, {2}, f16));
  trial.expect(where(x > 0, x, -1e9), {-kInf, 1});
  trial.expect(x + -3.4e38, {-kInf});
  trial.expect(softmax(x + (1 - x) * -1e9), {0, 1});
  trial.run();
}

TEST_P(Operands, AHugeStepTakesOneElement) {
  for (const std::int64_t step : {std::int64_t{1} << 40, std::int64_t{1} << 59, INT64_MAX}) {
    Trial trial(path());
    const Tensor data = tabulate(f32, {3, 40}, [](std::int64_t i) { return i / 40; });
    for (const Shape& shape : {Shape{3, 40}, Shape{"n", 40}, Shape{"n", "m"}}) {
      const Value x = trial.given(data, shape);
      trial.expect(reshape(slice(x, 0, 1, {}, step), {-1}), {1});
      trial.expect(sum(slice(x, 0, {}, {}, -step)), {80});
    }
    trial.run({{"n", 3}, {"m", 40}});
  }
}

TEST_P(Operands, AHugeStepIsTakenAlongAnAxisThatIsLongerStill) {
  Trial trial(path());
  const Value positions = trial.graph.arange(Size("n") * (1 << 23));
  trial.expect(slice(positions, 0, 5, {}, (1 << 24) + 1), {5, (1 << 24) + 6});
  trial.check(trial.input({"n"}));
  trial.run({{"n", 3}});
}

TEST(Ops, SlicesOfANamedSizeSelectWhatThoseOfAConstantDo) {
  Graph graph;
  const Value named = graph.input("x", f32, {"n"});
  for (int length = 0; length < 7; ++length) {
    const Value fixed = graph.arange(length);
    for (int start = -8; start <= 8; start += 2) {
      for (const int stop : {-7, -3, -1, 0, 2, 9}) {
        for (const int step : {-2, -1, 1, 3}) {
          EXPECT_EQ(slice(named, 0, start, stop, step).size(0).evaluate({{"n", length}}),
                    slice(fixed, 0, start, stop, step).size(0).value());
        }
      }
    }
  }
  EXPECT_EQ(slice(graph.arange(10), 0, -3, 1, -2).size(0), 3);
}

TEST(Ops, AnErrorNamesTheOpTheLineAndTheShapes) {
  Graph graph;
  const Value q = graph.input("q", f32, {12, 9, 64});
  const Value ids = graph.input("ids", i32, {"n"});
  const std::string line = std::to_string(__LINE__ + 1);
  EXPECT_TRUE(fails([&] { matmul(q, q); }, ErrorKind::input,
                    {"ops_test.cpp:" + line, "matmul", "q is f32[12, 9, 64]", "transpose"}));
  EXPECT_TRUE(fails([&] { add(q, ids); }, ErrorKind::input, {"add", "ids is i32[n]", "cast"}));
  EXPECT_TRUE(fails([&] { mul(ids, 0.5); }, ErrorKind::input, {"mul", "0.5", "i32"}));
  EXPECT_TRUE(fails([&] { softmax(q, 3); }, ErrorKind::input, {"softmax", "axis 3"}));
  EXPECT_TRUE(fails([&] { reshape(q, {5, -1}); }, ErrorKind::input, {"reshape", "[5, -1]"}));
  EXPECT_TRUE(fails([&] { add(q, Graph().arange(3)); }, ErrorKind::input, {"different graphs"}));
}

// Memory-mapped checkpoints hold such tensors.
TEST(Ops, ReadHostTensorsAtOddAddresses) {
  const Tensor even = random_tensor(f32, {40, 40}, 1);
  std::vector<char> bytes(static_cast<std::size_t>(even.size()) * 4 + 1);
  std::memcpy(bytes.data() + 1, even.data(), bytes.size() - 1);
  const Tensor odd = Tensor::wrap(bytes.data() + 1, f32, even.shape());
  Graph graph;
  const Value x = graph.input("x", f32, {40, 40});
  graph.output("y", matmul(softmax(x), x) + transpose(x));
  const Executable run = compile(graph, {.device = "cpu"});
  EXPECT_TRUE(same_bits(run({{"x", odd}})["y"], run({{"x", even}})["y"]));
}

TEST(Ops, AFailedOpLeavesNoRequirementBehind) {
  Graph graph;
  const Value a = graph.input("a", f32, {"n", 4});
  const Value b = graph.input("b", f32, {"m", 5});
  graph.output("a", a);
  // The rows are required to be equal before the columns are found not to be.
  EXPECT_TRUE(fails([&] { concat({reshape(a, {"n", 4, 1}), reshape(b, {"m", 5, 1})}, 2); },
                    ErrorKind::input));
  EXPECT_EQ(graph.to_text().find("require"), std::string::npos);
}

}  // namespace
}  // namespace andon::test
