// Concats, pads and updated slices, which a map kernel runs piece by piece.
#include "tests/cliffs/plans.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

class Pieces : public OnPath {};
ANDON_ON_PATHS(Pieces, one_path_a_backend());
class PiecesOnEachCpu : public OnPath {};
ANDON_ON_PATHS(PiecesOnEachCpu, cpu_paths());

Value concat_of_inputs(Trial& trial, int count, const Shape& shape, int axis, DType dtype = f32) {
  std::vector<Operand> parts;
  parts.reserve(count);
  for (int i = 0; i < count; ++i) parts.emplace_back(trial.input(shape, dtype, -100, 100));
  return concat(parts, axis);
}

TEST_P(Pieces, ManyPartsAreOneKernelAndNoScratch) {
  for (const auto& [count, axis] : {std::pair(5, 0), std::pair(40, 1), std::pair(200, 0)}) {
    Trial trial(path());
    trial.check(concat_of_inputs(trial, count, {9, 28}, axis), 0);
    trial.run();
    EXPECT_TRUE(has_method(only_kernel(trial), "piece by piece")) << count;
    EXPECT_EQ(plan_of(trial).scratch_bytes, 0);
  }
}

TEST_P(Pieces, StackAlongTheLastAxis) {
  Trial trial(path());
  trial.check(concat_of_inputs(trial, 12, {101, 1}, 1), 0);
  trial.run();
  EXPECT_TRUE(has_method(only_kernel(trial), "piece by piece"));
}

TEST_P(Pieces, AReductionReadsManyPartsFromMemory) {
  Trial trial(path());
  trial.check(max(concat_of_inputs(trial, 9, {8, 20}, 0), 0));
  trial.run();
  EXPECT_EQ(trial.kernels(), "map reduce");
}

TEST_P(Pieces, AFewPartsStayFused) {
  Trial trial(path());
  trial.check(max(concat_of_inputs(trial, 3, {30, 20}, 0), 0));
  trial.run();
  EXPECT_EQ(trial.kernels(), "reduce");
}

TEST_P(Pieces, PartsMayBeEmptyAtSomeSizes) {
  Trial trial(path());
  std::vector<Operand> parts;
  for (const char* name : {"a", "b", "a", "c", "b", "a"})
    parts.emplace_back(trial.input({name, 8}));
  trial.check(concat(parts, 0), 0);
  for (const std::int64_t a : {0, 3}) {
    for (const std::int64_t b : {0, 1, 700}) trial.run({{"a", a}, {"b", b}, {"c", 2}});
  }
}

TEST_P(Pieces, NewLengthsShareTheirCode) {
  Trial trial(path());
  trial.check(concat({trial.input({3, "past", 16}), trial.input({3, "new", 16})}, 1), 0);
  trial.run({{"past", 5}, {"new", 1}});
  const std::int64_t compiled = statistics().kernels_compiled;
  for (const std::int64_t past : {0, 6, 700}) trial.run({{"past", past}, {"new", 2}});
  EXPECT_EQ(statistics().kernels_compiled, compiled);
}

/// Parts of several lengths: inputs, slices of one tensor at any offset, constants and arithmetic.
Value mixed_concat(Trial& trial, Random& random) {
  const DType dtype = random.pick({f32, f16, bf16, i8, i64});
  const int axis = static_cast<int>(random.integer(0, 2));
  Shape shape{random.integer(1, 3), random.integer(1, 9), random.pick({1, 4, 24, 77})};
  shape[axis] = 150;
  const Value common = trial.input(shape, dtype, -9, 9);
  const std::int64_t unit = random.pick({1, 4, 16});
  std::vector<Operand> parts;
  for (std::int64_t count = random.pick({2, 3, 4, 7, 12}); count > 0; --count) {
    shape[axis] = unit * random.integer(1, 5);
    const Value cut = narrow(common, axis, random.integer(0, 70), shape[axis]);
    const Value own = trial.input(shape, dtype, -9, 9);
    const Value reversed = slice(own, axis, {}, {}, -1);
    const Value same = broadcast_to(narrow(own, axis, 0, 1), shape);
    parts.emplace_back(random.pick({cut, cut, own, own, own + cut, -own, reversed, same}));
  }
  const Value joined = concat(parts, axis);
  return random.chance(0.3) ? joined + trial.input({joined.size(2)}, dtype, -9, 9) : joined;
}

TEST_P(Pieces, RandomConcatsMatchTheReference) {
  const int seeds = full_run() ? 150 : 12;
  int by_pieces = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Trial trial(path());
    trial.placing.shifted = seed % 4 == 3;
    trial.check(mixed_concat(trial, random));
    trial.run();
    const PlanInfo plan = plan_of(trial);
    by_pieces += has_method(plan.kernels.at(0), "piece by piece") ? 1 : 0;
  }
  EXPECT_GT(by_pieces, seeds / 4);
}

TEST_P(Pieces, AGuardSeesEveryPart) {
  for (const int bad : {0, 3, 6}) {
    Trial trial(path());
    trial.check(concat_of_inputs(trial, 7, {4, 80}, 1, f16));
    TensorMap inputs = trial.inputs();
    inputs["x" + std::to_string(bad)] =
        tabulate(f16, {4, 80}, [](std::int64_t i) { return i == 319 ? kNan : 1; });
    EXPECT_TRUE(fails([&] { trial.executable()(inputs); }, ErrorKind::guard, {"NaN"})) << bad;
  }
}

TEST_P(PiecesOnEachCpu, NarrowTypesJoinAlongTheLastAxis) {
  for (const DType dtype : {boolean, i8, f16}) {
    Trial trial(path());
    trial.check(concat({trial.input({5, "n"}, dtype), trial.input({5, 300}, dtype)}, 1), 0);
    for (const std::int64_t n : {0, 3, 139}) trial.run({{"n", n}});
    EXPECT_TRUE(has_method(only_kernel(trial, {{"n", 139}}), "piece by piece"));
  }
}

TEST_P(PiecesOnEachCpu, EveryModeOfPadCutsTheRows) {
  for (const PadMode mode :
       {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    Trial trial(path());
    trial.check(pad(trial.input({2, 5, 41}, f16), {3, 2, 1, 2}, mode), 0);
    trial.run();
    EXPECT_TRUE(has_method(plan_of(trial).kernels.back(), "piece by piece"));
  }
}

}  // namespace
}  // namespace andon::test
