#include "engine/tuning/tuner.hpp"

#include <mutex>

#include "engine/tuning/budget.hpp"
#include "runtime/vulkan/device.hpp"
#include "support/digest.hpp"
#include "support/fields.hpp"

namespace andon::engine {
namespace {

std::string device_identity(const TuningDevice& device) {
  if (device.number < 0) {
    return digest("cpu", key_of(runtime::cpu_device().name, device.target.cpu, device.threads));
  }
  const auto gpu = runtime::vulkan::open_device(device.number);
  return digest("vulkan", key_of(gpu->adapter().identity, device.target.gpu));
}

}  // namespace

Tuner::Tuner(TuningDevice device, Progress progress)
    : device_(std::move(device)),
      identity_(device_identity(device_)),
      progress_(std::move(progress)) {}

std::size_t Tuner::find_untuned(const std::shared_ptr<PlanModules>& plan, const SizeValues& sizes,
                                TuningQueue& queue) {
  const auto add = [&](int number) -> std::size_t {
    const ir::Step& step = plan->plan()->steps[number];
    const Dims parameters = ir::concrete(step.parameters, sizes);
    const auto usual =
        codegen::default_schedule(*step.kernel, parameters, device_.target, plan->sizing());
    if (!usual) return 0;
    const std::string key = verdict_key(identity_, usual->request, usual->schedule);
    if (!has_verdict(key)) {
      double points = 1;
      for (const std::int64_t extent : extents_of(usual->request)) {
        points *= static_cast<double>(extent);
      }
      TuningQueue::Kernel& queued = queue.kernels[key];
      if (!queued.plan || points > queued.points) queued = {plan, number, sizes, points};
    }
    return std::hash<std::string>()(key);
  };

  const codegen::SizeClasses& classes = plan->classes();
  if (!plan->has_tuned_fixed_steps && queue.plans.insert(plan).second) {
    for (int step = 0; step < std::ssize(classes.of_step); ++step) {
      if (classes.of_step[step] < 0) add(step);
    }
  }
  std::size_t hash = 0;
  for (const int step : classes.steps) hash = 31 * hash + add(step);
  return hash;
}

void Tuner::tune(const TuningQueue& queue, double seconds) {
  TuningBudget budget(device_, progress_, seconds);
  for (const auto& [key, kernel] : queue.kernels) {
    // Another thread may have tuned it since it was queued.
    if (!has_verdict(key)) budget.add(key, *kernel.plan, kernel.step, kernel.sizes);
  }
  for (auto& [key, verdict] : budget.spend()) settle(key, std::move(verdict));
}

codegen::Schedule Tuner::schedule(const codegen::ScheduleRequest& request,
                                  codegen::Schedule usual) {
  // A diagnosis may ask for a kernel that no call runs, and so was never queued.
  const auto verdict = settle(verdict_key(identity_, request, usual), nullptr);
  if (!verdict) return usual;
  return apply_verdict(verdict, request, std::move(usual));
}

bool Tuner::has_verdict(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return verdicts_.contains(key);
}

std::shared_ptr<const Verdict> Tuner::settle(const std::string& key,
                                             std::shared_ptr<const Verdict> verdict) {
  const ForkGate gate;
  const std::scoped_lock lock(mutex_);
  return verdicts_.try_emplace(key, std::move(verdict)).first->second;
}

}  // namespace andon::engine
