#include <algorithm>
#include <cmath>

#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Elementwise : public OnPath {};
ANDON_ON_PATHS(Elementwise, all_paths());

Value floats(Trial& trial, const std::vector<float>& values, DType dtype = f32) {
  return trial.given(Tensor::from(values, {std::ssize(values)}, dtype));
}

Value integers(Trial& trial, const std::vector<std::int64_t>& values, DType dtype) {
  return trial.given(Tensor::from_integers(values, {std::ssize(values)}, dtype));
}

/// Concatenates the values, so that one kernel tests them all.
Value stacked(const std::vector<Value>& values) { return concat({values.begin(), values.end()}); }

Value special_values(Trial& trial) {
  return floats(trial, {0, -0.0F, 0.5, -0.5, 1, -1, 1.5, 2, -2, 2.5, -2.5, -3, kInf, -kInf, kNan});
}

TEST_P(Elementwise, AnySizeRunsOnOneExecutable) {
  Trial trial(path());
  const Value x = trial.input({"rows", "columns"});
  trial.check(x * trial.input({"columns"}) - trial.input({"rows", 1}) / 3 + trial.input({}));
  for (const std::int64_t rows : {0, 1, 3}) {
    for (const std::int64_t columns : {0, 1, 7, 16, 33, 1027}) {
      trial.run({{"rows", rows}, {"columns", columns}});
    }
  }
  EXPECT_EQ(trial.kernels(), "map");
}

TEST_P(Elementwise, LargeTensorsAreSplitAmongThreadsOrWorkgroups) {
  Trial trial(path());
  trial.options.threads = 3;
  trial.check(tanh(trial.input({301, 1001})) + trial.input({1001}));
  trial.run();
}

TEST_P(Elementwise, UnaryOpsFollowIeeeOnSpecialValues) {
  Trial trial(path(), GuardMode::off);
  const Value x = special_values(trial);
  trial.check(stacked({-x, abs(x), floor(x), ceil(x), trunc(x), round(x), relu(x)}), 0);
  trial.check(stacked({exp(x), log(x), sqrt(x), rsqrt(x), tanh(x), erf(x), sin(x), cos(x)}), 1e-6);
  trial.check(stacked({sigmoid(x), silu(x), gelu(x), gelu(x, true)}));
  trial.check(stacked({isnan(x), isinf(x), cast(x, boolean)}));
  trial.run();
}

TEST_P(Elementwise, BinaryOpsFollowIeeeOnEveryPairOfSpecialValues) {
  Trial trial(path(), GuardMode::off);
  const Value a = reshape(special_values(trial), {-1, 1});
  const Value b = special_values(trial);
  trial.check(stacked({a + b, a - b, a * b, maximum(a, b), minimum(a, b), where(a < b, a, b)}), 0);
  trial.check(stacked({a / b, pow(a, b), exp_sub(a, b), normalize(a, b)}), 1e-6);
  trial.check(stacked({floor_div(a, b), mod(a, b)}), 0);
  trial.check(stacked({eq(a, b), ne(a, b), lt(a, b), le(a, b), gt(a, b), ge(a, b)}));
  trial.run();
}

TEST_P(Elementwise, RoundingAndRemaindersAreNumPys) {
  Trial trial(path(), GuardMode::off);
  trial.expect(round(floats(trial, {0.5, 1.5, 2.5, -2.5, 8388609})), {0, 2, 2, -2, 8388609});
  const Value a = floats(trial, {7, -7, 7, -7, 1, 0x1p100F});
  const Value b = floats(trial, {2, 2, -2, -2, 0.1F, 7});
  trial.expect(mod(a, b), {1, 1, -1, -1, 1 - 9 * double{0.1F}, 2});
  trial.expect(slice(floor_div(a, b), 0, 0, 5), {3, -4, -4, 3, 9});
  trial.run();
}

TEST_P(Elementwise, TanhAndGeluSaturateWithoutNan) {
  Trial trial(path(), GuardMode::off);
  for (const DType dtype : {f32, f16}) {
    trial.expect(tanh(floats(trial, {100, -100, kInf, -kInf, kNan}, dtype)), {1, -1, 1, -1, kNan});
    trial.expect(gelu(floats(trial, {25, -25}, dtype), true), {25, 0}, 1e-30);
  }
  trial.run();
}

TEST_P(Elementwise, IntegersWrapAndDivideTowardMinusInfinity) {
  Trial trial(path());
  for (const DType dtype : {i32, i64}) {
    const std::int64_t most = dtype == i32 ? INT32_MAX : INT64_MAX;
    const std::vector<std::int64_t> values{0, 1, -1, 2, -2, 3, 7, -7, 46341, most, -most - 1};
    const Value a = reshape(integers(trial, values, dtype), {-1, 1});
    const Value b = integers(trial, values, dtype);
    trial.check(
        stacked({a + b, a - b, a * b, floor_div(a, b), mod(a, b), pow(a, b), maximum(a, -b),
                 minimum(a, abs(b)), bitwise_and(a, b), bitwise_or(a, b), bitwise_xor(a, b),
                 cast(a < b, dtype) + 2 * cast(eq(a, b), dtype) + 4 * cast(a >= b, dtype)}));
  }
  const Value a = integers(trial, {7, -7, 7, -7, 5, 2, -1}, i32);
  const Value b = integers(trial, {2, 2, -2, -2, 0, -1, -3}, i32);
  trial.expect(stacked({floor_div(a, b), mod(a, b), pow(a, b)}),
               {3, -4, -4, 3, 0, -2, 0, 1, 1, -1, -1, 0, 0, -1, 49, 49, 0, 0, 1, 0, -1});
  trial.run();
}

