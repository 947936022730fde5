#include "engine/tuning/contest.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "codegen/alternatives.hpp"
#include "codegen/backend.hpp"
#include "runtime/cpu/thread_pool.hpp"
#include "support/fields.hpp"
#include "support/interrupt.hpp"
#include "support/log.hpp"

namespace andon::engine {
namespace {

/// A challenger's time must be at most this share of its rival's.
constexpr double kWinningRatio = 0.975;
/// After two runs, a schedule that is this much slower than the best so far is run no more.
constexpr double kHopelessRatio = 1.3;
/// A shorter kernel is repeated, so that a sample is long beside the cost of taking it.
constexpr double kSampleSeconds = 3e-4;
constexpr double kMostRuns = 64;
/// A sample that is longer than this varies little, and needs no run to warm the caches.
constexpr double kSlowSeconds = 0.02;
/// A processor that has been idle takes about this long to raise its clock.
constexpr std::chrono::milliseconds kCpuWarmUp(5);
constexpr std::chrono::milliseconds kGpuWarmUp(300);
/// On the CPU, each schedule of a batch may hold a packed copy of the weights.
constexpr std::int64_t kMostPackedBytes = 1 << 30;

/// They are tried in turn, for kernels that take a logarithm, overflow, or read integers as a mask.
constexpr std::array<ValueRange, 4> kValueRanges{{{},
                                                  {.low = 0.1F},
                                                  {.low = 0.1F, .integers = 2},
                                                  {.low = 0.001F, .high = 0.02F, .integers = 2}}};

thread_local const TuningProbe* active_probe = nullptr;

/// Equal for schedules that do the same on the device.
std::string launch_key(const codegen::ScheduleRequest& request, const codegen::Schedule& schedule) {
  ir::Dispatch dispatch;
  codegen::backend_for(request.target)
      .describe_dispatch(request.target, request.kernel, schedule, request.parameters, dispatch);
  return key_of(schedule.variant, dispatch.arguments, dispatch.work);
}

double median_ratio(std::vector<double> ratios) {
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

}  // namespace

TuningProbe::TuningProbe() { active_probe = this; }
TuningProbe::~TuningProbe() { active_probe = nullptr; }

std::vector<Contender> list_contenders(const codegen::DefaultSchedule& usual) {
  std::vector<Contender> all{{{.method = usual.schedule.method}, usual.schedule}};
  const std::string usual_key = launch_key(usual.request, usual.schedule);
  std::set<std::string> seen;
  for (const codegen::Alternative& alternative : codegen::alternatives(usual.request)) {
    try {
      const codegen::Schedule schedule = alternative.realize();
      const auto [key, is_new] = seen.insert(launch_key(usual.request, schedule));
      if (!is_new) continue;
      Contender& contender = *key == usual_key ? all.front() : all.emplace_back();
      contender = {{schedule.method, alternative.choices, alternative.cost()}, schedule};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::limit) throw;
    }
  }
  std::ranges::stable_sort(all.begin() + 1, all.end(), {},
                           [](const Contender& contender) { return contender.about.cost; });
  if (active_probe != nullptr && active_probe->edit) active_probe->edit(all);
  return all;
}

bool wins_clearly(std::vector<double> ratios) {
  // An equal would win four in five of 15 pairs less than once in fifty times.
  const auto won = std::ranges::count_if(ratios, [](double ratio) { return ratio < 1; });
  return 5 * won >= 4 * std::ssize(ratios) && median_ratio(std::move(ratios)) <= kWinningRatio;
}

Contest::Contest(const TuningDevice& device, const codegen::SizedPlan& sized, int step,
                 const std::vector<Contender>& contenders, Verdict& verdict)
    : device_(device),
      kernel_(*sized.plan->steps[step].kernel),
      contenders_(contenders),
      verdict_(verdict),
      tuning_(verdict.tuning),
      rig_(device, sized, step) {}

bool Contest::begin() {
  const Contender& usual = contenders_.front();
  rig_.fill(kValueRanges[0]);
  leader_ = {&usual, rig_.load(usual.schedule, 1), 0};
  rig_.time(leader_.loaded);
  const double seconds = rig_.time(leader_.loaded);
  runs_ = static_cast<int>(std::clamp(kSampleSeconds / seconds, 1.0, kMostRuns));
  if (runs_ > leader_.loaded.runs) leader_.loaded = rig_.load(usual.schedule, runs_);
  if (!find_values(leader_.loaded)) return false;

  if (tuning_.schedules.empty()) {
    tuning_.schedules.emplace_back(usual.about).seconds = seconds;
    tuning_.untried = static_cast<int>(contenders_.size()) - 1;
  } else if (tuning_.winner != 0) {
    const auto winner = std::ranges::find(contenders_, tuning_.schedules[tuning_.winner].choices,
                                          [](const Contender& each) { return each.about.choices; });
    if (winner == contenders_.end()) return false;
    leader_ = {&*winner, rig_.load(winner->schedule, runs_), tuning_.winner};
  }
  return true;
}

/// Values that trip a guard won't do: on a GPU that takes time, and it hides a false alarm.
bool Contest::find_values(const Rig::Loaded& usual) {
  for (std::size_t i = 0; i < kValueRanges.size(); ++i) {
    if (i > 0) rig_.fill(kValueRanges[i]);
    expected_.emplace(rig_.before(), rig_.results(usual), schedule_tolerance(kernel_));
    if (!rig_.tripped() && expected_->is_informative()) return true;
  }
  return false;
}

std::vector<const Contender*> Contest::untried() const {
  std::vector<const Contender*> left;
  for (const Contender& contender : contenders_) {
    if (std::ranges::count(tuning_.schedules, contender.about.choices, &TriedSchedule::choices) ==
        0) {
      left.push_back(&contender);
    }
  }
  return left;
}

void Contest::advance(Clock::time_point deadline) {
  std::vector<Entrant> batch = build_batch(deadline);
  for (Entrant& entrant : batch) {
    entrant.number = static_cast<int>(tuning_.schedules.size());
    tuning_.schedules.emplace_back(entrant.contender->about).refusal = entrant.refusal;
  }
  tuning_.untried = static_cast<int>(untried().size());
  std::erase_if(batch, [](const Entrant& entrant) { return !entrant.refusal.empty(); });
  if (batch.empty()) return;

  time_batch(batch);
  // The machine's speed drifts between batches, so all times are put on the scale of the first.
  double& leading = tuning_.schedules[leader_.number].seconds;
  if (tuning_.schedules.size() == batch.size() + 1) leading = leader_.best;
  for (const Entrant& entrant : batch) {
    tuning_.schedules[entrant.number].seconds = leading * entrant.best / leader_.best;
  }
  std::ranges::stable_sort(batch, {}, &Entrant::best);
  for (Entrant& entrant : batch) {
    if (entrant.best > kWinningRatio * leader_.best || challenge(entrant)) break;
  }
}

std::vector<Contest::Entrant> Contest::build_batch(Clock::time_point deadline) {
  std::int64_t most = std::max(device_.threads, 4);
  if (device_.number < 0) {
    most = std::clamp<std::int64_t>(kMostPackedBytes / (rig_.weight_bytes() + 1), 1, most);
  }
  std::vector<Entrant> batch;
  for (const Contender* contender : untried()) {
    if (std::ssize(batch) < most) batch.push_back({contender});
  }
  runtime::run_jobs(batch.size(), device_.threads, [&](std::size_t i) {
    if (i > 0 && Clock::now() > deadline) return;
    // The caller's interrupt may throw an Error too, which must not pass for a refusal.
    const InterruptScope uninterrupted(nullptr);
    try {
      batch[i].loaded = rig_.load(batch[i].contender->schedule, runs_);
    } catch (const Error& error) {
      batch[i].refusal = cat("it could not be built: ", error.what());
    }
  });
  std::erase_if(batch, [](const Entrant& entrant) {
    return !entrant.loaded.module && entrant.refusal.empty();
  });
  return batch;
}

bool Contest::is_slow() const {
  return tuning_.schedules.front().seconds * leader_.loaded.runs > kSlowSeconds;
}

double Contest::sample(const Entrant& entrant) {
  check_interrupt();
  if (active_probe != nullptr && active_probe->clock)
    return active_probe->clock(*entrant.contender);
  if (!is_slow()) rig_.time(entrant.loaded);
  return rig_.time(entrant.loaded);
}

/// Whatever else runs on the machine only adds time, so each entrant's shortest counts.
void Contest::time_batch(std::span<Entrant> batch) {
  const bool is_gpu = device_.number >= 0 && !device_.target.gpu.software;
  const auto warm_up = is_gpu ? kGpuWarmUp : kCpuWarmUp;
  for (const auto end = Clock::now() + warm_up; Clock::now() < end;) rig_.time(leader_.loaded);
  leader_.best = std::numeric_limits<double>::infinity();
  for (Entrant& entrant : batch) entrant.best = leader_.best;
  for (int round = 0; round < (is_slow() ? 3 : 7); ++round) {
    leader_.best = std::min(leader_.best, sample(leader_));
    for (Entrant& entrant : batch) {
      if (round >= 2 && entrant.best > kHopelessRatio * leader_.best) continue;
      entrant.best = std::min(entrant.best, sample(entrant));
    }
  }
}

/// The fastest of many was probably lucky, so it is timed afresh. Returns whether it took the lead.
bool Contest::challenge(Entrant& entrant) {
  std::vector<double> ratios;
  for (int pair = 0; pair < (is_slow() ? 7 : 15); ++pair) {
    // They take turns to go first.
    const bool leads = pair % 2 == 0;
    const double first = sample(leads ? entrant : leader_);
    const double second = sample(leads ? leader_ : entrant);
    ratios.push_back(leads ? first / second : second / first);
  }
  TriedSchedule& tried = tuning_.schedules[entrant.number];
  tried.seconds = tuning_.schedules[leader_.number].seconds * median_ratio(ratios);
  if (!wins_clearly(std::move(ratios))) return false;

  const std::vector<Tensor> results = rig_.results(entrant.loaded);
  if (rig_.tripped() || !expected_->is_met_by(results)) {
    tried.refusal = rig_.tripped() ? "it tripped a guard that the default did not"
                                   : "its results differ from the default's";
    log(LogLevel::info, cat("tuning ", ir::skeleton_name(kernel_), ' ', tuning_.extents,
                            ": refused '", tried.method, "': ", tried.refusal));
    return false;
  }
  tuning_.winner = entrant.number;
  verdict_.code = digest_of_code(entrant.contender->schedule);
  std::swap(leader_, entrant);
  return true;
}

}  // namespace andon::engine
