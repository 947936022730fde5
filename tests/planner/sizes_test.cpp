#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "ir/types/size_algebra.hpp"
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

TEST(Sizes, ALongChainOfClampsStaysSmallAndKeepsItsValue) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    Size size = seed % 2 == 0 ? Size("a") : Size("2 * a - b");
    std::vector<std::int64_t> values;
    for (int a = 0; a < 60; ++a) values.push_back(size.evaluate({{"a", a}, {"b", 7}}));
    for (int step = 0; step < 100; ++step) {
      const std::int64_t cap = random.integer(0, 3);
      const std::int64_t cut = random.integer(0, 3);
      size = max(size + min(size, cap) - cut, 0);
      for (std::int64_t& value : values) {
        value = std::max<std::int64_t>(value + std::min(value, cap) - cut, 0);
      }
    }
    const std::string text = size.to_string();
    ASSERT_EQ(Size(text), size) << text;
    for (int a = 0; a < 60; ++a) ASSERT_EQ(size.evaluate({{"a", a}, {"b", 7}}), values[a]) << text;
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

TEST(Sizes, TheLowestIntegerReadsBack) {
  const Size a = Size::named("a");
  for (const Size& size : {Size(INT64_MIN), a + INT64_MIN, a * INT64_MIN, min(a - 1, INT64_MIN)}) {
    EXPECT_EQ(Size(size.to_string()), size);
  }
}

TEST(Sizes, ABoundMayBeTheLargestInteger) {
  EXPECT_EQ(min(Size("n - 2"), INT64_MAX).evaluate({{"n", 7}}), 5);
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
  EXPECT_TRUE(
      fails([] { (void)Size(std::string::npos); }, ErrorKind::input, {"18446744073709551615"}));
  EXPECT_TRUE(fails([] { (void)Size("n +"); }, ErrorKind::input, {"n +", "column 4"}));
  EXPECT_TRUE(fails([] { (void)Size("n // 0"); }, ErrorKind::input, {"zero"}));
}

}  // namespace
}  // namespace andon::test
