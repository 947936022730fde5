// Random graphs for a processor with AVX-512 and the bf16 dot product, on a host that may have
// neither.
#include <fstream>

#include "andon/log.hpp"
#include "codegen/cpu/backend.hpp"
#include "engine/engine.hpp"
#include "tests/random/sample.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

/// Each graph runs with that processor's vector shape, which LLVM splits as the host needs. Its
/// kernels are also compiled with the real instructions.
TEST(WideCpu, RunsAndCompilesRandomGraphs) {
  DeviceInfo wide{.id = "cpu", .target = find_target("host")};
  wide.target.cpu.vector_bytes = 64;
  wide.target.cpu.vector_registers = 32;
  wide.target.cpu.bf16_dot = true;
  const TemporaryFolder folder;
  const Path path{"cpu_wide", "cpu", folder.path() + "/wide.json"};
  std::ofstream(path.target) << to_json({wide});
  Target real = find_target("x86-64-v4");
  real.cpu.model = "sapphirerapids";
  real.cpu.features = "+avx512bf16";
  real.cpu.bf16_dot = true;

  set_log_level(LogLevel::error);  // Many of these graphs rightly trip a guard, which warns.
  const std::uint64_t count = full_run() ? 60 : 20;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    const Sample sample = generate(seed);
    EXPECT_EQ(find_fault(sample, path), "") << "seed " << seed;
    Options options = sample.options;
    options.device = "cpu";
    const Executable executable = compile(sample.graph, wide.target, options);
    const auto sized = engine::ExecutableAccess::engine(executable)
                           .plan_for(engine::in_port_order(executable.inputs(), sample.inputs));
    for (std::size_t i = 0; i < sized->steps.size(); ++i) {
      if (sized->steps[i].skipped) continue;
      const ir::Kernel& kernel = *sized->plan->steps[i].kernel;
      EXPECT_NO_THROW(codegen::cpu::emit(real, kernel, sized->steps[i].schedule));
    }
  }
  set_log_level(LogLevel::warn);
}

}  // namespace
}  // namespace andon::test
