#include "engine/tuning/budget.hpp"

#include <algorithm>

#include "engine/inspect/inspection.hpp"
#include "support/interrupt.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

/// At most this share of the budget goes to finding out which kernels take longest.
constexpr double kRankingShare = 0.25;
/// A budget may be infinite, which a clock can't count.
constexpr double kLongestBudget = 1e8;

/// A contest holds a few copies of a kernel's buffers, but for its weights.
constexpr std::int64_t kMostRigBytes = std::int64_t{2} << 30;

bool fits_a_rig(const codegen::SizedPlan& sized, int step) {
  std::int64_t bytes = 0;
  for (const int buffer : sized.plan->steps[step].buffers) {
    if (sized.plan->buffers[buffer].kind != ir::BufferKind::weight)
      bytes += sized.buffers[buffer].bytes;
  }
  return bytes <= kMostRigBytes;
}

/// Bytes, with arithmetic and a launch counted as the bytes that could move in their time.
double rough_work(const codegen::SizedPlan& sized, int step, bool on_gpu) {
  const double operations =
      count_operations(*sized.plan->steps[step].kernel, sized.steps[step].parameters);
  return static_cast<double>(count_bytes(sized, step)) +
         (on_gpu ? operations / 64 + 1e6 : operations / 8 + 1e3);
}

std::string kernel_title(const codegen::SizedPlan& sized, int step, const Tuning& tuning) {
  return cat(ir::skeleton_name(*sized.plan->steps[step].kernel), ' ', tuning.extents);
}

}  // namespace

TuningBudget::TuningBudget(const TuningDevice& device, const Progress& progress, double seconds)
    : device_(device), progress_(progress), seconds_(std::min(seconds, kLongestBudget)) {}

double TuningBudget::seconds_left() const {
  return seconds_ - std::chrono::duration<double>(Contest::Clock::now() - start_).count();
}

const TuningBudget::Call& TuningBudget::call_at(const PlanModules& plan, const SizeValues& sizes) {
  Call& call = calls_[{&plan, sizes}];
  if (call.sized.plan) return call;
  call.sized = codegen::evaluate_sizes(plan.plan(), {sizes, device_.threads});
  for (int step = 0; step < std::ssize(call.sized.steps); ++step) {
    call.work += rough_work(call.sized, step, device_.number >= 0);
  }
  return call;
}

void TuningBudget::add(const std::string& key, const PlanModules& plan, int step,
                       const SizeValues& sizes) {
  check_interrupt();
  const std::optional<Verdict> saved = load_verdict(key);
  verdicts_[key] = saved ? std::make_shared<const Verdict>(*saved) : nullptr;
  if (seconds_ == 0 || (saved && saved->tuning.untried == 0)) return;

  const Call& call = call_at(plan, sizes);
  const std::vector<ir::Step>& steps = plan.plan()->steps;
  const auto usual = codegen::default_schedule(
      *steps[step].kernel, call.sized.steps[step].parameters, device_.target, plan.sizing());
  if (!usual || !fits_a_rig(call.sized, step)) return;
  // An unfinished contest can go on only at its own sizes, since others have other candidates.
  const Dims extents = extents_of(usual->request);
  if (saved && saved->tuning.extents != extents) return;
  Job job{key, &call.sized, step, list_contenders(*usual), saved.value_or(Verdict{{extents}})};
  if (job.contenders.size() < 2) return;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const auto has_extent = [&](const ir::Dim& extent, std::int64_t value) {
      return extent.in(call.sized.steps[i].parameters) == value;
    };
    if (steps[i].kernel == steps[step].kernel &&
        std::ranges::equal(steps[i].kernel->extents, extents, has_extent)) {
      job.frequency += 1 / call.work;
    }
  }
  job.importance = job.frequency * rough_work(call.sized, step, device_.number >= 0);
  jobs_.push_back(std::move(job));
}

