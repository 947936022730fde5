// Runs each method of the sort and scatter skeletons on the device.
#include "tests/shaders/on_device.hpp"

namespace andon::test {
namespace {

class Ordering : public OnChangedTarget {
 protected:
  /// Makes tiles of 64 entries or so, so that short rows take several passes.
  void shrink_tiles() {
    gpu().max_workgroup_threads = 16;
    gpu().compute_units = 1;
  }
  /// Small integers, whose sums are exact in any order.
  Value whole(const Shape& shape) { return cast(trial.input(shape, i32, -3, 3), f32); }
};
ANDON_ON_PATHS(Ordering, plain_vulkan_path());

TEST_P(Ordering, ShortRowsShareATile) {
  const Value count = trial.input({"count"});
  trial.check(argsort(trial.input({"rows", "n"}, i32, -9, 9), -1, false, count.size(0)));
  for (const std::int64_t n : {1, 3, 4, 5, 64, 100}) {
    for (const std::int64_t kept : {std::int64_t{1}, (n + 1) / 2, n}) {
      run_expecting("rows in shared memory", {{"rows", 41}, {"n", n}, {"count", kept}});
    }
  }
}

TEST_P(Ordering, TheHighestKeyComesBeforeThePadding) {
  const Tensor highest = tabulate(i32, {2, 1500}, [](std::int64_t i) { return INT32_MAX - i % 2; });
  trial.check(argsort(trial.given(highest)));
  trial.run();
}

TEST_P(Ordering, LongRowsAreMergedByRankOrInPairs) {
  shrink_tiles();
  const Value count = trial.input({"count"});
  trial.check(argsort(trial.input({2, "n"}, i64, -300, 300), -1, true, count.size(0)));
  for (const std::int64_t kept : {1, 5, 63}) {
    run_expecting("merged by rank", {{"n", 4999}, {"count", kept}});
  }
  for (const std::int64_t kept : {150, 513}) {
    run_expecting("merged by rank", {{"n", 513}, {"count", kept}});
  }
  for (const std::int64_t kept : {200, 1000, 2049}) {
    run_expecting("merged in pairs", {{"n", 2049}, {"count", kept}});
  }
}

TEST_P(Ordering, TheUnrolledSortIsRightToo) {
  ANDON_FULL_ONLY();
  gpu().max_loop_iterations = 0;
  gpu().software = false;
  gpu().compute_units = 16;
  trial.check(argsort(trial.input({3, "n"}, i32, -5000, 5000)));
  run_expecting("rows in shared memory", {{"n", 1000}});
  run_expecting("merged by rank", {{"n", 5000}});
  run_expecting("merged in pairs", {{"n", 70'001}});
}

TEST_P(Ordering, RowsOfSourcesReachFewTargetsOrMany) {
  shrink_tiles();
  const Value at = trial.input({2, "n", 1}, i32, 0, 1) * trial.input({2, "n", 1}, i32, 0, 29);
  trial.check(scatter_add(whole({2, 30, 12}), at, whole({2, "n", 12}), 1), 0);
  run_expecting("few sources", {{"n", 32}});
  for (const std::int64_t n : {33, 128, 129, 1500}) run_expecting("sorted by target", {{"n", n}});
}

TEST_P(Ordering, TheLastOfManySourcesWinsAlongAnOuterAxis) {
  trial.check(
      scatter(trial.input({9, 5}), trial.input({300, 5}, i64, 0, 7), trial.input({300, 5}), 0), 0);
  run_expecting("sorted by target");
}

TEST_P(Ordering, OneTargetTakesMoreSourcesThanALoopMayHaveIterations) {
  constexpr std::int64_t kSources = 70'000;
  const Tensor at = tabulate(i32, {kSources}, [](std::int64_t i) { return i % 999 == 0 ? 0 : 2; });
  trial.check(scatter_add(whole({4}), trial.given(at), whole({kSources}) + 1, 0), 0);
  run_expecting("sorted by target");
}

TEST_P(Ordering, ATargetsFewSourcesAreAddedInTheirOrder) {
  // Each 1 is lost after 2^24, and would be kept if the ones were added first.
  const Tensor values = tabulate(f32, {60}, [](std::int64_t i) { return i < 2 ? 0x1p24 : 1; });
  const Tensor at = tabulate(i32, {60}, [](std::int64_t i) { return i % 2; });
  const Value zeros = trial.given(Tensor::full(f32, {2}, 0));
  const std::string y = trial.check(scatter_add(zeros, trial.given(at), trial.given(values), 0));
  EXPECT_TRUE(same_bits(trial.run()[y], Tensor::full(f32, {2}, 0x1p24)));
}

}  // namespace
}  // namespace andon::test
