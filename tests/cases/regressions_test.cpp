// Faults that random graphs found, reduced.
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Regressions : public OnPath {};
ANDON_ON_PATHS(Regressions, all_paths());

TEST_P(Regressions, AScaleIsNotDistributedOverASubtraction) {
  Trial trial(path());
  const Value x = trial.input({64}, f32, 9999, 10001);
  trial.check((10000 - x) * 0.3, 1e-6);
  trial.check((x + -10000) / 3, 1e-6);
  trial.run();
}

}  // namespace
}  // namespace andon::test
