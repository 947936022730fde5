// Runs the code that is emitted for other vector widths and register counts. LLVM splits wide
// vectors and spills registers, so the host can run all of it.
#include "andon/inspect.hpp"
#include "tests/cpu/scenarios.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

class Generator : public testing::TestWithParam<Scenario> {
 protected:
  /// Runs the scenario, and gives the methods of its kernels.
  static std::string run_on(const Target& target) {
    CpuTrial trial;
    trial.target = with_small_caches(target);
    GetParam().build(trial);
    std::string methods;
    for (const SizeValues& sizes : GetParam().runs) {
      trial.run(sizes);
      for (const KernelInfo& kernel : describe(trial.executable(), trial.inputs(sizes)).kernels) {
        methods += kernel.method + "; ";
      }
    }
    return methods;
  }
};
INSTANTIATE_TEST_SUITE_P(, Generator, testing::ValuesIn(scenarios()),
                         testing::PrintToStringParamName());

TEST_P(Generator, IsRightAcrossManyBlocksAndThreads) {
  Target target = find_target("host");
  target.cpu.vector_bytes = 32;
  target.cpu.vector_registers = 16;
  const std::string methods = run_on(target);
  for (const std::string& method : GetParam().methods) {
    EXPECT_NE(methods.find(method), std::string::npos) << "no '" << method << "' in " << methods;
  }
}

TEST_P(Generator, IsRightWithSixteenLanesAndTheBf16DotProduct) {
  Target target = find_target("host");
  target.cpu.vector_bytes = 64;
  target.cpu.vector_registers = 32;
  target.cpu.bf16_dot = true;
  target.cpu.amx = false;
  run_on(target);
}

TEST_P(Generator, IsRightWithFourLanesAndNoFma) {
  ANDON_FULL_ONLY();
  Target target = find_target("host");
  target.cpu.vector_bytes = 16;
  target.cpu.fma = false;
  run_on(target);
}

}  // namespace
}  // namespace andon::test