std::map<std::string, std::shared_ptr<const Verdict>> TuningBudget::spend() {
  if (jobs_.empty()) return verdicts_;
  report("tuning: timing the defaults");
  std::vector<codegen::CodeRequest> defaults;
  for (const Job& job : jobs_) {
    defaults.push_back({job.sized->plan->steps[job.step].kernel, job.contenders[0].schedule});
  }
  const auto built = build_ahead(device_, defaults);
  rank();
  while (seconds_left() > 0 && !std::ranges::all_of(jobs_, &Job::finished)) {
    for (auto job = jobs_.begin(); job != jobs_.end() && seconds_left() > 0; ++job) {
      if (job->finished) continue;
      double waiting = 0;
      for (auto each = job; each != jobs_.end(); ++each) {
        if (!each->finished) waiting += each->importance;
      }
      visit(*job, seconds_left() * job->importance / waiting);
    }
  }
  if (const auto left = std::ranges::count(jobs_, false, &Job::finished); left > 0) {
    log(LogLevel::info, cat("tuning ran out of time with ", left, " of ", jobs_.size(),
                            " kernels unfinished; the next run goes on with them"));
  }
  if (progress_) progress_("tuning: done", 1);
  return verdicts_;
}

/// A kernel that is far slower than its work suggests has the most to gain, so a measured time
/// corrects the estimate. The others' estimates stand, at the mean rate of those measured.
void TuningBudget::rank() {
  std::ranges::stable_sort(jobs_, std::greater(), &Job::importance);
  if (jobs_.size() < 2) return;
  std::vector<double> measured;
  double estimated_sum = 0;
  double measured_sum = 0;
  for (const Job& job : jobs_) {
    if (seconds_left() < (1 - kRankingShare) * seconds_) break;
    check_interrupt();
    try {
      Rig rig(device_, *job.sized, job.step);
      rig.fill({});
      const Rig::Loaded usual = rig.load(job.contenders[0].schedule, 1);
      const double first = rig.time(usual);
      measured.push_back(job.frequency * std::min(first, rig.time(usual)));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::out_of_memory && error.kind() != ErrorKind::limit) throw;
      break;
    }
    estimated_sum += job.importance;
    measured_sum += measured.back();
  }
  for (std::size_t i = 0; i < measured.size(); ++i) {
    jobs_[i].importance = measured[i] * estimated_sum / measured_sum;
  }
  std::ranges::stable_sort(jobs_, std::greater(), &Job::importance);
}

/// Runs at least one batch of the job's contest, and saves the verdict after each.
void TuningBudget::visit(Job& job, double seconds) {
  const auto deadline =
      Contest::Clock::now() +
      std::chrono::duration_cast<Contest::Clock::duration>(std::chrono::duration<double>(seconds));
  const Tuning& tuning = job.verdict.tuning;
  const std::string stage = "tuning " + kernel_title(*job.sized, job.step, tuning);
  report(stage);
  job.finished = true;
  try {
    Contest contest(device_, *job.sized, job.step, job.contenders, job.verdict);
    if (!contest.begin()) {
      log(LogLevel::info,
          stage + ": skipped, since random values give no results to check against");
      return;
    }
    do {
      contest.advance(deadline);
      store_verdict(job.key, job.verdict);
      verdicts_[job.key] = std::make_shared<const Verdict>(job.verdict);
      job.finished = tuning.untried == 0;
      report(stage);
    } while (!job.finished && Contest::Clock::now() < deadline);
  } catch (const Error& error) {
    // The rig's buffers come on top of the caller's, and a call may well fit without them.
    if (error.kind() != ErrorKind::out_of_memory && error.kind() != ErrorKind::limit) throw;
    job.finished = true;
    log(LogLevel::warn, cat(stage, ": stopped: ", error.what()));
    return;
  }
  log(LogLevel::info, cat(stage, ": '", tuning.schedules[tuning.winner].method, "' leads, of ",
                          tuning.schedules.size(), " schedules tried"));
}

/// Tuning ends when the candidates or the time run out, so whichever is further along counts.
void TuningBudget::report(const std::string& stage) const {
  if (!progress_) return;
  double tried = 0;
  double all = 0;
  for (const Job& job : jobs_) {
    all += static_cast<double>(job.contenders.size());
    tried += static_cast<double>(job.verdict.tuning.schedules.size());
  }
  progress_(stage, std::min(std::max(tried / all, 1 - seconds_left() / seconds_), 0.99));
}

}  // namespace andon::engine
