// The rules by which a candidate wins or is refused.
#include <cmath>

#include "engine/tuning/contest.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

constexpr std::int64_t kLength = 10'000;

double wave(std::int64_t i) { return std::sin(static_cast<double>(i)); }

engine::Expectation expecting(const std::function<double(std::int64_t)>& value, DType dtype = f32) {
  return {
      std::vector{Tensor::full(dtype, {kLength}, 7)}, {tabulate(dtype, {kLength}, value)}, 1e-3};
}

bool accepts(const engine::Expectation& expectation,
             const std::function<double(std::int64_t)>& value, DType dtype = f32) {
  return expectation.is_met_by(std::vector{tabulate(dtype, {kLength}, value)});
}

TEST(Judging, RoundingPassesAndOneWrongElementDoesNot) {
  const engine::Expectation expectation = expecting(wave);
  EXPECT_TRUE(accepts(expectation, [](auto i) { return wave(i) + 1e-5; }));
  for (const double fault : {0.01, double{kNan}, double{kInf}}) {
    EXPECT_FALSE(accepts(expectation, [&](auto i) { return wave(i) + (i == 9999 ? fault : 0); }));
  }
}

TEST(Judging, ASmallErrorInEveryElementDoesNotPass) {
  EXPECT_FALSE(accepts(expecting(wave), [](auto i) { return wave(i) + 5e-4; }));
}

TEST(Judging, AMaskDoesNotHideTheErrorsOfOtherElements) {
  const auto masked = [](std::int64_t i) { return i % 2 == 0 ? -1e9 : wave(i); };
  EXPECT_FALSE(accepts(expecting(masked), [&](auto i) { return i == 1 ? 0 : masked(i); }));
}

TEST(Judging, IntegersMustBeEqual) {
  const engine::Expectation expectation = expecting([](auto i) { return 1e6 + i; }, i32);
  EXPECT_TRUE(accepts(expectation, [](auto i) { return 1e6 + i; }, i32));
  EXPECT_FALSE(accepts(expectation, [](auto i) { return 1e6 + i + (i == 5 ? 1 : 0); }, i32));
}

TEST(Judging, ZerosNanAndUntouchedMemoryProveNothing) {
  EXPECT_TRUE(expecting([](auto i) { return i == 9000 ? 1 : 7; }).is_informative());
  EXPECT_FALSE(expecting([](auto) { return 7; }).is_informative());
  EXPECT_FALSE(expecting([](auto) { return 0; }).is_informative());
  EXPECT_FALSE(expecting([](auto i) { return i == 3 ? kNan : 1; }).is_informative());
}

TEST(Judging, AWinMustBeLargeAndSteady) {
  EXPECT_TRUE(engine::wins_clearly({0.9, 0.9, 0.9, 0.9, 3}));
  EXPECT_FALSE(engine::wins_clearly({0.99, 0.99, 0.99, 0.99, 0.99}));
  EXPECT_FALSE(engine::wins_clearly({0.5, 0.5, 0.5, 1.1, 1.1}));
}

}  // namespace
}  // namespace andon::test
