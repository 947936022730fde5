// How a scan runs on a GPU. A split row takes two passes of one shader: the first finds each part's
// total, and the second writes the running sums.
#pragma once

#include <cstdint>
#include <memory>

#include "codegen/vulkan/schedule/scheduler.hpp"
#include "codegen/vulkan/schedule/thread_groups.hpp"

namespace andon::codegen::vulkan {

struct ScanCandidate {
  ThreadGroups groups;
  std::int64_t splits = 1;
  bool operator==(const ScanCandidate&) const = default;
};

struct ScanCode {
  ThreadGroups groups;
};

std::unique_ptr<Scheduler<ScanCandidate>> scan_scheduler(const ScheduleRequest& request);

}  // namespace andon::codegen::vulkan
