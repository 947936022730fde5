// What `./dev demo` runs: attention, written as plain mathematics, on the CPU and on Vulkan; and
// then once more with a NaN in its input.
#include <algorithm>
#include <andon/andon.hpp>
#include <cmath>
#include <cstdio>
#include <random>

namespace {

constexpr std::int64_t kHeads = 4;
constexpr std::int64_t kTokens = 128;
constexpr std::int64_t kDepth = 64;
constexpr double kTolerance = 1e-4;

andon::Graph attention_graph() {
  andon::Graph graph;
  auto q = graph.input("q", andon::f32, {kHeads, "tokens", kDepth});
  auto k = graph.input("k", andon::f32, {kHeads, "tokens", kDepth});
  auto v = graph.input("v", andon::f32, {kHeads, "tokens", kDepth});
  auto scores = (matmul(q, transpose(k)) / std::sqrt(kDepth)).named("scores");
  auto probs = softmax(scores).named("probs");
  graph.output("context", matmul(probs, v).named("context"));
  return graph;
}

andon::TensorMap random_inputs() {
  std::minstd_rand random;
  std::normal_distribution<float> normal;
  std::vector<float> values(kHeads * kTokens * kDepth);
  andon::TensorMap inputs;
  for (const char* name : {"q", "k", "v"}) {
    std::ranges::generate(values, [&] { return normal(random); });
    inputs[name] = andon::Tensor::from(values, {kHeads, kTokens, kDepth});
  }
  return inputs;
}

/// Prints the plan, the times and the error on one device, and says whether the result is right.
bool show(const andon::Executable& attention, const andon::TensorMap& inputs,
          const std::vector<float>& expected) {
  const andon::Profile profile = andon::profile(attention, inputs, {.min_seconds = 0.2});
  std::printf("%s\n%s\n", to_text(profile.plan).c_str(), to_text(profile).c_str());

  const std::vector<float> actual = attention(inputs)["context"].to_floats();
  float error = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    error = std::max(error, std::abs(actual[i] - expected[i]));
  }
  std::printf("largest difference from the reference: %.1e\n\n", error);
  return error <= kTolerance;
}

/// Says whether the guard stopped the run.
bool show_planted_nan(const andon::Executable& attention, const andon::TensorMap& inputs) {
  std::puts("=== The same, with a NaN planted in k at [2, 100, 7]\n");
  inputs.at("k")
      .view({1}, {}, (2 * kTokens + 100) * kDepth + 7)
      .copy_from(andon::Tensor::from({NAN}, {1}));
  try {
    attention(inputs);
  } catch (const andon::GuardError& error) {
    std::puts(error.what());
    return true;
  }
  return false;
}

bool run_demo() {
  const andon::Graph graph = attention_graph();
  const andon::TensorMap inputs = random_inputs();
  const std::vector<float> expected =
      compile(graph, {.device = "reference"})(inputs)["context"].to_floats();

  bool right = true;
  for (const andon::DeviceInfo& device : andon::devices()) {
    if (device.id == "reference" || !device.unusable.empty()) continue;
    std::printf("=== %s: %s\n\n", device.id.c_str(), device.name.c_str());
    right &= show(compile(graph, {.device = device.id}), inputs, expected);
  }
  return show_planted_nan(compile(graph), inputs) && right;
}

}  // namespace

int main() {
  try {
    if (run_demo()) return 0;
    std::fputs("demo: a result was wrong, or the guard did not trip\n", stderr);
  } catch (const andon::Error& error) {
    std::fprintf(stderr, "demo: %s\n", error.what());
  }
  return 1;
}
