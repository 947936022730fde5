#pragma once

namespace andon::runtime {

/// Holds off `fork` while it lives, so that a child never inherits a lock that is held, ours or
/// LLVM's. Any number of threads may hold one. Nothing under it may take a lock that another fork
/// handler takes.
class ForkGate {
 public:
  ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
  ~ForkGate();
};

}  // namespace andon::runtime
