#include "support/fork_gate.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace andon::inline support {
namespace {

struct Gate {
  std::atomic<int> holders{0};
  std::atomic<int> forks{0};
  /// An even number, which differs from that of each of the process's ancestors.
  std::atomic<std::uint32_t> stamp{2};
};
constinit Gate gate;
/// How many gates this thread holds. A nested gate must not wait for a pending fork, since that
/// fork is waiting for the outer gate.
thread_local int depth = 0;

constexpr std::uint32_t kWaitedFor = 1;

void wait_for(const std::atomic<int>& count, int wanted) {
  while (count != wanted) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

/// What the forking thread itself adds to the holders.
int own_share() { return depth > 0 ? 1 : 0; }

[[maybe_unused]] const int kRegistered = pthread_atfork(
    [] {
      ++gate.forks;
      wait_for(gate.holders, own_share());
    },
    [] { --gate.forks; },
    [] {
      gate.holders = own_share();
      gate.forks = 0;
      gate.stamp += 2;
    });

}  // namespace

ForkGate::ForkGate() {
  if (depth++ > 0) return;
  for (++gate.holders; gate.forks != 0; ++gate.holders) {
    --gate.holders;
    wait_for(gate.forks, 0);
  }
}

ForkGate::~ForkGate() {
  if (--depth == 0) --gate.holders;
}

void ForkSafeMutex::lock(void (*poll)()) {
  const std::uint32_t stamp = gate.stamp.load(std::memory_order_relaxed);
  std::uint32_t unlocked = 0;
  if (state_.compare_exchange_strong(unlocked, stamp, std::memory_order_acquire)) return;
  // An ancestor's stamp is as good as zero, since the thread that left it is not in this process.
  const std::uint32_t contended = stamp | kWaitedFor;
  while ((state_.exchange(contended, std::memory_order_acquire) | kWaitedFor) == contended) {
    if (poll != nullptr) poll();
    const timespec patience{.tv_sec = 0, .tv_nsec = 50'000'000};
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, contended, &patience);
  }
}

void ForkSafeMutex::unlock() {
  if ((state_.exchange(0, std::memory_order_release) & kWaitedFor) != 0) {
    syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  }
}

}  // namespace andon::inline support
