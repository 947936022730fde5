// By default each path runs a seeded sample of the chains. ANDON_CHAINS=SHARD:SHARDS runs all of
// them, as that many processes would together: 0:1 is everything, and 3:16 the fourth sixteenth.
#include "tests/random/op_chains.hpp"

#include <algorithm>
#include <cstdio>
#include <span>

#include "andon/executable.hpp"
#include "support/strings.hpp"
#include "tests/support/bounds.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/paths.hpp"

namespace andon::test {
namespace {

class OpChains : public OnPath {
 protected:
  using Lister = std::vector<Chain> (*)(DType, Random&);

  /// Runs the chains that `list` gives, `batch` to a graph. A sample is about one batch.
  void run(DType dtype, Lister list, std::size_t batch) {
    const std::string shard = environment("ANDON_CHAINS");
    Random random(static_cast<std::uint64_t>(dtype));
    const TensorMap data = chain_data(random);
    const std::vector<Chain> all = list(dtype, random);
    std::size_t first = 0;
    std::size_t step = batch;
    std::size_t end = all.size();
    if (shard.empty()) {
      // Each path has a sample of its own.
      for (const char letter : path().name) first = (first * 31 + letter) % (all.size() / 2);
      end = first + (full_run() ? 3 : 1) * batch / (path().is_vulkan() ? 2 : 1);
    } else {
      first = std::stoull(shard) * batch;
      step *= std::stoull(shard.substr(shard.find(':') + 1));
    }
    std::size_t done = 0;
    for (; first < end; first += step) {
      const std::size_t count = std::min(batch, end - first);
      check(dtype, data, std::span(all).subspan(first, count));
      done += count;
      if (!shard.empty()) std::puts(cat(done, " of ", all.size(), " chains on ", dtype).c_str());
    }
  }

  void run_all(DType dtype) {
    run(dtype, stored_chains, 32);
    run(dtype, reduced_chains, 3);
    // Bounds that are too wide would let any result pass.
    EXPECT_GE(sharp_ * 4, elements_ * 3);
  }

 private:
  void check(DType dtype, const TensorMap& data, std::span<const Chain> chains) {
    ChainGraph batch(dtype, data);
    std::vector<std::string> formulas;
    for (const Chain& chain : chains) formulas.push_back(batch.add_output(chain));
    const Options options = path().options(GuardMode::off);
    const Outputs results = compile(batch.graph, options)(batch.inputs);
    const ir::Graph& graph = *ir::GraphAccess::graph(batch.graph);
    Bounds bounds(graph, batch.inputs, options);
    for (std::size_t i = 0; i < formulas.size(); ++i) {
      const ir::Output& output = graph.outputs[i];
      EXPECT_TRUE(bounds.hold(output.node, results[output.name].to("cpu")))
          << "on " << cat(dtype) << ": " << formulas[i];
      sharp_ += std::ranges::count_if(bounds.of(output.node), &Range::is_sharp);
      elements_ += std::ssize(bounds.of(output.node));
    }
  }

  std::int64_t sharp_ = 0;
  std::int64_t elements_ = 0;
};

/// Scalar ops don't depend on the matrix units.
std::vector<Path> scalar_paths() {
  std::vector<Path> paths = all_paths();
  std::erase_if(paths, [](const Path& path) { return path.is_cooperative(); });
  return paths;
}
ANDON_ON_PATHS(OpChains, scalar_paths());

TEST_P(OpChains, AreRightOnBool) { run_all(boolean); }
TEST_P(OpChains, AreRightOnI8) { run_all(i8); }
TEST_P(OpChains, AreRightOnU8) { run_all(u8); }
TEST_P(OpChains, AreRightOnI32) { run_all(i32); }
TEST_P(OpChains, AreRightOnI64) { run_all(i64); }
TEST_P(OpChains, AreRightOnF32) { run_all(f32); }
TEST_P(OpChains, AreRightOnF16) { run_all(f16); }
TEST_P(OpChains, AreRightOnBf16) { run_all(bf16); }

}  // namespace
}  // namespace andon::test
