#pragma once

namespace andon::inline support {

/// While a ForkGate exists, a `fork` on another thread waits. Hold one around a lock, ours or
/// LLVM's, so that a child never inherits that lock while it is held. Any number of threads may
/// hold one at once. Code that holds one must not take a lock that another fork handler takes, or
/// the two could deadlock.
class ForkGate {
 public:
  ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
  ~ForkGate();
};

}  // namespace andon::inline support
