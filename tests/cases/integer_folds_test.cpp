// Integer expressions whose ops a driver may merge. NVIDIA's has got these wrong, most often by
// dropping a negation from a three-operand max or min.
#include <array>

#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class IntegerFolds : public OnPath {};
ANDON_ON_PATHS(IntegerFolds, one_path_a_backend());

using Negation = Value (*)(const Value&);
constexpr std::array<Negation, 9> kNegations{
    [](const Value& x) { return -x; },
    [](const Value& x) { return 0 - x; },
    [](const Value& x) { return x * -1; },
    [](const Value& x) { return bitwise_xor(x, -1) + 1; },
    [](const Value& x) { return floor_div(x, -1); },
    [](const Value& x) { return x - x * 2; },
    [](const Value& x) { return -abs(x); },
    [](const Value& x) { return maximum(x, -x); },
    [](const Value& x) { return cast(-cast(x, i64), i32); }};

Value fold_input(Trial& trial, const Shape& shape) { return trial.input(shape, i32, -1000, 1000); }

TEST_P(IntegerFolds, AReductionKeepsEveryNegation) {
  for (const Negation negated : kNegations) {
    Trial trial(path());
    trial.check(max(negated(fold_input(trial, {12, 8, 64})), 1));
    trial.check(min(negated(fold_input(trial, {12, 64})), 1));
    trial.run();
  }
}

TEST_P(IntegerFolds, ThreeOperandsKeepEveryNegation) {
  for (const Negation negated : kNegations) {
    Trial trial(path());
    const auto check = [&](const auto& combine) {
      const Value a = negated(fold_input(trial, {256}));
      const Value b = negated(fold_input(trial, {256}));
      trial.check(combine(a, b, negated(fold_input(trial, {256}))));
    };
    const auto larger = [](const Value& a, const Value& b) { return where(a > b, a, b); };
    const auto wide = [](const Value& a) { return cast(a, i64); };
    using V = const Value&;
    check([](V a, V b, V c) { return maximum(maximum(a, b), c); });
    check([](V a, V b, V c) { return minimum(a, minimum(b, c)); });
    check([](V a, V b, V c) { return relu(maximum(a, b)) + clip(c, -5, 500); });
    check([&](V a, V b, V c) { return larger(larger(a, b), c); });
    check([&](V a, V b, V c) { return maximum(maximum(wide(a), wide(b)), wide(c)); });
    // A compiler may compare only the largest of the three.
    const Value limit = fold_input(trial, {256});
    check([&](V a, V b, V c) { return logical_and(logical_and(a < limit, b < limit), c < limit); });
    trial.run();
  }
}

TEST_P(IntegerFolds, NegatedIndicesAndArgmaxAreRight) {
  Trial trial(path());
  const auto index = [&] { return -trial.input({256}, i32, -63, 63); };
  const Value a = index();
  const Value b = index();
  const Value largest = maximum(maximum(a, b), index());
  trial.check(take(trial.input({64}), largest, 0), 0);
  trial.check(argmax(-fold_input(trial, {12, 8, 64}), 1));
  trial.check(max(-cumsum(-fold_input(trial, {12, 8, 64}), 2), 1));
  trial.run();
}

TEST_P(IntegerFolds, TheMagnitudeOfTheLowestIntegerIsNegative) {
  Trial trial(path());
  for (const DType dtype : {i32, i64}) {
    const double lowest = dtype == i32 ? -0x1p31 : -0x1p63;
    const auto wrapped = [&] { return abs(trial.given(Tensor::full(dtype, {64}, lowest))); };
    const auto one = [&] { return cast(trial.input({64}, dtype, 1, 9) > 0, dtype); };
    trial.expect(wrapped() < 0, {1});
    trial.expect(pow(3, wrapped()), {0});
    const Value dividend = one();
    trial.expect(floor_div(dividend, wrapped()), {-1});
  }
  trial.run();
}

TEST_P(IntegerFolds, WideIntegersAreComparedInFull) {
  Trial trial(path());
  const auto wide = [&] { return trial.input({256}, i64, -9, 9); };
  const Value x = wide();
  trial.check(lt(1, x + x));
  const Value y = wide();
  trial.check(ne(bitwise_and(floor_div(y, y), floor_div(wide(), -32767)), 0));
  const auto flag = [&] { return cast(wide() > 0, i64); };
  const Value first = flag();
  trial.check(bitwise_and(first, -flag()));
  const Value second = flag();
  trial.check(bitwise_and(second, abs(flag())));
  trial.run();
}

}  // namespace
}  // namespace andon::test
