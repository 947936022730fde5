// Loops follow the order of memory, whatever views lie between.
#include "tests/cliffs/plans.hpp"

namespace andon::test {
namespace {

class MemoryOrder : public OnPath {};
ANDON_ON_PATHS(MemoryOrder, one_path_a_backend());
class MemoryOrderOnEachCpu : public OnPath {};
ANDON_ON_PATHS(MemoryOrderOnEachCpu, cpu_paths());

/// Whether a kernel's schedule is that of the same work on a row-major tensor of this shape.
void expect_schedule_of_row_major(const KernelInfo& kernel, const Path& path, const Shape& shape) {
  Trial plain(path);
  plain.check(sum(plain.input(shape), -1));
  const KernelInfo expected = only_kernel(plain);
  EXPECT_EQ(kernel.extents, expected.extents);
  EXPECT_EQ(kernel.method, expected.method);
  EXPECT_EQ(to_string(kernel.tiles), to_string(expected.tiles));
}

TEST_P(MemoryOrder, TheSumOfATransposeIsThatOfAVector) {
  Trial trial(path());
  trial.check(sum(transpose(trial.input({52, 70}))));
  trial.run();
  expect_schedule_of_row_major(only_kernel(trial), path(), {52 * 70});
}

TEST_P(MemoryOrder, AChannelsLastImageIsOneRow) {
  Trial trial(path());
  trial.check(sum(trial.given(laid_out(f32, {3, 12, 7, 9}, {0, 2, 3, 1})), {1, 2, 3}));
  trial.run();
  expect_schedule_of_row_major(only_kernel(trial), path(), {3, 12 * 7 * 9});
}

TEST_P(MemoryOrder, AMapOverOneLayoutIsOneLoop) {
  Trial trial(path());
  const Tensor data = laid_out(f32, {3, 5, 7, 9}, {0, 2, 3, 1});
  trial.check(transpose(trial.given(data) + trial.given(data), {0, 2, 3, 1}));
  trial.run();
  EXPECT_EQ(only_kernel(trial).extents, Dims{945});
}

TEST_P(MemoryOrder, EveryOrderOfAxesGivesTheSameResults) {
  Trial trial(path());
  const Value x = trial.input({"a", "b", "c"});
  trial.check(sum(x, {0, 2}));
  trial.check(argmax(x));
  trial.check(cumsum(x));
  std::vector order{0, 1, 2};
  do {
    for (const Dims& shape : {Dims{3, 5, 6}, Dims{4, 1, 3}}) {
      expect_like_reference(trial.graph, trial.options, {{"x0", laid_out(f32, shape, order)}});
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_P(MemoryOrderOnEachCpu, ColumnMajorRowsAreTransposedOnce) {
  for (const bool scans : {false, true}) {
    Trial trial(path());
    const Value x = trial.given(laid_out(f32, {83, 301}, {1, 0}));
    trial.check(scans ? cumsum(x, 1) : softmax(x));
    trial.run();
    EXPECT_EQ(only_kernel(trial).method, "rows transposed through a tile");
  }
}

TEST_P(MemoryOrderOnEachCpu, ARowWithGapsIsReadInSegments) {
  Trial trial(path());
  const Value x = trial.input({"n", 3, 7, 11});
  const Value centred = x - mean(x, {0, 2, 3}, true);
  trial.check(centred * rsqrt(mean(centred * centred, {0, 2, 3}, true)));
  for (const std::int64_t n : {1, 5, 130}) trial.run({{"n", n}});
  EXPECT_EQ(only_kernel(trial, {{"n", 5}}).method, "one row at a time, in segments");
}

}  // namespace
}  // namespace andon::test
