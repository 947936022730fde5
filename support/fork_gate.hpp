// Keeps a forked child from inheriting a held lock, or data that is half changed.
#pragma once

#include <atomic>
#include <cstdint>

namespace andon::inline support {

/// While a ForkGate exists, a `fork` on another thread waits. Hold one while changing data that a
/// child will use, and around any lock that is not a ForkSafeMutex, ours or LLVM's. Any number of
/// threads may hold one at once. The initialiser of a function-local static gets one by itself.
///
/// A new gate waits for a pending fork, and that fork may hold the host's locks, such as Python's
/// GIL. So under a gate, never call the host, and never wait for a thread that may need a gate:
/// neither for the pool's workers, nor for a lock whose holder takes one.
class ForkGate {
 public:
  ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
  ~ForkGate();
};

/// A mutex that a forked child finds unlocked, whoever held it in the parent. It never delays a
/// fork, so it suits long work and hot paths. Its holder may vanish at any point outside a
/// ForkGate, so the data that it protects must change only under one.
class ForkSafeMutex {
 public:
  /// While it waits, it calls `poll` a few times a second, which may throw to give up.
  void lock(void (*poll)() = nullptr);
  void unlock();

 private:
  /// Zero when unlocked. Otherwise the holder's process's stamp, plus one if a thread may be
  /// waiting.
  std::atomic<std::uint32_t> state_{0};
};

}  // namespace andon::inline support
