// The schedules that a kernel of any skeleton may take on a GPU. The default is the cheapest
// candidate; a tuner can realize and time each of them instead.
#pragma once

#include <variant>
#include <vector>

#include "codegen/vulkan/schedule/choices.hpp"

namespace andon::codegen::vulkan {

using Candidate =
    std::variant<MapCandidate, ReduceCandidate, ScanCandidate, MatmulCandidate, AttentionCandidate,
                 MatvecCandidate, ScatterCandidate, SortCandidate>;

std::vector<Candidate> candidates(const ScheduleRequest& request);
/// These two take one of `candidates(request)`.
double cost(const ScheduleRequest& request, const Candidate& candidate);
Schedule realize(const ScheduleRequest& request, const Candidate& candidate);

}  // namespace andon::codegen::vulkan
