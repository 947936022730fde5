// Measures the two ceilings of a device's roofline, its arithmetic rate and its memory bandwidth,
// by timing a large product and a copy.
#include <algorithm>
#include <bit>
#include <map>

#include "andon/ops.hpp"
#include "engine/engine.hpp"
#include "engine/inspect/inspection.hpp"

namespace andon::engine {
namespace {

// This is larger than any cache, so a larger copy would run at the same rate.
constexpr std::int64_t kMaxCopyBytes = std::int64_t{512} << 20;
constexpr std::int64_t kMinCopyBytes = 1 << 10;
constexpr double kMaxProductSeconds = 0.1;

Graph copy_graph() {
  Graph graph;
  graph.output("y", graph.input("x", f32, {"n"}) + 1);
  return graph;
}

class Ceilings {
 public:
  explicit Ceilings(const Engine::Description& subject)
      : target_(subject.target),
        options_{
            .device = subject.device, .guard = GuardMode::off, .threads = subject.options.threads},
        copy_(compile(copy_graph(), target_, options_)) {}

  double gflops(DType operand) {
    const auto [entry, fresh] = gflops_.try_emplace(operand, 0);
    // Each size takes 64 times as long as the last. Stop when the next would be slow.
    for (std::int64_t n = 256; fresh && n <= 4096; n *= 4) {
      Graph graph;
      graph.output("c",
                   matmul(graph.input("a", operand, {n, n}), graph.weight("b", operand, {n, n})));
      const Tensor square = Tensor::full(operand, {n, n}, 1.0 / 64);
      const KernelTime time =
          time_of(compile(graph, target_, options_, {{"b", square}}), "a", square);
      entry->second = std::max(entry->second, time.gflops);
      if (time.seconds * 64 > kMaxProductSeconds) break;
    }
    return entry->second;
  }

  /// The rate of a copy that touches about `bytes`, and so runs from the same level of cache.
  double gigabytes_per_second(std::int64_t bytes) {
    std::int64_t most = kMaxCopyBytes;
    if (target_.backend == Backend::vulkan) {
      most = std::min({most, target_.gpu.max_binding_bytes, target_.gpu.max_allocation_bytes});
    }
    const auto footprint = static_cast<std::int64_t>(
        std::bit_floor(static_cast<std::uint64_t>(std::min(std::max(bytes, kMinCopyBytes), most))));
    const auto [entry, fresh] = copy_rates_.try_emplace(footprint, 0);
    if (fresh) {
      const Tensor source = Tensor::full(f32, {footprint / (std::int64_t{2} * size_of(f32))}, 1);
      entry->second = time_of(copy_, "x", source).gigabytes_per_second;
    }
    return entry->second;
  }

 private:
  static KernelTime time_of(const Executable& executable, const char* input, const Tensor& value) {
    const ProfileOptions brief{.min_seconds = 0.01, .min_calls = 6, .ceiling = false};
    return profile(executable, {{input, value}}, brief).kernels.front();
  }

  Target target_;
  Options options_;
  Executable copy_;
  std::map<DType, double> gflops_;
  std::map<std::int64_t, double> copy_rates_;
};

double ratio(double rate, double ceiling) { return ceiling > 0 ? rate / ceiling : 0; }

}  // namespace

void measure_ceilings(const Executable& executable, Profile& profile, const Progress& progress) {
  Ceilings ceilings(ExecutableAccess::engine(executable).description());
  const std::size_t count = profile.kernels.size();
  for (std::size_t i = 0; i < count; ++i) {
    if (progress) {
      progress("measuring the ceiling", static_cast<double>(i) / static_cast<double>(count));
    }
    const KernelInfo& kernel = profile.plan.kernels[i];
    if (kernel.skipped) continue;
    KernelTime& time = profile.kernels[i];
    time.ceiling_gflops = ceilings.gflops(kernel.operand);
    time.ceiling_gigabytes_per_second = ceilings.gigabytes_per_second(kernel.bytes);
    time.share = std::max(ratio(time.gflops, time.ceiling_gflops),
                          ratio(time.gigabytes_per_second, time.ceiling_gigabytes_per_second));
  }
}

}  // namespace andon::engine
