#include <cmath>

#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class RandomNumbers : public OnPath {};
ANDON_ON_PATHS(RandomNumbers, all_paths());

Value seed_of(Trial& trial, std::int64_t seed) {
  return trial.given(Tensor::from_integers({seed}, {}));
}

TEST_P(RandomNumbers, UniformOnesAreSplitMixOnEveryDevice) {
  // The seed 0 hashes to 0, which leaves SplitMix64's own sequence.
  Random sequence(0);
  std::vector<double> expected(3 * 37);
  for (double& value : expected)
    value = std::ldexp(static_cast<double>(sequence.bits() >> 40), -24);
  Trial trial(path());
  trial.expect(random_uniform(seed_of(trial, 0), {3, 37}), expected);
  trial.check(random_uniform(seed_of(trial, -12345678901), {100}), 0);
  trial.run();
}

TEST_P(RandomNumbers, HaveTheRightMomentsAndNeighbouringSeedsAreUnrelated) {
  Trial trial(path());
  const Value z = random_normal(seed_of(trial, 1), {40'000});
  const Value other = random_normal(seed_of(trial, 2), {40'000});
  trial.expect(mean(z), {0}, 0.02);
  trial.expect(mean(z * z), {1}, 0.03);
  trial.expect(mean(z * z * z * z), {3}, 0.07);
  trial.expect(mean(z * other), {0}, 0.02);
  trial.run();
}

TEST_P(RandomNumbers, ShiftsTakeAnyCount) {
  Trial trial(path());
  for (const DType type : {i32, i64}) {
    const Value x = trial.given(Tensor::from_integers({-8, 5, -8, 5, -8, 5}, {6}, type));
    const Value count = trial.given(Tensor::from_integers({1, 2, 64, 64, -1, 0}, {6}, type));
    trial.expect(shift_left(x, count), {-16, 20, 0, 0, 0, 5});
    trial.expect(shift_right(x, count), {-4, 1, -1, 0, -1, 5});
  }
  trial.run();
}

}  // namespace
}  // namespace andon::test
