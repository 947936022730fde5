// ANDON_CAMPAIGN_GRAPHS sets the number of graphs, and ANDON_CAMPAIGN_SEED the first one's seed.
#include <string>

#include "tests/guards/faulty_graph.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const std::string text = environment(name);
  return text.empty() ? otherwise : std::stoull(text);
}

void run_campaign(Options options, std::uint64_t short_run) {
  const std::uint64_t first = setting("ANDON_CAMPAIGN_SEED", 0);
  const std::uint64_t count = setting("ANDON_CAMPAIGN_GRAPHS", short_run * (full_run() ? 4 : 1));
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const FaultyGraph made = faulty_graph(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + made.graph.to_text());
    options.guard = GuardMode::on;
    const Executable executable = compile(made.graph, options);
    TensorMap state;
    for (const Port& port : executable.updates())
      state[port.name] = copy_of(made.faulty.at(port.name));
    std::optional<GuardReport> found = stop_report(executable, made.faulty);
    for (const auto& [name, before] : state)
      EXPECT_TRUE(same_bits(made.faulty.at(name), before)) << name;
    if (made.fills_row && found && !found->origin.index.empty()) found->origin.index.back() = 0;
    EXPECT_TRUE(names(found, made.planted));

    // The strict mode runs the same kernels, so this compiles nothing more.
    options.guard = GuardMode::strict;
    options.sample_rate = 1;
    const std::int64_t diagnoses = statistics().diagnoses;
    for (const Executable& each : {executable, compile(made.graph, options)}) {
      const std::optional<GuardReport> report = stop_report(each, made.healthy);
      EXPECT_FALSE(report) << report.value_or(GuardReport{}).message;
    }
    EXPECT_EQ(statistics().diagnoses, diagnoses);
  }
}

class Campaign : public OnPath {};
ANDON_ON_PATHS(Campaign, one_path_a_backend());

TEST_P(Campaign, EveryPlantedFaultIsNamedAndTheSameGraphWithoutItIsSilent) {
  run_campaign(path().options(), path().is_vulkan() ? 20 : 60);
}

TEST(ReferenceCampaign, EveryPlantedFaultIsNamedAndTheSameGraphWithoutItIsSilent) {
  run_campaign({.device = "reference"}, 500);
}

}  // namespace
}  // namespace andon::test
