// Runs the matvec skeleton, and attention for a few queries, on the device.
#include "tests/shaders/on_device.hpp"

namespace andon::test {
namespace {

class Streamed : public OnChangedTarget {
 protected:
  /// A gated product of a normalised row, beside a plain one with other columns.
  void check_layer(std::int64_t depth, DType dtype) {
    const Value x = layer_norm(trial.input({1, depth}, dtype), trial.weight({depth}, dtype),
                               trial.weight({depth}, dtype));
    const auto linear = [&](std::int64_t columns) {
      return matmul(x, transpose(trial.weight({columns, depth}, dtype, -0.05, 0.05)));
    };
    const Value gate = linear(67);
    trial.check(silu(gate) * linear(67));
    trial.check(linear(19) + trial.weight({19}, dtype));
  }
};
ANDON_ON_PATHS(Streamed, plain_vulkan_path());

TEST_P(Streamed, AMatvecNeedsNoShuffles) {
  gpu().pins_subgroup_size = false;
  gpu().shared_bytes = 1 << 10;
  check_layer(1000, f32);
  run_expecting("streamed");
  EXPECT_EQ(trial.kernels(), "matvec");
}

TEST_P(Streamed, AMatvecsShortRowsShareAWorkgroup) {
  gpu().max_loop_iterations = 0;
  gpu().software = false;
  gpu().compute_units = 1;
  check_layer(24, f16);
  run_expecting("streamed");
}

TEST_P(Streamed, AMatvecsLongestOddRowIsWithinTheLoopLimit) {
  ANDON_FULL_ONLY();
  gpu().max_workgroup_threads = 8;
  check_layer(32'767, f32);
  run_expecting("streamed");
}

TEST_P(Streamed, AFewQueriesSeeAnyNumberOfKeys) {
  gpu().compute_units = 5;
  const Value k = trial.input({2, "keys", 24}, f16);
  const Value v = trial.input({2, "keys", 40}, f16);
  trial.check(
      attention(trial.input({2, 7, 24}, f16), k, v, {.causal = true, .offset = Size("keys") - 7}));
  for (const std::int64_t keys : {7, 8, 9, 100, 3000}) run_expecting("streamed", {{"keys", keys}});
}

TEST_P(Streamed, SplitKeysMayAllBeMasked) {
  gpu().compute_units = 6;
  constexpr std::int64_t kKeys = 5000;
  // By query: nothing visible, only the last key, and rising scores.
  const Value mask = trial.given(tabulate(f32, {3, kKeys}, [](std::int64_t i) -> double {
    if (i < 2 * kKeys) return i == 2 * kKeys - 1 ? 0 : -kInf;
    return static_cast<double>(i - 2 * kKeys) / 200;
  }));
  const Value k = trial.input({kKeys, 8});
  trial.check(attention(trial.input({3, 8}), k, trial.input({kKeys, 8}), mask));
  run_expecting("streamed, split keys");
}

}  // namespace
}  // namespace andon::test
