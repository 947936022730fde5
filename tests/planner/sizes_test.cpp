#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "andon/executable.hpp"
#include "andon/ops.hpp"
#include "ir/size_algebra.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

/// A random expression, and its value worked out beside it in plain integers.
struct Sample {
  Size size;
  std::int64_t value = 0;
};

Sample random_size(Random& random, const SizeValues& values, int depth) {
  if (depth == 0 || random.chance(0.2)) {
    const std::int64_t constant = random.integer(-4, 9);
    const std::string name = random.pick<std::string>({"a", "b", "odd name"});
    return random.chance(0.4) ? Sample{constant, constant}
                              : Sample{Size::named(name), values.at(name)};
  }
  Sample x = random_size(random, values, depth - 1);
  const Sample y = random_size(random, values, depth - 1);
  switch (random.integer(0, 5)) {
    case 0: return {x.size + y.size, x.value + y.value};
    case 1: return {x.size - y.size, x.value - y.value};
    case 2: return {x.size * y.size, x.value * y.value};
    case 3: return {min(x.size, y.size), std::min(x.value, y.value)};
    case 4: return {max(x.size, y.size), std::max(x.value, y.value)};
    default:
      if (y.value == 0) return x;
      return {floor_div(x.size, y.size), std::llround(std::floor(static_cast<double>(x.value) /
                                                                 static_cast<double>(y.value)))};
  }
}

TEST(Sizes, TheNormalFormKeepsTheValueReadsBackAndProvesOnlyWhatIsTrue) {
  int proofs = 0;
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    Random random(seed);
    const SizeValues values{{"a", random.integer(0, 9)},
                            {"b", random.integer(0, 9)},
                            {"odd name", random.integer(0, 3)}};
    const Sample sample = random_size(random, values, 3);
    const std::string text = sample.size.to_string();
    ASSERT_EQ(sample.size.evaluate(values), sample.value) << text;
    ASSERT_EQ(Size(text).to_string(), text);
    if (ir::provably_nonnegative(sample.size)) {
      ASSERT_GE(sample.value, 0) << text;
      ++proofs;
    }
    const Sample factor = random_size(random, values, 2);
    if (factor.size != 0) {
      ASSERT_EQ(ir::exact_div(sample.size * factor.size, factor.size), sample.size) << text;
    }
  }
  EXPECT_GT(proofs, 1000);
}

TEST(Sizes, EqualExpressionsHaveOneForm) {
  EXPECT_EQ(Size("(past + 1) * 2 - 2"), Size("2 * past"));
  EXPECT_EQ(Size("(64 * n + 70) // 32"), Size("2 * n + 2"));
  EXPECT_EQ(Size("min(n, n + 1)"), Size("n"));
  EXPECT_NE(Size("min(n, 512)"), Size("n"));
}

TEST(Sizes, OverflowAndTyposAreErrors) {
  const Size huge = std::int64_t{1} << 62;
  EXPECT_TRUE(fails([&] { (void)(huge * 4); }, ErrorKind::limit, {"64 bits"}));
  EXPECT_TRUE(fails([] { Size("n * n").evaluate({{"n", 1LL << 40}}); }, ErrorKind::limit));
  EXPECT_TRUE(fails([] { (void)Size("n +"); }, ErrorKind::input, {"n +", "column 4"}));
  EXPECT_TRUE(fails([] { (void)Size("n // 0"); }, ErrorKind::input, {"zero"}));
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
                    {"sizes_test.cpp:" + line, "matmul", "q is f32[12, 9, 64]", "transpose"}));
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
