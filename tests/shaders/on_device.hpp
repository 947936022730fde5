// A fixture for tests that run on the Vulkan device with some of its limits changed.
#pragma once

#include <string>
#include <string_view>

#include "andon/inspect.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {

class OnChangedTarget : public OnPath {
 protected:
  OnChangedTarget() : trial(path()) {}
  void SetUp() override {
    OnPath::SetUp();
    if (!IsSkipped() && !HasFailure()) trial.target = path().resolve();
  }
  GpuTarget& gpu() { return trial.target.value().gpu; }

  /// Runs, and expects `words` in the method of some kernel.
  void run_expecting(std::string_view words, const SizeValues& sizes = {}) {
    trial.run(sizes);
    std::string methods;
    for (const KernelInfo& kernel : describe(trial.executable(), trial.inputs(sizes)).kernels) {
      methods += kernel.method + "; ";
    }
    EXPECT_NE(methods.find(words), std::string::npos) << methods;
  }

  Trial trial;
};

}  // namespace andon::test
