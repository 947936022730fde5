#include "support/interrupt.hpp"

#include <ctime>
#include <utility>

namespace andon {
namespace {

/// Too short for a person to notice, and long enough that a check which waits 5 ms for Python's GIL
/// takes little from the call.
constexpr std::int64_t kMillisecondsBetweenChecks = 50;

constinit thread_local InterruptScope* innermost_scope = nullptr;

/// The coarse clock takes a fraction of the time of std::chrono's to read.
std::int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

struct InterruptAccess {
  static void check_if_due(InterruptScope& scope) {
    if (!scope.check_ || coarse_milliseconds() < scope.due_) return;
    const InterruptScope not_recursively(nullptr);
    scope.check_();
    scope.due_ = coarse_milliseconds() + kMillisecondsBetweenChecks;
  }
};

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)),
      outer_(std::exchange(innermost_scope, this)),
      due_(coarse_milliseconds() + kMillisecondsBetweenChecks) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

void support::check_interrupt() {
  if (InterruptScope* scope = innermost_scope) InterruptAccess::check_if_due(*scope);
}

}  // namespace andon
