// Products and attention whose sums are so long that a running f32 total would lose digits. Equal
// terms are the hardest case, since their rounding errors don't cancel.
#include <algorithm>
#include <cmath>

#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class LongSums : public OnPath {
 protected:
  /// The answer is known, so the slow oracle isn't asked.
  static void expect_everywhere(Trial& trial, const Value& y, double answer, double tolerance) {
    trial.graph.output("y", y);
    const Tensor result = trial.executable()(trial.inputs())["y"].to("cpu");
    double worst = 0;
    for (const float value : result.to_floats()) {
      ASSERT_TRUE(std::isfinite(value));
      worst = std::max(worst, std::abs(value / answer - 1));
    }
    EXPECT_LE(worst, tolerance);
  }
  static Value tenths(Trial& trial, const Dims& shape, DType dtype = f32) {
    return trial.given(Tensor::full(dtype, shape, 0.1));
  }
  static constexpr double kTenth = 0.1F;
};
ANDON_ON_PATHS(LongSums, all_paths());

TEST_P(LongSums, ADotProductOfAMillionTermsIsAsAccurateAsASum) {
  for (const int threads : {1, 3}) {
    Trial trial(path());
    trial.options.threads = threads;
    const Value x = tenths(trial, {1000000});
    expect_everywhere(trial, matmul(x, x), 1e6 * kTenth * kTenth, 2e-6);
    if (path().is_vulkan()) break;
  }
}

TEST_P(LongSums, EveryMethodOfAProductKeepsItsDigits) {
  constexpr std::int64_t kDepth = 100001;
  for (const auto& [rows, transposed] : {std::pair{2, false}, {2, true}, {13, false}}) {
    SCOPED_TRACE(testing::Message() << rows << " rows, transposed " << transposed);
    Trial trial(path());
    trial.options.threads = 1;
    const Value a = tenths(trial, {rows, kDepth});
    const Value b =
        transposed ? transpose(tenths(trial, {19, kDepth})) : tenths(trial, {kDepth, 19});
    expect_everywhere(trial, matmul(a, b), kDepth * kTenth * kTenth, 2e-6);
  }
}

TEST_P(LongSums, HalfPrecisionOperandsLoseFarLessThanTheirOwnRounding) {
  constexpr std::int64_t kDepth = 200000;
  constexpr double kTenthInF16 = 0.0999755859375;
  Trial trial(path());
  const Value a = tenths(trial, {13, kDepth}, f16);
  expect_everywhere(trial, matmul(a, tenths(trial, {kDepth, 16}, f16), {.dtype = f32}),
                    kDepth * kTenthInF16 * kTenthInF16, 5e-5);
}

TEST_P(LongSums, EveryTermIsCountedOnceAtAnyDepth) {
  Trial trial(path());
  trial.options.threads = 4;
  const auto whole = [&](const Shape& shape) { return cast(trial.input(shape, i32, -3, 3), f32); };
  const Value b = whole({"k", 19});
  trial.check(matmul(whole({3, "k"}), b), 0);
  trial.check(matmul(whole({13, "k"}), b), 0);
  for (const std::int64_t depth : {16385, 17003}) trial.run({{"k", depth}});
}

TEST_P(LongSums, AnInfiniteTermLeavesTheSumInfinite) {
  constexpr std::int64_t kDepth = 17000;
  Trial trial(path(), GuardMode::off);
  const Value b =
      trial.given(tabulate(f32, {kDepth, 9}, [](auto i) { return i / 9 == 5 ? kInf : 1; }));
  trial.expect(matmul(tenths(trial, {1, kDepth}), b), {kInf});
  trial.expect(matmul(tenths(trial, {9, kDepth}), b), {kInf});
  trial.run();
}

TEST_P(LongSums, AttentionOverManyKeysKeepsItsDigits) {
  constexpr std::int64_t kKeys = 200000;
  for (const std::int64_t queries : {1, 9}) {
    Trial trial(path());
    const Value q = tenths(trial, {queries, 4});
    const Value k = trial.given(tabulate(f32, {kKeys, 4}, [](auto i) { return i < 4 ? 2 : 1; }));
    expect_everywhere(trial, attention(q, k, tenths(trial, {kKeys, 4})), kTenth, 2e-6);
  }
}

TEST_P(LongSums, AttentionRescalesAllThatItHasSummed) {
  constexpr std::int64_t kKeys = 17001;
  for (const std::int64_t queries : {2, 9}) {
    Trial trial(path());
    // The scores keep rising, and leap at the end.
    const Value k = trial.given(tabulate(f32, {kKeys, 4}, [](auto i) {
      return i / 4 == kKeys - 100 ? 30 : static_cast<double>(i) / kKeys;
    }));
    const Value q = trial.input({queries, 4}, f32, -0.5, 1);
    trial.check(attention(q, k, trial.input({kKeys, 5}, f32, 0, 1)));
    trial.run();
    EXPECT_EQ(trial.kernels(), "attention");
  }
}

}  // namespace
}  // namespace andon::test
