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

  /// Makes attention take the unrolled schedules of real hardware. A software device takes a minute
  /// to compile those with large tiles, so it gets room only for small ones.
  void unroll_attention() {
    if (gpu().software) gpu().shared_bytes = 3200;
    gpu().max_loop_iterations = 0;
    gpu().software = false;
    gpu().compute_units = 4;
    gpu().subgroup_sizes = {{gpu().subgroup_size, 255, gpu().max_workgroup_threads}};
  }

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
