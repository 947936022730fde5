// Times an executable, as a whole and kernel by kernel.
#include <algorithm>
#include <chrono>

#include "engine/engine.hpp"
#include "engine/inspect/inspection.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

// This many samples give a steady median, and bound the memory that the samples take.
constexpr std::size_t kMaxCalls = 100'000;
constexpr std::size_t kMaxKernelCalls = 1'000;

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

double median(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

/// Repeats `call`, at least once, until it has used the fraction `share` of both the time and the
/// number of calls that the options ask for.
void repeat(const ProfileOptions& options, double share, std::size_t max_calls,
            std::string_view stage, const std::function<void()>& call) {
  const double min_seconds = options.min_seconds * share;
  const double min_calls = std::max(1.0, options.min_calls * share);
  const Stopwatch watch;
  double done = 0;
  for (std::size_t calls = 1; done < 1; ++calls) {
    if (options.progress) options.progress(stage, done);
    call();
    const double by_time =
        watch.seconds() >= min_seconds || calls >= max_calls ? 1 : watch.seconds() / min_seconds;
    done = std::min(by_time, static_cast<double>(calls) / min_calls);
  }
}

std::vector<KernelTime> kernel_times(const PlanInfo& plan,
                                     const std::vector<std::vector<double>>& samples) {
  std::vector<KernelTime> times(plan.kernels.size());
  for (std::size_t i = 0; i < times.size(); ++i) {
    if (plan.kernels[i].skipped) continue;
    KernelTime& time = times[i];
    time.seconds = median(samples[i]);
    if (time.seconds <= 0) continue;
    time.gflops = plan.kernels[i].operations / time.seconds / 1e9;
    time.gigabytes_per_second = static_cast<double>(plan.kernels[i].bytes) / time.seconds / 1e9;
  }
  return times;
}

}  // namespace

Profile profile(const Executable& executable, const TensorMap& inputs,
                const ProfileOptions& options) {
  if (!(options.min_seconds >= 0)) {
    fail(ErrorKind::input, "profile: min_seconds is ", options.min_seconds);
  }
  engine::Engine& engine = engine::ExecutableAccess::engine(executable);
  const bool on_vulkan = executable.target().backend == Backend::vulkan;
  std::vector<Tensor> placed = engine::in_port_order(executable.inputs(), inputs);
  const std::string place = on_vulkan ? executable.device() : "cpu";
  for (Tensor& input : placed) input = input.to(place);
  // The calls update copies, and each starts from the caller's values: repeated updates could
  // overflow, or move a position past the end of a cache.
  std::vector<std::pair<Tensor, Tensor>> copies_and_originals;
  const auto reset_state = [&] {
    for (const auto& [copy, original] : copies_and_originals) copy.copy_from(original);
  };
  for (const Port& updated : executable.updates()) {
    const auto port = std::ranges::find(executable.inputs(), updated.name, &Port::name);
    Tensor& input = placed[static_cast<std::size_t>(port - executable.inputs().begin())];
    const Tensor copy = Tensor::empty(input.dtype(), input.shape(), place);
    copies_and_originals.emplace_back(copy, std::exchange(input, copy));
  }
  reset_state();

  Profile result{.device = executable.device()};
  if (options.progress) options.progress("compiling", 0);
  const std::int64_t compiled_before = statistics().kernels_compiled;
  const Stopwatch compiling;
  const auto sized = engine.plan_for(placed, options.sizes);
  result.compile_seconds = compiling.seconds();
  result.kernels_compiled = statistics().kernels_compiled - compiled_before;
  result.plan = engine::describe_plan(*sized, executable.target());

  // The first call allocates the outputs and the arena, and packs the weights.
  std::vector<Tensor> outputs(executable.outputs().size());
  engine.run(placed, outputs, nullptr, options.sizes);
  for (Tensor& output : outputs) output = output.to(place);

  std::vector<double> seconds;
  repeat(options, 1, SIZE_MAX, "timing", [&] {
    reset_state();
    const Stopwatch call;
    engine.run(placed, outputs, nullptr, options.sizes);
    const double taken = call.seconds();
    if (seconds.size() < kMaxCalls) seconds.push_back(taken);
    seconds[static_cast<std::size_t>(result.calls++) % kMaxCalls] = taken;
  });
  result.seconds = median(seconds);
  result.best_seconds = std::ranges::min(seconds);

  // Timestamps slow a call down, so the device's time and the kernels' times are each measured in
  // calls of their own.
  if (on_vulkan) {
    seconds.clear();
    repeat(options, 0.5, kMaxCalls, "timing the device", [&] {
      reset_state();
      runtime::Timings timings;
      engine.run(placed, outputs, &timings, options.sizes);
      seconds.push_back(timings.device_seconds);
    });
    result.device_seconds = median(seconds);
  }
  if (!options.kernels || result.plan.kernels.empty()) return result;

  std::vector<std::vector<double>> samples(result.plan.kernels.size());
  repeat(options, 0.5, kMaxKernelCalls, "timing kernels", [&] {
    reset_state();
    runtime::Timings timings{.per_step = true};
    engine.run(placed, outputs, &timings, options.sizes);
    timings.steps.resize(samples.size());  // A device without timestamps gives none.
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i].push_back(timings.steps[i]);
  });
  result.kernels = kernel_times(result.plan, samples);
  if (options.ceiling) engine::measure_ceilings(executable, result, options.progress);
  return result;
}

}  // namespace andon
