// The composites that NumPy's users expect. tests/python/test_numpy_api.py compares them with
// NumPy.
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Arrangements : public OnPath {};
ANDON_ON_PATHS(Arrangements, all_paths());

TEST_P(Arrangements, GiveTheirKnownAnswers) {
  Trial trial(path());
  const Value x = trial.given(Tensor::from({1, 2, 3, 6, 5, 4}, {2, 3}), Shape{"rows", 3});
  const Value picks = trial.given(Tensor::from_integers({1, -2}, {2}));
  const std::vector<Value> columns = split(x, 3, 1);
  trial.expect(stack({columns[2], columns[0]}, 0), {3, 4, 1, 6});
  trial.expect(split_at(x, {1}, -1)[1], {2, 3, 5, 4});
  trial.expect(tril(x) + triu(x, 2), {1, 0, 3, 6, 5, 0});
  trial.expect(argmin(x, 1), {0, 2});
  trial.expect(var(x, 1, false, 1), {1, 1});
  trial.expect(take_nd(x, {picks, picks}), {5, 2});
  trial.expect(einsum("ij,kj", {x, x}), {14, 28, 28, 77});
  trial.run();
}

TEST_P(Arrangements, AttentionWrittenWithEinsumIsOneKernel) {
  Trial trial(path());
  const Value q = trial.input({2, "n", 16});
  const Value k = trial.input({2, "n", 16});
  trial.check(einsum("hqk,hkd->hqd", {softmax(einsum("hqd,hkd->hqk", {q, k})), k}));
  trial.run({{"n", 20}});
  EXPECT_EQ(trial.kernels(), "attention");
}

}  // namespace
}  // namespace andon::test
