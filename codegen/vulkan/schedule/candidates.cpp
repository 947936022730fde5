#include "codegen/vulkan/schedule/candidates.hpp"

#include <type_traits>
#include <utility>

#include "codegen/vulkan/backend.hpp"
#include "support/match.hpp"

namespace andon::codegen::vulkan {
namespace {

/// Calls `use` with the scheduler of the kernel's skeleton.
template <typename Use>
auto with_own_scheduler(const ScheduleRequest& request, const Use& use) {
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

/// The same, on the share of the GPU that the kernel picks.
template <typename Use>
auto with_scheduler(const ScheduleRequest& request, const Use& use) {
  const std::optional<GpuShare> share = choose_share(request);
  if (!share) return with_own_scheduler(request, use);
  const Target target{.backend = Backend::vulkan, .gpu = narrowed_to(request.target.gpu, share)};
  auto result = with_own_scheduler({target, request.kernel, request.parameters,
                                    request.wide_offsets, request.threads, request.forced},
                                   use);
  if constexpr (std::is_same_v<decltype(result), Schedule>) {
    return with_share(std::move(result), *share);
  } else {
    return result;
  }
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
