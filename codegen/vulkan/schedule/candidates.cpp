#include "codegen/vulkan/schedule/candidates.hpp"

#include <utility>

#include "codegen/vulkan/backend.hpp"
#include "support/match.hpp"

namespace andon::codegen::vulkan {
namespace {

/// Calls `use` with the scheduler of the kernel's skeleton.
template <typename Use>
auto with_scheduler(const ScheduleRequest& request, const Use& use) {
  return match(
      request.kernel.body, [&](const ir::MapBody&) { return use(*map_scheduler(request)); },
      [&](const ir::ReduceBody&) { return use(*reduce_scheduler(request)); },
      [&](const ir::ScanBody&) { return use(*scan_scheduler(request)); },
      [&](const ir::MatmulBody&) { return use(*matmul_scheduler(request)); },
      [&](const ir::AttentionBody&) { return use(*attention_scheduler(request)); },
      [&](const ir::MatvecBody&) { return use(*matvec_scheduler(request)); },
      [&](const ir::ScatterBody&) { return use(*scatter_scheduler(request)); },
      [&](const ir::SortBody&) { return use(*sort_scheduler(request)); });
}

}  // namespace

std::vector<Candidate> candidates(const ScheduleRequest& request) {
  return with_scheduler(request, [](const auto& scheduler) {
    const auto list = scheduler.candidates();
    return std::vector<Candidate>(list.begin(), list.end());
  });
}

double cost(const ScheduleRequest& request, const Candidate& candidate) {
  return with_scheduler(request, [&]<typename Own>(const Scheduler<Own>& scheduler) {
    return scheduler.cost(std::get<Own>(candidate));
  });
}

Schedule realize(const ScheduleRequest& request, const Candidate& candidate) {
  return with_scheduler(request, [&]<typename Own>(Scheduler<Own>& scheduler) {
    return std::move(scheduler).realize(std::get<Own>(candidate));
  });
}

Schedule schedule(const ScheduleRequest& request) {
  return with_scheduler(request, [](auto& scheduler) {
    const auto cheapest = scheduler.cheapest();
    return std::move(scheduler).realize(cheapest);
  });
}

}  // namespace andon::codegen::vulkan