TEST_P(Elementwise, BoolsCombineAndSelect) {
  Trial trial(path());
  const Value a = trial.input({"n"}, boolean);
  const Value b = trial.input({"n"}, boolean);
  trial.check(where(a, logical_or(logical_not(b), trial.input({"n"}, boolean)),
                    logical_and(b, trial.input({"n"}) > 0)));
  trial.check(where(ne(a, b), trial.input({"n"}, i64, -1e12, 1e12), 5));
  for (const std::int64_t n : {1, 3, 67}) trial.run({{"n", n}});
}

TEST_P(Elementwise, EveryTypeCastsToEveryOther) {
  Trial trial(path());
  const std::vector types{f32, f16, bf16, i32, i64, boolean};
  std::vector<Value> sources(types.size());
  std::ranges::transform(types, sources.begin(),
                         [&](DType from) { return trial.input({37}, from, -3000, 3000); });
  for (const DType to : types) {
    std::vector<Value> results(types.size());
    std::ranges::transform(sources, results.begin(), [&](const Value& x) { return cast(x, to); });
    trial.check(stacked(results), 0);
  }
  trial.run();
}

TEST_P(Elementwise, CastsToIntegersTruncateAndSaturate) {
  Trial trial(path(), GuardMode::off);
  const Value x = floats(trial, {1.9F, -1.9F, kNan, kInf, -kInf, 0x1p31F, -3e9F, 1e19F, -1e19F});
  trial.expect(cast(x, i32),
               {1, -1, 0, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN});
  trial.check(cast(x, i64));
  const Tensor of_each_exponent = tabulate(f32, {600}, [](std::int64_t i) {
    return std::ldexp(i % 2 == 0 ? 1.9999999 : -1.2345678, static_cast<int>(i / 2) - 160);
  });
  trial.check(cast(trial.given(of_each_exponent), i64));
  trial.expect(cast(integers(trial, {(std::int64_t{1} << 32) + 5, -1}, i64), i32), {5, -1});
  trial.run();
}

TEST_P(Elementwise, CastsToNarrowFloatsRoundToNearestEven) {
  Trial trial(path(), GuardMode::off);
  const Value x = floats(trial, {2049, 2051, 65519, 65520, 0x1p-24F, 0x1p-25F, 0x3p-25F, kNan});
  const std::vector<double> halves{2048, 2052, 65504, kInf, 0x1p-24, 0, 0x1p-23, kNan};
  trial.expect(cast(x, f16), halves);
  trial.expect(cast(cast(x, f16), f32), halves);
  const Value y =
      floats(trial, {257, 259, 3.4e38F, -kInf, std::nanf("0x3fffff"), -0x1.01p0F, 0, 1});
  const std::vector<double> brains{256, 260, kInf, -kInf, kNan, -1, 0, 1};
  trial.expect(cast(y, bf16), brains);
  trial.expect(cast(cast(y, bf16), f32), brains);
  trial.run();
}

TEST_P(Elementwise, NarrowFloatsComputeInF32) {
  Trial trial(path());
  const Value big = floats(trial, {60000, -60000, 3}, f16);
  trial.expect((big + big) * 0.25, {30000, -30000, 1.5});
  for (const DType dtype : {f16, bf16}) {
    const Value x = trial.input({"n"}, dtype, -4, 4);
    trial.check(silu(x) * trial.input({"n"}, dtype) + gelu(x));
  }
  for (const std::int64_t n : {1, 131}) trial.run({{"n", n}});
}

TEST_P(Elementwise, ClipKeepsValuesWithinItsBounds) {
  Trial trial(path(), GuardMode::off);
  trial.expect(clip(floats(trial, {-kInf, -3, 0.5, 3, kNan}), -1, 2), {-1, -1, 0.5, 2, kNan});
  // As in NumPy, the upper bound wins when the two cross.
  trial.expect(clip(integers(trial, {-5, 1, 9}, i32), integers(trial, {0, 7, 0}, i32), 4),
               {0, 4, 4});
  trial.run();
}

TEST_P(Elementwise, SoftplusNeitherOverflowsNorLosesSmallResults) {
  Trial trial(path());
  trial.expect(softplus(floats(trial, {-kInf, -200, 200})), {0, 0, 200}, 1e-6);
  trial.expect(softplus(floats(trial, {0, 1})), {std::log(2), std::log1p(std::exp(1))}, 1e-6);
  trial.expect(softplus(floats(trial, {-30})) * std::exp(30), {1}, 1e-5);
  trial.run();
}

TEST_P(Elementwise, SizesAndRangesAreOperands) {
  Trial trial(path());
  const Value x = trial.input({"past + 1", 3});
  const Value position = reshape(trial.graph.arange(Size("past + 1"), f32), {-1, 1});
  trial.check(x * position / x.size(0) + Size("min(past, 4) * 2 - past // 3"));
  trial.check(trial.graph.arange(Size("2 * past"), i32) - Size("past"));
  for (const std::int64_t past : {0, 1, 18}) trial.run({{"past", past}});
}

TEST_P(Elementwise, WeightsAndConstantsAreRead) {
  Trial trial(path());
  const Value constant = trial.graph.constant(random_tensor(f32, {5, 1}, 1));
  trial.check(trial.input({5, 19}) * trial.weight({19}) + constant);
  trial.check(trial.weight({3, 2}, f16));
  trial.check(constant * 2);
  trial.run();
}

}  // namespace
}  // namespace andon::test
