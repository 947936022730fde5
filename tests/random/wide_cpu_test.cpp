// Random graphs for processors with AVX-512, and with the bf16 dot product or AMX, on a host that
// may have none of those.
#include <algorithm>
#include <array>
#include <fstream>

#include "andon/inspect.hpp"
#include "andon/log.hpp"
#include "codegen/cpu/backend.hpp"
#include "engine/engine.hpp"
#include "tests/random/sample.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

/// Each graph runs with the vector shape of `target`, which LLVM splits as the host needs. Its
/// kernels are also compiled with the instructions of `real`. Gives the number that used AMX.
int run_and_compile(const Target& target, const Target& real, const std::vector<Sample>& samples) {
  const TemporaryFolder folder;
  const Path path{"cpu_wide", "cpu", folder.path() + "/wide.json"};
  std::ofstream(path.target) << to_json({{.id = "cpu", .target = target}});

  set_log_level(LogLevel::error);  // Many of these graphs rightly trip a guard, which warns.
  int on_amx = 0;
  for (const Sample& sample : samples) {
    EXPECT_EQ(find_fault(sample, path), "") << to_text(sample);
    Options options = sample.options;
    options.device = "cpu";
    const Executable executable = compile(sample.graph, target, options);
    const auto sized = engine::ExecutableAccess::engine(executable)
                           .plan_for(engine::in_port_order(executable.inputs(), sample.inputs));
    for (std::size_t i = 0; i < sized->steps.size(); ++i) {
      if (sized->steps[i].skipped) continue;
      const codegen::Schedule& schedule = sized->steps[i].schedule;
      EXPECT_NO_THROW(codegen::cpu::emit(real, *sized->plan->steps[i].kernel, schedule));
      if (schedule.method.find("AMX") != std::string::npos) ++on_amx;
    }
  }
  set_log_level(LogLevel::warn);
  return on_amx;
}

TEST(WideCpu, RunsAndCompilesRandomGraphs) {
  Target wide = host_with_amx();
  wide.cpu.bf16_dot = true;
  wide.cpu.amx = false;
  Target real = find_target("x86-64-v4");
  real.cpu.model = "sapphirerapids";
  real.cpu.features = "+avx512bf16";
  real.cpu.bf16_dot = true;
  std::vector<Sample> samples;
  while (samples.size() < (full_run() ? 60 : 20)) samples.push_back(generate(samples.size()));
  run_and_compile(wide, real, samples);
}

/// Few random graphs have a product that is large enough for AMX, so only those are run.
/// ANDON_AMX_GRAPHS says how many.
TEST(WideCpu, RunsAndCompilesRandomGraphsOnAmx) {
  const std::string given = environment("ANDON_AMX_GRAPHS");
  const int count = !given.empty() ? std::stoi(given) : full_run() ? 40 : 4;
  const Target target = host_with_amx();
  const std::array kinds{Repertoire::basic, Repertoire::decoding, Repertoire::images,
                         Repertoire::quantized};
  std::vector<Sample> samples;
  for (int seed = 0; std::ssize(samples) < count && seed < 1000 * count; ++seed) {
    Sample sample = generate(seed, kinds[seed % kinds.size()]);
    sample.options.precision = Precision::bf16;
    const auto on_amx = [](const KernelInfo& info) {
      return info.method.find("AMX") != std::string::npos;
    };
    if (std::ranges::any_of(describe(sample.graph, target, sample.options).kernels, on_amx)) {
      samples.push_back(std::move(sample));
    }
  }
  EXPECT_GE(run_and_compile(target, find_target("x86-64-amx"), samples), count * 3 / 4);
}

}  // namespace
}  // namespace andon::test
