// Hands each request to its skeleton's scheduler.
#include "codegen/cpu/schedule/candidates.hpp"

#include <algorithm>

#include "codegen/cpu/backend.hpp"
#include "codegen/cpu/schedule/schedulers.hpp"
#include "support/match.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

template <typename Use>
auto with_scheduler(const ScheduleRequest& request, const Use& use) {
  const SizedKernel sized(request);
  return match(
      request.kernel.body, [&](const ir::MapBody&) { return use(MapScheduler(sized)); },
      [&](const ir::ReduceBody& body) { return use(RowsScheduler(sized, body)); },
      [&](const ir::ScanBody& body) { return use(RowsScheduler(sized, body)); },
      [&](const ir::MatmulBody&) { return use(MatmulScheduler(sized)); },
      [&](const ir::AttentionBody&) { return use(AttentionScheduler(sized)); },
      [&](const ir::MatvecBody&) { return use(MatvecScheduler(sized)); },
      [&](const ir::ScatterBody&) { return use(ScatterScheduler(sized)); },
      [&](const ir::SortBody&) { return use(SortScheduler(sized)); });
}

/// `candidate`, as the type that the scheduler takes.
template <typename Scheduler>
const auto& as_candidate_of(Scheduler& scheduler, const Candidate& candidate) {
  const auto* own = std::get_if<decltype(scheduler.preferred())>(&candidate);
  ensure(own != nullptr, "a CPU schedule's candidate is for another skeleton");
  return *own;
}

}  // namespace

std::vector<Candidate> candidates(const ScheduleRequest& request) {
  return with_scheduler(request, [](auto scheduler) {
    std::vector<Candidate> all{scheduler.preferred()};
    for (const auto& alternative : scheduler.alternatives()) {
      const Candidate candidate = alternative;
      if (std::ranges::find(all, candidate) == all.end()) all.push_back(candidate);
    }
    return all;
  });
}

double cost(const ScheduleRequest& request, const Candidate& candidate) {
  return with_scheduler(request, [&](auto scheduler) {
    return scheduler.cost(as_candidate_of(scheduler, candidate));
  });
}

Schedule realize(const ScheduleRequest& request, const Candidate& candidate) {
  return with_scheduler(request, [&](auto scheduler) {
    return scheduler.realize(as_candidate_of(scheduler, candidate));
  });
}

Schedule schedule(const ScheduleRequest& request) {
  return with_scheduler(request,
                        [](auto scheduler) { return scheduler.realize(scheduler.preferred()); });
}

}  // namespace andon::codegen::cpu
